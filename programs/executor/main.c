/*
 * sealcell-executor: a cell's command. runtime/cell/protocol/executor.h says how it is driven.
 *
 * It has only the task's rights, and the supervisor does not trust it. Its hostile input is the
 * cell's commands and files.
 */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/text.h"
#include "programs/executor/command.h"
#include "programs/executor/jobs.h"
#include "programs/executor/launch.h"
#include "programs/executor/strays.h"

enum watched {
    WATCH_FRAMES,
    WATCH_CHILDREN,
    WATCH_STRAYS /* and then the jobs' own */
};

struct executor {
    struct workspace_root root;
    int children;
    struct pollfd *entries;
    size_t capacity; /* of `entries` */
};

static int serve_once(struct executor *executor)
{
    size_t first_of_jobs = WATCH_STRAYS + strays_count();
    size_t needed = first_of_jobs + JOB_POLL_COUNT * jobs_count();
    if (needed > executor->capacity) {
        executor->entries = must_resize(executor->entries, needed, sizeof *executor->entries);
        executor->capacity = needed;
    }
    struct pollfd *entries = executor->entries;
    bool has_work = false;
    entries[WATCH_FRAMES] = (struct pollfd){jobs_can_come() ? STDIN_FILENO : -1, POLLIN};
    entries[WATCH_CHILDREN] = (struct pollfd){executor->children, POLLIN};
    strays_want(entries + WATCH_STRAYS);
    size_t count = first_of_jobs + jobs_want(entries + first_of_jobs, &has_work);
    if (ppoll(entries, count, has_work ? &(struct timespec){0} : NULL, NULL) < 0)
        return errno == EINTR ? 0 : -1;

    strays_drain(entries + WATCH_STRAYS);
    jobs_step(entries + first_of_jobs);
    if (entries[WATCH_CHILDREN].revents) {
        (void)!read(executor->children, &(struct signalfd_siginfo){0},
                    sizeof(struct signalfd_siginfo));
        commands_reap();
    }
    if (entries[WATCH_FRAMES].revents)
        jobs_take_frames(&executor->root);
    jobs_release_ended();
    return 0;
}

/*
 * The commands have our uid. This keeps them out of our memory and pipes, and lets us survive
 * `killall`.
 */
static int set_up(struct executor *executor)
{
    sigset_t signals;
    sigfillset(&signals);
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || sigprocmask(SIG_SETMASK, &signals, NULL) < 0)
        return -1;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    executor->children = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    return executor->children < 0 || launch_prepare() < 0 ? -1 : workspace_open(&executor->root);
}

int main(int argc, char **argv)
{
    static struct executor executor;
    if (argc < 2 || argc > 3 || !text_equal(argv[1], EXECUTOR_ARGUMENT)) {
        fputs(EXECUTOR_PROGRAM ": only sealcell starts this program\n", stderr);
        return 2;
    }
    /* A second argument is another path to the workspace, in which commands then start. */
    int result = argc == 3 && chdir(argv[2]) < 0 ? -1 : set_up(&executor);
    if (result == 0)
        jobs_say_hello();
    /* During the grace period, a process that prints as it exits must not get SIGPIPE. */
    while (result == 0 && (jobs_can_come() || commands_reap() || strays_count() > 0))
        result = serve_once(&executor);
    if (result < 0)
        perror(EXECUTOR_PROGRAM);
    return result < 0;
}
