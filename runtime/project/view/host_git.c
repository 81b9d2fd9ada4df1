#include "runtime/project/view/host_git.h"

#include <stdlib.h>
#include <string.h>

#include "base/fs/path.h"
#include "base/ipc/spawn.h"
#include "compiler/plan/environment.h"

enum {
    TIMEOUT_MS = 10000,
    MAX_OUTPUT = 16 * 1024
};

/* The system's comes first: an earlier task may have written to other folders of PATH. */
static const char *find_git(struct arena *arena, const char *project)
{
    const char *git = find_program(arena, "/usr/local/bin:/usr/bin:/bin", "git");
    if (git || !(git = find_program(arena, getenv("PATH"), "git")))
        return git;
    AUTO_FREE char *dir = realpath(path_parent(arena, git), NULL);
    AUTO_FREE char *real = realpath(git, NULL);
    return dir && real && !path_is_within(dir, project) && !path_is_within(real, project) ? git
                                                                                          : NULL;
}

string_list host_git_config(struct arena *arena, const char *project, const char *dir,
                            const char *const *arguments)
{
    string_list pieces = {0};
    /* Where it starts, an empty or relative entry of LD_LIBRARY_PATH would find libraries. */
    struct spawn spawn = {.inherits_environment = true, .dir = "/"};
    struct spawn_output output = {arena_alloc(arena, MAX_OUTPUT + 1), MAX_OUTPUT};
    const char *git = find_git(arena, project);
    if (!git)
        return pieces;
    LIST_PUSH(arena, spawn.argv, git);
    LIST_PUSH(arena, spawn.argv, "-C");
    LIST_PUSH(arena, spawn.argv, dir);
    LIST_PUSH(arena, spawn.argv, "config");
    LIST_PUSH(arena, spawn.argv, "--null");
    for (; *arguments; arguments++)
        LIST_PUSH(arena, spawn.argv, *arguments);
    if (spawn_run(spawn, TIMEOUT_MS, -1, &output, &(struct error){0}) < 0)
        return pieces;
    for (size_t at = 0; at < output.length; at += strlen(output.bytes + at) + 1)
        LIST_PUSH(arena, pieces, output.bytes + at);
    return pieces;
}
