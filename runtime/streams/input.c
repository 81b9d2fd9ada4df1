/*
 * A run whose task stops reading loses its turn at a shared pipe. Other programs take no turns, so
 * one that reads the pipe at the same time may get bytes that the task gets too, up to BUSY_CHUNK.
 * Putting `cat |` before sealcell prevents that.
 */
#include "runtime/streams/input.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "runtime/streams/input_turn.h"
#include "runtime/streams/timed_io.h"

enum {
    CHUNK = 128 * 1024,
    BUSY_CHUNK = 512 * 1024,
    BUSY_AFTER = 1024 * 1024,
    TURN_MS = 20,
    MAX_UNREAD = 5 * 1024 * 1024 /* more than the pipes and a guest's window hold */
};

void input_init(struct input_stream *input, const char *spill_dir)
{
    *input = (struct input_stream){.from = -1,
                                   .to = -1,
                                   .task_end = -1,
                                   .reads = -1,
                                   .wake_at = NO_DEADLINE,
                                   .peeked = {-1, -1},
                                   .given = CAPTURE_IN(spill_dir)};
    digest_begin(&input->consumed_digest);
}

static void close_if_finished(struct input_stream *input)
{
    if (input->from < 0 && input->pending_length == 0 && !input->stays_open)
        fd_close(&input->to);
}

static enum input_source source_of(int fd)
{
    struct stat status;
    int type;
    if (fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode))
        return SOURCE_PIPE;
    return getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) == 0 &&
                   type == SOCK_STREAM
               ? SOURCE_SOCKET
               : SOURCE_READ_AHEAD;
}

/* poll cannot wait for a pipe to be empty, but its writer can have SIGIO at each read. */
static int watch_reads(struct input_stream *input)
{
    sigset_t io;
    sigemptyset(&io);
    sigaddset(&io, SIGIO);
    if (sigprocmask(SIG_BLOCK, &io, NULL) < 0 ||
        (input->reads = signalfd(-1, &io, SFD_CLOEXEC | SFD_NONBLOCK)) < 0 ||
        fcntl(input->to, F_SETOWN, getpid()) < 0)
        return -1;
    return fcntl(input->to, F_SETFL, O_NONBLOCK | O_ASYNC);
}

int input_open(struct input_stream *input, const char *bytes, size_t length, int *task_end)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    *task_end = ends[0];
    input->to = ends[1];
    if (fd_set_nonblocking(input->to) < 0)
        return -1;
    if (bytes) {
        input->pending = bytes;
        input->pending_length = length;
        close_if_finished(input);
        return 0;
    }
    input->from = STDIN_FILENO;
    input->is_typed = isatty(input->from);
    input->source = source_of(input->from);
    input->takes_turns = input->source != SOURCE_READ_AHEAD;
    if ((input->task_end = fcntl(*task_end, F_DUPFD_CLOEXEC, 0)) < 0 ||
        (input->source == SOURCE_PIPE && pipe2(input->peeked, O_CLOEXEC | O_NONBLOCK) < 0))
        return -1;
    return input->source == SOURCE_READ_AHEAD || input->is_guests ? 0 : watch_reads(input);
}

int input_open_terminal(struct input_stream *input, int master)
{
    input->from = STDIN_FILENO;
    input->is_typed = true;
    return input->to = fcntl(master, F_DUPFD_CLOEXEC, 0);
}

void input_give(struct input_stream *input, const char *bytes, size_t length)
{
    input->pending = bytes;
    input->pending_length = length;
    input->stays_open = false;
    close_if_finished(input);
}

static bool waits_for_task(const struct input_stream *input)
{
    return input->source != SOURCE_READ_AHEAD && input->window.length > 0;
}

bool input_is_idle(const struct input_stream *input)
{
    return input->from >= 0 && input->pending_length == 0 && !waits_for_task(input) &&
           input->wake_at == NO_DEADLINE;
}

struct pollfd input_wants(const struct input_stream *input)
{
    if (input->pending_length > 0)
        return (struct pollfd){input->to, POLLOUT};
    if (waits_for_task(input))
        return (struct pollfd){input->reads, POLLIN};
    return (struct pollfd){input_is_idle(input) ? input->from : -1, POLLIN};
}

