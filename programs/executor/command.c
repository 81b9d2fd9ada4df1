#include "programs/executor/command.h"

#include <errno.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/ipc/tracee.h"
#include "programs/executor/file_jobs.h"
#include "programs/executor/launch.h"
#include "programs/executor/strays.h"

enum {
    INPUT_WINDOW = 128 * 1024,
    /* More than a terminal holds. FIONREAD would miss what is still on its way through one. */
    MAX_LEFT_IN_TERMINAL = 256 * 1024
};

struct running_command {
    struct active_job *job;
    TAILQ_ENTRY(running_command) in_unreaped;
    pid_t pid;
    struct command_streams streams;
    struct buffer input;
    bool input_is_complete;
    uint64_t output_bytes, output_limit;
    bool output_kills, ends_session;

    bool is_unreaped, has_exited;
    int status;
    uint64_t cpu_time_ms;
    size_t left[3]; /* once it has exited: how much more to take from each output */
};

static TAILQ_HEAD(, running_command) unreaped = TAILQ_HEAD_INITIALIZER(unreaped);

static void signal_command(struct running_command *command, int signal, bool ends_session)
{
    command->ends_session |= ends_session;
    if (!command->has_exited)
        launch_signal(command->pid, signal);
}

static void close_input(struct running_command *command)
{
    fd_close(&command->streams.ours[STDIN_FILENO]);
    buffer_free(&command->input);
}

static void feed_input(struct running_command *command)
{
    struct buffer *input = &command->input;
    ssize_t written = input->length > 0 ? launch_write_input(&command->streams, input) : 0;
    if (written < 0 && errno != EAGAIN) {
        close_input(command);
        job_reply(command->job, (struct reply){REPLY_INPUT_CLOSED});
    } else if (written > 0) {
        frames_consume(input, (size_t)written);
        job_reply_credit(command->job, (uint64_t)written);
    }
    if (command->input_is_complete && input->length == 0)
        close_input(command);
}

/* Past the limit, output is only counted, which takes no credit. */
static size_t room_for_output(const struct running_command *command)
{
    bool is_past_limit = command->output_bytes >= command->output_limit;
    return is_past_limit ? MAX_DATA_SIZE : MIN(MAX_DATA_SIZE, command->job->credit);
}

/* Returns how much it read. */
static size_t pass_output(struct running_command *command, int stream, size_t size)
{
    static char piece[MAX_DATA_SIZE];
    int *from = &command->streams.ours[stream];
    ssize_t got = read(*from, piece, size);
    if (got == 0 || (got < 0 && errno != EAGAIN))
        fd_close(from);
    if (got <= 0)
        return 0;
    uint64_t limit = command->output_limit;
    size_t kept = MIN((size_t)got, limit - MIN(limit, command->output_bytes));
    command->output_bytes += (size_t)got;
    if (kept > 0)
        job_reply_data(command->job, stream - STDOUT_FILENO, piece, kept);
    if (kept < (size_t)got && command->output_kills)
        signal_command(command, SIGKILL, true);
    return (size_t)got;
}

/* Takes only what was there at the exit, so that a background process cannot hold the end up. */
static void finish_output(struct running_command *command)
{
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
        size_t *left = &command->left[stream];
        for (size_t size; (size = MIN(*left, room_for_output(command))) > 0;) {
            size_t got = pass_output(command, stream, size);
            *left = got > 0 ? *left - got : 0;
        }
    }
    if (command->left[STDOUT_FILENO] + command->left[STDERR_FILENO] > 0)
        return;
    job_reply(command->job, (struct reply){REPLY_ENDED, .status = command->status,
                                           .output_bytes = command->output_bytes,
                                           .cpu_time_ms = command->cpu_time_ms});
}

static uint64_t milliseconds(struct timeval time)
{
    return (uint64_t)(time.tv_sec * 1000 + time.tv_usec / 1000);
}

static void stop_awaiting(struct running_command *command)
{
    if (command->is_unreaped)
        TAILQ_REMOVE(&unreaped, command, in_unreaped);
    command->is_unreaped = false;
}

