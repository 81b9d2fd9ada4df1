/*
 * The entries of a checkpoint that a task's policy denies. The task's tree lacks them, and each
 * save puts them back as they were, so that they never count as deleted.
 */
#pragma once

#include "runtime/checkpoint/manifest.h"
#include "runtime/files/path_filter.h"

/* Appends the outermost paths that the policy denies, and the other names of the files there. */
void hidden_find(struct arena *arena, const struct manifest *manifest, const struct policy *policy,
                 withheld_list *out);

/* In these two, `paths` is a set: the keys of a JSON object. */

/* Drops the entries at and beneath the paths. The array that held the entries is left as it was. */
void hidden_drop(struct manifest *manifest, const json_t *paths);
/* Keeps only those entries, and the folders above them. */
void hidden_keep_only(struct manifest *manifest, const json_t *paths);

/* In these two, `hidden` is what hidden_keep_only left. */

/* Whether a task's entry is where a hidden one, or a folder above one, must go. */
bool hidden_displaces(const struct manifest *hidden, const json_t *paths, const char *path,
                      bool is_dir);
/* Adds the entries whose paths `manifest` lacks. */
void hidden_put_back(const struct manifest *hidden, struct manifest *manifest);
