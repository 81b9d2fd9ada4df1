/* Asking the host's git about a project, in ways that run nothing that its settings name. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "base/memory.h"

/*
 * Runs `git config --null ARGUMENT...` in `dir`, and returns the pieces between its NULs. There are
 * none if git is missing, fails or hangs. Git is never taken from inside `project`.
 */
string_list host_git_config(struct arena *arena, const char *project, const char *dir,
                            const char *const *arguments);

/* A repository of ours that links to the objects and refs of `git_dir`, without its settings. */
struct host_git_view {
    const char *project, *git_dir;
    const char *scratch; /* where to make it */
    bool is_sha256;
};

/*
 * Runs `git rev-list --objects ARGUMENT...` there, passing over what is missing. Returns a newline
 * and what git printed, or NULL.
 */
const char *host_git_list_objects(struct arena *arena, const struct host_git_view *view,
                                  string_list arguments, struct error *err);