static void on_exited(struct running_command *command, int status, const struct rusage *usage)
{
    stop_awaiting(command);
    command->has_exited = true;
    command->status = status;
    command->cpu_time_ms = milliseconds(usage->ru_utime) + milliseconds(usage->ru_stime);
    if (command->ends_session)
        launch_signal(command->pid, SIGKILL);
    close_input(command);
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
        int from = command->streams.ours[stream], waiting = 0;
        if (from >= 0 && command->streams.terminal >= 0)
            waiting = MAX_LEFT_IN_TERMINAL;
        else if (from >= 0)
            ioctl(from, FIONREAD, &waiting);
        command->left[stream] = (size_t)waiting;
    }
    finish_output(command);
    if (!command->job->is_over)
        job_reply(command->job, (struct reply){REPLY_EXITED});
}

bool commands_reap(void)
{
    struct rusage usage;
    int status;
    pid_t child;
    while ((child = wait4(-1, &status, WNOHANG, &usage)) > 0) {
        struct running_command *command;
        TAILQ_FOREACH (command, &unreaped, in_unreaped)
            if (command->pid == child)
                break;
        if (WIFSTOPPED(status))
            release_tracee(child, status);
        else if (command)
            on_exited(command, status, &usage);
    }
    return child == 0;
}

static void start(struct active_job *job, const struct executor_job *first)
{
    struct running_command *command = job->state;
    struct reply failure;
    *command = (struct running_command){job, .streams = COMMAND_STREAMS_NONE,
                                        .output_limit = first->output_limit,
                                        .output_kills = first->output_kills};
    if (!job_write_files(job, first))
        return;
    command->pid = launch_command(first, &command->streams, &failure);
    if (command->pid < 0) {
        job_reply(job, failure);
        return;
    }
    TAILQ_INSERT_TAIL(&unreaped, command, in_unreaped);
    command->is_unreaped = true;
    if (!first->has_input)
        close_input(command);
    job_reply(job, (struct reply){REPLY_STARTED, .credit = first->has_input ? INPUT_WINDOW : 0,
                                  .pid = command->pid});
}

static void hear(struct active_job *job, const struct executor_job *frame)
{
    struct running_command *command = job->state;
    if (frame->kind == JOB_SIGNAL) {
        signal_command(command, frame->signal, frame->ends_session);
    } else if (frame->kind == JOB_RESIZE) {
        launch_resize(&command->streams, frame);
    } else if (command->streams.ours[STDIN_FILENO] >= 0) {
        if (frame->length > 0)
            buffer_append(&command->input, frame->bytes, frame->length);
        command->input_is_complete |= frame->kind == JOB_DATA_END;
        feed_input(command);
    }
}

static bool want(struct active_job *job, struct pollfd entries[JOB_POLL_COUNT])
{
    const struct running_command *command = job->state;
    const int *ours = command->streams.ours;
    if (command->has_exited)
        return room_for_output(command) > 0;
    if (command->input.length > 0)
        entries[STDIN_FILENO] = (struct pollfd){ours[STDIN_FILENO], POLLOUT};
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++)
        if (room_for_output(command) > 0)
            entries[stream] = (struct pollfd){ours[stream], POLLIN};
    return false;
}

static void step(struct active_job *job, const struct pollfd entries[JOB_POLL_COUNT])
{
    struct running_command *command = job->state;
    if (command->has_exited) {
        finish_output(command);
        return;
    }
    if (entries[STDIN_FILENO].revents)
        feed_input(command);
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++)
        if (entries[stream].revents && room_for_output(command) > 0)
            pass_output(command, stream, room_for_output(command));
}

/* A terminal is hung up once its command has exited, as when a window closes. */
static void release(struct active_job *job)
{
    struct running_command *command = job->state;
    struct command_streams *streams = &command->streams;
    stop_awaiting(command);
    /* One that the cell's end cuts short keeps its stdin open, or it would take a part for all. */
    buffer_free(&command->input);
    if (command->has_exited && streams->terminal >= 0)
        fd_close(&streams->ours[STDOUT_FILENO]);
    fd_close(&streams->terminal);
    fd_close(&streams->foreground);
    strays_adopt(&streams->ours[STDOUT_FILENO]);
    strays_adopt(&streams->ours[STDERR_FILENO]);
}

const struct job_type command_job = {
    sizeof(struct running_command), start, hear, want, step, release};
