/*
 * Copies of untracked secrets among git's objects. Nobody committed them, so they are not history.
 *
 * `git stash -u` keeps such a copy, and one stays behind after `git stash pop` or `git reset`. A
 * loose object that no branch needs is hidden. A mount cannot hide a part of a pack, and git cannot
 * work with a part of a stash, so those refuse the task.
 */
#pragma once

#include "runtime/files/path_filter.h"
#include "runtime/project/view/tracked.h"

/* `git_dir` is the folder with the objects. Adds to the covers and hidden paths of `project`. */
int git_secrets_protect(struct project *project, const char *git_dir,
                        const struct tracked_secrets *tracked, const struct path_filter *filter,
                        const withheld_list *withheld, struct error *err);
