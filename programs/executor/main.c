/*
 * sealcell-executor: a cell's command. runtime/cell/protocol/executor.h says how it is driven.
 *
 * It has only the task's rights, and the supervisor does not trust it. Its hostile input is the
 * cell's commands and files.
 */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/ipc/tracee.h"
#include "base/text.h"
#include "programs/executor/launch.h"
#include "programs/executor/workspace.h"

/* Two for each command that left something running. The usual limit is 1024 descriptors. */
enum {
    MAX_STRAY_PIPES = 800
};

enum watched {
    WATCH_JOBS,
    WATCH_CHILDREN,
    WATCH_STREAMS, /* the command's three */
    WATCH_STRAYS = WATCH_STREAMS + 3
};

struct running_command {
    struct arena arena;
    struct executor_job job;
    pid_t pid; /* 0 if none is running */
    int streams[3];
    uint64_t output_bytes;
    bool was_signalled;
};

struct executor {
    struct workspace_root root;
    struct buffer inbox;
    bool is_closed; /* the supervisor has closed the pipes */
    int children;
    struct running_command command;
    /* Pipes that background processes still write to. What comes is dropped. */
    int strays[MAX_STRAY_PIPES];
    size_t stray_count;
    char piece[MAX_OUTPUT_PIECE_SIZE];
};

static void reply(struct executor *executor, const struct reply *message)
{
    AUTO_BUFFER struct buffer frame = {0};
    reply_encode(message, &frame);
    if (!executor->is_closed && fd_write_all(STDOUT_FILENO, frame.data, frame.length) < 0)
        executor->is_closed = true;
}

static void signal_command(struct running_command *command, int signal)
{
    if (command->pid == 0)
        return;
    command->was_signalled = true;
    launch_signal(command->pid, signal);
}

static void feed_input(struct running_command *command)
{
    struct executor_job *job = &command->job;
    ssize_t written = 0;
    if (job->input_length > 0)
        written = write(command->streams[STDIN_FILENO], job->input, job->input_length);
    if (written > 0) {
        job->input += written;
        job->input_length -= (size_t)written;
    }
    if (job->input_length == 0 || (written < 0 && errno != EAGAIN))
        fd_close(&command->streams[STDIN_FILENO]);
}

/* Returns how much it read. */
static size_t pass_output(struct executor *executor, int stream)
{
    struct running_command *command = &executor->command;
    ssize_t got = read(command->streams[stream], executor->piece, sizeof executor->piece);
    if (got == 0 || (got < 0 && errno != EAGAIN))
        fd_close(&command->streams[stream]);
    if (got <= 0)
        return 0;
    uint64_t limit = command->job.output_limit;
    size_t kept = MIN((size_t)got, limit - MIN(limit, command->output_bytes));
    command->output_bytes += (size_t)got;
    if (kept > 0)
        reply(executor,
              &(struct reply){REPLY_OUTPUT, stream - STDOUT_FILENO, executor->piece, kept});
    if (kept < (size_t)got && command->job.output_kills)
        signal_command(command, SIGKILL);
    return (size_t)got;
}

static void drop_stray(struct executor *executor, size_t index)
{
    int *stray = &executor->strays[index];
    close(*stray);
    memmove(stray, stray + 1, (--executor->stray_count - index) * sizeof *stray);
}

/* Takes only what is there now, so that a busy background process cannot hold the answer up. */
static void finish_output(struct executor *executor, int stream)
{
    int *from = &executor->command.streams[stream];
    int waiting = 0;
    if (*from >= 0)
        ioctl(*from, FIONREAD, &waiting);
    for (size_t got = 1; waiting > 0 && got > 0; waiting -= (int)got)
        got = pass_output(executor, stream);
    if (*from < 0)
        return;
    if (executor->stray_count == MAX_STRAY_PIPES)
        drop_stray(executor, 0);
    executor->strays[executor->stray_count++] = fd_take(from);
}

static uint64_t milliseconds(struct timeval time)
{
    return (uint64_t)(time.tv_sec * 1000 + time.tv_usec / 1000);
}

static void end_command(struct executor *executor, int status, const struct rusage *usage)
{
    struct running_command *command = &executor->command;
    if (command->was_signalled)
        launch_signal(command->pid, SIGKILL);
    command->pid = 0;
    fd_close(&command->streams[STDIN_FILENO]);
    finish_output(executor, STDOUT_FILENO);
    finish_output(executor, STDERR_FILENO);
    reply(executor,
          &(struct reply){REPLY_ENDED, .status = status, .output_bytes = command->output_bytes,
                          .cpu_time_ms =
                              milliseconds(usage->ru_utime) + milliseconds(usage->ru_stime)});
    arena_free(&command->arena);
}

static void reap(struct executor *executor)
{
    struct signalfd_siginfo heard;
    struct rusage usage;
    int status;
    (void)!read(executor->children, &heard, sizeof heard);
    for (pid_t child; (child = wait4(-1, &status, WNOHANG, &usage)) > 0;) {
        if (WIFSTOPPED(status))
            release_tracee(child, status);
        else if (child == executor->command.pid)
            end_command(executor, status, &usage);
    }
}

