/*
 * The git folder of a linked worktree or a submodule, which lies outside the project.
 *
 * An earlier task may have written the project's .git file. So the folder that it names counts only
 * if that folder names the project in return, in a file that no task of the project can write.
 */
#pragma once

#include "compiler/plan/project.h"
#include "runtime/project/project.h"

/* NULL if there is none, or if it cannot be trusted. */
const struct project_git *project_git_find(struct arena *arena, const char *project);
/* For a project that has no git folder outside: why git finds no repository, or NULL if it does. */
const char *project_git_explain_absence(struct arena *arena, const char *project);
/* The checkout of the linked worktree whose git folder is `dir`, if each names the other; or NULL.
 */
const char *project_git_find_checkout(struct arena *arena, const char *dir);
/* The absolute paths in `git->common` that are neither git's nor the project's. They are hidden. */
string_list project_git_list_foreign(struct arena *arena, const char *project,
                                     const struct project_git *git);
/*
 * Makes read-only what a commit does not need there, unless it has a cover already. If `git` is
 * NULL, that is what the project's own .git holds for worktrees elsewhere.
 */
void project_git_add_covers(struct arena *arena, const char *project, const struct project_git *git,
                            cover_list *covers);
