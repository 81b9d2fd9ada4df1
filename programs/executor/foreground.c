#include "programs/executor/foreground.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fs/dir.h"

/* Not fork(3), whose bookkeeping would change memory that is shared with the executor. */
static pid_t fork_plainly(void)
{
    return (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
}

/* gVisor lacks close_range. */
static int close_all_but(int pipe)
{
    AUTO_DIR struct dir_reader open_files = {0};
    int more;
    if (dir_open(&open_files, AT_FDCWD, "/proc/self/fd") < 0)
        return -1;
    while ((more = dir_next(&open_files)) > 0) {
        int fd = (int)strtol(open_files.name, NULL, 10);
        if (fd != STDIN_FILENO && fd != pipe && fd != open_files.fd)
            close(fd);
    }
    return more;
}

static void raise_signals(int pipe)
{
    for (unsigned char signal; read(pipe, &signal, 1) == 1;) {
        pid_t job = tcgetpgrp(STDIN_FILENO);
        if (job > 1)
            kill(-job, signal);
    }
}

/* It is forked twice, so that a command which waits for all of its children does not wait for it.
 */
int foreground_start_helper(int pipe)
{
    int status = 0;
    pid_t child = fork_plainly();
    if (child == 0) {
        pid_t helper = close_all_but(pipe) < 0 ? -1 : fork_plainly();
        if (helper == 0)
            raise_signals(pipe);
        _exit(helper < 0 ? errno : 0);
    }
    if (child < 0 || waitpid(child, &status, 0) < 0)
        return -1;
    errno = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
    return status == 0 ? 0 : -1;
}
