/*
 * Without root, we own a task's files, but may have to add mode bits to read them. Each mode is put
 * back, also after a kill: a later walk must see the one that the task left.
 */
#pragma once

#include "runtime/files/walk.h"

/* `access` is R_OK, with X_OK for a folder. If it returns true, call entry_relock, in stack order.
 */
bool entry_unlock(const struct walk_entry *entry, int access);
int entry_relock(const struct walk_entry *entry);

/* Lets a process that is forked later call unlocks_undo once this one is dead. Sets errno. */
int unlocks_share(void);
void unlocks_undo(int root);
