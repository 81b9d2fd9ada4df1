/*
 * Moving a planted file out of a project, into a folder of the task's in the state folder. Each
 * gets a number there and loses its place, so that nothing obeys it; index.txt says where it was.
 * The file may be the user's own, so it is never lost: if it cannot be copied to another file
 * system, it stays in the project under a name that means nothing.
 */
#pragma once

#include "runtime/project/guard/rules.h"
#include "runtime/project/guard/state.h"

/* These return -1 with errno. */
int aside_move(struct guard_state *state, const struct guarded_file *file);
/* Keeps the text of a file that the caller then replaces. */
int aside_keep_text(struct guard_state *state, const struct guarded_file *file,
                    const struct buffer *text);
/* A file may have been copied while it was being written. This copies those again. */
void aside_finish(struct guard_state *state);
