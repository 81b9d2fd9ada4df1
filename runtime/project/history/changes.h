/* What differs between two checkpoints of a project. Times make no difference. */
#pragma once

#include "runtime/project/history/checkpoint.h"

/*
 * Either may be NULL, for a path that is absent. Two versions of git's index are the same if they
 * stage the same files, since even `git status` writes the index anew.
 */
bool changes_is_same(struct objects *objects, const struct manifest_entry *left,
                     const struct manifest_entry *right);

/*
 * A new {before, after, added, modified, deleted, git, paths, left_out}, as
 * docs/reference/projects.md describes it. The two lists are capped.
 */
json_t *changes_describe(struct objects *objects, const struct project_checkpoint *before,
                         const struct project_checkpoint *after);
/* A new value with only the counts of such a description, and `changed`: whether anything has. */
json_t *changes_count(const json_t *changes);

/* Appends {path, KEY: value} to the list `name` of `object`; past the caps, adds to NAME_unlisted.
 */
struct capped_list {
    json_t *object;
    const char *name, *key;
    size_t bytes;
};
void capped_list_add(struct capped_list *list, const char *path, const char *value);
