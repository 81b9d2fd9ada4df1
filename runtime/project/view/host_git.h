/* Asking the host's git for settings. Reading them runs nothing that they name. */
#pragma once

#include "base/memory.h"

/*
 * Runs `git config --null ARGUMENT...` in `dir`, and returns the pieces between its NULs. There are
 * none if git is missing, fails or hangs. Git is never taken from inside `project`.
 */
string_list host_git_config(struct arena *arena, const char *project, const char *dir,
                            const char *const *arguments);