static void reply_file_error(struct executor *executor, size_t file)
{
    reply(executor,
          &(struct reply){REPLY_FAILED, .step = STEP_FILE, .errnum = errno, .file = file});
}

static bool write_files(struct executor *executor, const struct executor_job *job)
{
    for (size_t i = 0; i < job->files.count; i++) {
        if (workspace_write(&executor->root, &job->files.items[i]) < 0) {
            reply_file_error(executor, i);
            return false;
        }
    }
    return true;
}

/* A command that starts takes the arena with it. */
static void start_command(struct executor *executor, struct arena *arena,
                          const struct executor_job *job)
{
    struct running_command *command = &executor->command;
    struct reply failure;
    pid_t pid = launch_command(arena, job, command->streams, &failure);
    if (pid < 0) {
        reply(executor, &failure);
        return;
    }
    command->pid = pid;
    command->job = *job;
    command->arena = *arena;
    command->output_bytes = 0;
    command->was_signalled = false;
    *arena = (struct arena){0};
    feed_input(command);
}

static void do_job(struct executor *executor, struct arena *arena, const struct executor_job *job)
{
    AUTO_BUFFER struct buffer content = {0};
    struct reply listing = {REPLY_LISTING};
    switch (job->kind) {
    case JOB_RUN:
        if (write_files(executor, job))
            start_command(executor, arena, job);
        break;
    case JOB_SIGNAL:
        signal_command(&executor->command, job->signal);
        break;
    case JOB_WRITE:
        if (write_files(executor, job))
            reply(executor, &(struct reply){REPLY_DONE});
        break;
    case JOB_READ:
        if (workspace_read(&executor->root, job->path, &content) < 0)
            reply_file_error(executor, 0);
        else
            reply(executor, &(struct reply){REPLY_CONTENT, 0, content.data, content.length});
        break;
    case JOB_LIST:
        if (workspace_list(&executor->root, arena, job->path, &listing) < 0)
            reply_file_error(executor, 0);
        else
            reply(executor, &listing);
        break;
    }
}

static void take_jobs(struct executor *executor)
{
    struct buffer *inbox = &executor->inbox;
    ssize_t size = frames_read(STDIN_FILENO, inbox);
    executor->is_closed |= size <= 0;
    while (size > 0) {
        AUTO_ARENA struct arena arena = {0};
        struct executor_job job;
        size = job_decode(&arena, inbox->data, inbox->length, &job);
        executor->is_closed |= size < 0;
        if (size > 0) {
            frames_consume(inbox, (size_t)size);
            do_job(executor, &arena, &job);
        }
    }
}

static void drain_strays(struct executor *executor, const struct pollfd *entries)
{
    for (size_t i = executor->stray_count; i-- > 0;)
        if (entries[i].revents && read(entries[i].fd, executor->piece, sizeof executor->piece) == 0)
            drop_stray(executor, i);
}

static int serve_once(struct executor *executor)
{
    static struct pollfd entries[WATCH_STRAYS + MAX_STRAY_PIPES];
    struct pollfd *streams = entries + WATCH_STREAMS;
    entries[WATCH_JOBS] = (struct pollfd){executor->is_closed ? -1 : STDIN_FILENO, POLLIN};
    entries[WATCH_CHILDREN] = (struct pollfd){executor->children, POLLIN};
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        streams[fd] =
            (struct pollfd){executor->command.streams[fd], fd == STDIN_FILENO ? POLLOUT : POLLIN};
    for (size_t i = 0; i < executor->stray_count; i++)
        entries[WATCH_STRAYS + i] = (struct pollfd){executor->strays[i], POLLIN};
    if (ppoll(entries, WATCH_STRAYS + executor->stray_count, NULL, NULL) < 0)
        return errno == EINTR ? 0 : -1;

    drain_strays(executor, entries + WATCH_STRAYS);
    if (streams[STDIN_FILENO].revents)
        feed_input(&executor->command);
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        if (streams[fd].revents)
            pass_output(executor, fd);
    if (entries[WATCH_CHILDREN].revents)
        reap(executor);
    if (entries[WATCH_JOBS].revents)
        take_jobs(executor);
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
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        executor->command.streams[fd] = -1;
    return executor->children < 0 || launch_prepare() < 0 ? -1 : workspace_open(&executor->root);
}

int main(int argc, char **argv)
{
    static struct executor executor;
    if (argc != 2 || !text_equal(argv[1], EXECUTOR_ARGUMENT)) {
        fputs(EXECUTOR_PROGRAM ": only sealcell starts this program\n", stderr);
        return 2;
    }
    int result = set_up(&executor);
    if (result == 0)
        reply(&executor, &(struct reply){REPLY_HELLO});
    /* During the grace period, a process that prints as it exits must not get SIGPIPE. */
    while (result == 0 && (!executor.is_closed || executor.command.pid || executor.stray_count))
        result = serve_once(&executor);
    if (result < 0)
        perror(EXECUTOR_PROGRAM);
    return result < 0;
}
