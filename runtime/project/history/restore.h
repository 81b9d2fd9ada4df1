/*
 * Carrying out an undo's plan in the user's folder. No link is followed and no mount is entered.
 * Each file is made under another name and renamed into place, so a kill leaves none half written,
 * and a hard link that the task made to some other file is never written through.
 */
#pragma once

#include "runtime/project/history/undo_plan.h"

/* `undo` is the id of the undo's step. */
int restore_tree(const struct undo_plan *plan, struct objects *objects, const char *project,
                 const char *undo, struct error *err);
/* Removes the file that a killed undo was making. */
void restore_remove_draft(const char *project, const char *undo);
