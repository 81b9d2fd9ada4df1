/*
 * Erasures that were begun and not finished. An erasure's record is committed before the text has
 * left the archives and the database's files. So a note in `erasing/` is on the disk from before
 * that record until the last step is done, and it tells whoever comes next what is still to do.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "base/memory.h"

struct unfinished_erasure {
    const char *tenant, *task;
    string_list archives; /* absolute paths */
};

/* Fills `archives` from the task's note. Returns false if it has none. */
bool unfinished_erasure_read(struct arena *arena, const char *state_dir,
                             struct unfinished_erasure *erasure);
/* These two need the maintenance lock. */
int unfinished_erasure_write(const char *state_dir, const struct unfinished_erasure *erasure,
                             struct error *err);
int unfinished_erasure_remove(const char *state_dir, const struct unfinished_erasure *erasure,
                              struct error *err);
/* A sentence for each, which ends with the command that finishes it. */
string_list unfinished_erasures_describe(struct arena *arena, const char *state_dir);
