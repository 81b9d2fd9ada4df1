/*
 * Which of a checkpoint's paths git would ignore. Git itself decides, in a scratch repository that
 * is given nothing but copies of the checkpoint's ignore rules and indexes.
 */
#pragma once

#include "runtime/workspace/store.h"

/*
 * `paths` is a set, as the keys of an object, in which a folder's path ends in '/'. Returns a new
 * set of those that are ignored, or NULL. A file that a repository's index lists is not ignored,
 * and nor is any file of a repository whose index cannot be read. `repository` is from git_run.
 */
json_t *ignore_select(struct objects *objects, const struct manifest *manifest, json_t *paths,
                      const struct temp_dir *repository, struct error *err);
