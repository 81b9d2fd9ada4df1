#include "runtime/workspace/git.h"

#include <errno.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/ipc/spawn.h"

enum {
    GIT_TIMEOUT_MS = 10 * 60 * 1000
};

static int run(const struct spawn *git, bool may_find_nothing, struct error *err)
{
    int status = 0;
    const struct spawn_watch watch = {.pid = spawn_start(git, false, err)};
    if (watch.pid < 0 || spawn_wait(&watch, GIT_TIMEOUT_MS, -1, &status, err) < 0)
        return -1;
    if (may_find_nothing && WIFEXITED(status) && WEXITSTATUS(status) == 1)
        return 0;
    return spawn_check_status(status, err);
}

int git_run(const char *repository, struct git_call call, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    const char *variables[] = {"GIT_DIR=.", "GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1"};
    struct spawn git = {.variables = {variables, COUNT_OF(variables)},
                        .dir = repository,
                        .fds = {call.input, call.output, call.is_quiet ? -1 : STDERR_FILENO},
                        .fd_count = 3};
    LIST_PUSH(&arena, git.argv, "git");
    for (const char *const *word = call.words; *word; word++)
        LIST_PUSH(&arena, git.argv, *word);
    if (run(&git, call.may_find_nothing, err) == 0)
        return 0;
    if (err->errnum == ENOENT)
        error_remedy(err, "'workspace diff' needs git to be installed");
    error_context(err, "running git");
    return error_classify(err, ERROR_DIFF_FAILED);
}
