#include "runtime/project/view/host_git.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/fs/tree.h"
#include "base/ipc/spawn.h"
#include "compiler/plan/environment.h"

enum {
    TIMEOUT_MS = 10000,
    MAX_OUTPUT = 16 * 1024,
    MAX_LIST_OF_OBJECTS = 64 * 1024 * 1024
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

static int write_text(int dir, const char *name, const char *text)
{
    return publish_bytes(dir, name, text, strlen(text), (struct publish_options){0});
}

static int make_view(struct arena *arena, const struct host_git_view *view)
{
    static const char *const linked[] = {"index", "objects", "packed-refs", "refs", "shallow"};
    static const char sha256_settings[] = "[core]\nrepositoryformatversion = 1\n"
                                          "[extensions]\nobjectformat = sha256\n";
    AUTO_FD int dir = mkdir(view->scratch, 0700) < 0 ? -1 : fd_open_dir(AT_FDCWD, view->scratch);
    if (dir < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(linked); i++)
        if (symlinkat(path_join(arena, view->git_dir, linked[i]), dir, linked[i]) < 0)
            return -1;
    if (view->is_sha256 && write_text(dir, "config", sha256_settings) < 0)
        return -1;
    return write_text(dir, "HEAD", "ref: refs/heads/main\n");
}

static const char *run_rev_list(struct arena *arena, const struct host_git_view *view,
                                string_list arguments, struct error *err)
{
    static const char *const words[] = {"--no-replace-objects", "rev-list", "--objects",
                                        "--ignore-missing", "--missing=allow-any"};
    const char *variables[] = {"GIT_DIR=.", "GIT_CONFIG_NOSYSTEM=1"};
    struct spawn spawn = {.variables = {variables, COUNT_OF(variables)}, .dir = view->scratch};
    const char *git = find_git(arena, view->project);
    LIST_PUSH(arena, spawn.argv, git ? git : "git");
    for (size_t i = 0; i < COUNT_OF(words); i++)
        LIST_PUSH(arena, spawn.argv, words[i]);
    LIST_EACH (argument, arguments)
        LIST_PUSH(arena, spawn.argv, *argument);
    AUTO_FREE char *bytes = must_resize(NULL, MAX_LIST_OF_OBJECTS, 1);
    struct spawn_output output = {bytes, MAX_LIST_OF_OBJECTS};
    if (spawn_run(spawn, TIMEOUT_MS, -1, &output, err) == 0)
        return arena_printf(arena, "\n%.*s", (int)output.length, bytes);
    error_context(err, "running git");
    return NULL;
}

const char *host_git_list_objects(struct arena *arena, const struct host_git_view *view,
                                  string_list arguments, struct error *err)
{
    const char *objects = NULL;
    /* A sealcell that was killed may have left one. */
    if (tree_remove(view->scratch, err) < 0)
        return NULL;
    if (make_view(arena, view) < 0)
        error_errno(err, "cannot make %s", view->scratch);
    else
        objects = run_rev_list(arena, view, arguments, err);
    tree_remove(view->scratch, &(struct error){0});
    return objects;
}