bool input_is_due(const struct input_stream *input)
{
    return input->wake_at != NO_DEADLINE && clock_now_ms() >= input->wake_at;
}

static void end_turn(struct input_stream *input)
{
    input->wake_at = NO_DEADLINE;
    if (input->takes_turns)
        input_turn_release();
}

static void count_as_consumed(struct input_stream *input, size_t length)
{
    struct buffer *window = &input->window;
    if (length == 0)
        return;
    digest_add(&input->consumed_digest, window->data, length);
    input->consumed += length;
    memmove(window->data, window->data + length, window->length - length);
    buffer_set_length(window, window->length - length);
}

/* Large pipes count against a per-user quota, so only a busy stream gets them. */
static void grow_pipes(struct input_stream *input)
{
    if (input->has_grown || input->source != SOURCE_PIPE || input->consumed < BUSY_AFTER)
        return;
    input->has_grown = true;
    /* The writer fills one half while the task reads a copy of the other. */
    if (fcntl(input->from, F_GETPIPE_SZ) < 2 * BUSY_CHUNK)
        fcntl(input->from, F_SETPIPE_SZ, 2 * BUSY_CHUNK);
    fcntl(input->peeked[1], F_SETPIPE_SZ, BUSY_CHUNK);
    fcntl(input->to, F_SETPIPE_SZ, BUSY_CHUNK);
}

/* Returns false if another reader has taken them: `removed` then has whatever came next. */
static bool remove_peeked(struct input_stream *input, size_t length)
{
    buffer_set_length(&input->removed, 0);
    char *bytes = buffer_reserve(&input->removed, length);
    ssize_t got = timed_read(STDIN_FILENO, bytes, length);
    buffer_set_length(&input->removed, (size_t)MAX(got, 0));
    return input->removed.length == length && memcmp(bytes, input->window.data, length) == 0;
}

void input_note_read(struct input_stream *input, uint64_t total)
{
    size_t length = input->window.length;
    input->reported = total;
    if (!waits_for_task(input) || input->pending_length > 0 || total < input->offered)
        return;
    bool is_only_reader = remove_peeked(input, length);
    end_turn(input);
    count_as_consumed(input, length);
    /* Another program that reads does not take turns. A guest's round trips are slow. */
    if (!is_only_reader || (input->is_guests && input->consumed >= GUEST_READ_AHEAD_AFTER)) {
        input->source = SOURCE_READ_AHEAD;
        fcntl(input->to, F_SETFL, O_NONBLOCK);
    }
    if (!is_only_reader) {
        buffer_append(&input->window, input->removed.data, input->removed.length);
        input->pending = input->window.data;
        input->pending_length = input->window.length;
    }
    grow_pipes(input);
}

/* All that was offered, unless its pipe says otherwise. */
static uint64_t read_by_task(const struct input_stream *input)
{
    int unread;
    if (input->is_guests || ioctl(input->task_end, FIONREAD, &unread) < 0)
        return input->offered;
    return input->offered - MIN((uint64_t)unread, input->offered);
}

static ssize_t fetch(const struct input_stream *input, char *bytes, size_t max)
{
    if (input->source == SOURCE_READ_AHEAD)
        return timed_read(input->from, bytes, max);
    if (input->source == SOURCE_SOCKET)
        return recv(input->from, bytes, max, MSG_PEEK | MSG_DONTWAIT);
    ssize_t copied = tee(input->from, input->peeked[1], max, SPLICE_F_NONBLOCK);
    return copied > 0 ? read(input->peeked[0], bytes, (size_t)copied) : copied;
}

/* One read empties the task's pipe, so each byte goes either to the task or back to the source. */
static void withdraw_unread(struct input_stream *input)
{
    struct buffer *window = &input->window;
    uint64_t in_pipe = input->offered - input->consumed;
    buffer_set_length(&input->removed, 0);
    ssize_t got = timed_read(input->task_end, buffer_reserve(&input->removed, in_pipe), in_pipe);
    input->offered -= (uint64_t)MAX(got, 0);
    input->withdrawn += (uint64_t)MAX(got, 0);
    input->pending_length = 0;
    buffer_set_length(window, input->offered - input->consumed);
    input_note_read(input, input->offered);
}

