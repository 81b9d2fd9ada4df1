/*
 * The paths in a project that the host obeys because something names them: a link that is itself
 * obeyed, or one of git's settings. Each function adds to the tree's `named`. They run before the
 * task, and follow links as the host will.
 */
#pragma once

#include "runtime/project/guard/tree.h"

/* Where the absolute path leads, and each link on the way. */
void named_add_path(struct guarded_tree *tree, const char *path);
/* The included files, hooks and programs of the repository at `git_dir`, which may be a .git file.
 */
void named_add_from_git(struct guarded_tree *tree, const char *git_dir, const char *work_tree);
/* The same for the project's own repository, and those above it. */
void named_add_from_above(struct guarded_tree *tree);