/* A task that has stopped reading must not keep the input from another run. */
static void review_turn(struct input_stream *input)
{
    input->wake_at = NO_DEADLINE;
    if (!waits_for_task(input))
        return;
    uint64_t total = read_by_task(input);
    bool gives_way = total == input->read_at_review && input_turn_is_wanted();
    if (gives_way) {
        withdraw_unread(input);
        end_turn(input);
    }
    input->read_at_review = total;
    /* The other run tries again within TURN_MS. */
    input->wake_at = clock_now_ms() + (gives_way ? 2 * TURN_MS : TURN_MS);
}

static void extend_window(struct input_stream *input)
{
    struct buffer *window = &input->window;
    if (window->length > 2 * (size_t)MAX_UNREAD)
        count_as_consumed(input, window->length - MAX_UNREAD);
    else if (!input->is_guests && window->length > 0)
        count_as_consumed(input, MAX(read_by_task(input), input->consumed) - input->consumed);
    size_t max = input->has_grown ? BUSY_CHUNK : CHUNK;
    char *bytes = buffer_reserve(window, max);
    ssize_t got = fetch(input, bytes, max);
    if (got > 0) {
        buffer_set_length(window, window->length + (size_t)got);
        input->pending = bytes;
        input->pending_length = (size_t)got;
    } else if (got == 0 ||
               (errno != EAGAIN && errno != EINTR && !(errno == EIO && input->is_typed))) {
        /* nohup leaves a stdin that cannot be read, and means an empty one. */
        if (got < 0 && errno != EBADF)
            input->loss_errno = errno;
        input->from = -1;
    }
}

static void extend_window_in_turn(struct input_stream *input)
{
    if (input->takes_turns && !input_turn_take()) {
        input->wake_at = clock_now_ms() + TURN_MS;
        return;
    }
    extend_window(input);
    if (!waits_for_task(input)) {
        end_turn(input);
    } else if (!input->is_guests && !input->is_recorded) {
        input->read_at_review = input->consumed;
        input->wake_at = clock_now_ms() + TURN_MS;
    }
}

size_t input_move(struct input_stream *input)
{
    struct signalfd_siginfo info;
    if (waits_for_task(input) && input->pending_length == 0 &&
        read(input->reads, &info, sizeof info) > 0)
        input_note_read(input, read_by_task(input));
    if (input_is_due(input))
        review_turn(input);
    if (input_is_idle(input))
        extend_window_in_turn(input);
    ssize_t written =
        input->pending_length ? write(input->to, input->pending, input->pending_length) : 0;
    if (written > 0) {
        input->pending += written;
        input->pending_length -= (size_t)written;
    } else if (written < 0 && errno != EAGAIN && errno != EINTR) {
        input->from = -1;
        input->pending_length = 0;
    }
    close_if_finished(input);
    size_t offered = written > 0 && input->window.length > 0 ? (size_t)written : 0;
    input->offered += offered;
    return offered;
}

/* A guest that was lost has no final count, but it reported as its task read, up to a point. */
static uint64_t read_in_all(const struct input_stream *input, const struct sandbox_report *report)
{
    if (!input->is_guests || input->task_end < 0)
        return read_by_task(input);
    if (report->counts_input)
        return MIN((uint64_t)report->input_read, input->offered);
    return input->offered > GUEST_REPORTS_READS_UP_TO ? input->offered
                                                      : MIN(input->reported, input->offered);
}

void input_finish(struct input_stream *input, const struct sandbox_report *report)
{
    uint64_t total = read_in_all(input, report);
    size_t length = MAX(total, input->consumed) - input->consumed;
    if (input->source != SOURCE_READ_AHEAD && length > 0)
        remove_peeked(input, length);
    end_turn(input);
    count_as_consumed(input, length);
    if (input->source == SOURCE_READ_AHEAD && input->window.length > 0)
        lseek(STDIN_FILENO, -(off_t)input->window.length, SEEK_CUR);
    buffer_set_length(&input->window, 0);
    input->pending_length = 0;
}

void input_free(struct input_stream *input)
{
    int *owned[] = {&input->to, &input->task_end, &input->reads, input->peeked, input->peeked + 1};
    for (size_t i = 0; i < COUNT_OF(owned); i++)
        fd_close(owned[i]);
    buffer_free(&input->window);
    buffer_free(&input->removed);
    capture_free(&input->given);
}
