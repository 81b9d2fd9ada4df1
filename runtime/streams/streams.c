#include "runtime/streams/streams.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "runtime/streams/timed_io.h"

enum {
    CHUNK = 128 * 1024,
    LARGE_PIPE = 1024 * 1024,
    MAX_DRAINED = 2 * LARGE_PIPE,
    ROOM_FOR_THE_LOG = 16 * 1024 * 1024
};

void streams_init(struct streams *streams, const char *spill_dir)
{
    *streams = (struct streams){
        .input = {.from = -1, .to = -1, .task_end = -1, .given = CAPTURE_IN(spill_dir)}};
    digest_begin(&streams->input.relayed_digest);
    for (size_t i = 0; i < COUNT_OF(streams->outputs); i++)
        streams->outputs[i] =
            (struct output_stream){.from = -1, .to = -1, .capture = CAPTURE_IN(spill_dir)};
}

/* Only our end is non-blocking. */
static int open_pipe(int *ours, int *theirs, bool we_read)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    *ours = ends[!we_read];
    *theirs = ends[we_read];
    return fd_set_nonblocking(*ours);
}

static void close_if_finished(struct input_stream *input)
{
    if (input->from < 0 && input->pending_length == 0 && !input->stays_open)
        fd_close(&input->to);
}

static int open_input(struct input_stream *input, const struct request *request, int *task_end)
{
    input->pending = request->stdin_bytes;
    input->pending_length = request->stdin_length;
    input->stays_open = request->stdin_stays_open;
    input->from = request->stdin_bytes ? -1 : STDIN_FILENO;
    if (open_pipe(&input->to, task_end, false) < 0)
        return -1;
    struct stat status;
    if (input->from >= 0 && fstat(input->from, &status) == 0 && S_ISREG(status.st_mode))
        input->task_end = fcntl(*task_end, F_DUPFD_CLOEXEC, 0);
    close_if_finished(input);
    return 0;
}

/* With 2>&1 one pipe serves both, which keeps their order. */
static int open_outputs(struct streams *streams, bool captures, int stdio[3])
{
    struct stat status[2] = {0};
    for (int i = 0; i < 2; i++) {
        struct output_stream *output = &streams->outputs[i];
        output->to = captures ? -1 : STDOUT_FILENO + i;
        if (!captures && fstat(output->to, &status[i]) < 0)
            return -1;
        output->can_splice = S_ISFIFO(status[i].st_mode) && !streams->copies;
        bool is_merged = !captures && !streams->copies && i == 1 &&
                         status[0].st_dev == status[1].st_dev &&
                         status[0].st_ino == status[1].st_ino;
        if (streams->terminal.in_use && (i == 0 || is_merged))
            continue;
        if (is_merged ? (stdio[2] = fcntl(stdio[1], F_DUPFD_CLOEXEC, 0)) < 0
                      : open_pipe(&output->from, &stdio[1 + i], true) < 0)
            return -1;
    }
    return 0;
}

static void filter_terminals(struct streams *streams, const struct policy *policy)
{
    unsigned devices[2] = {0};
    struct output_stream *outputs = streams->outputs;
    for (int i = 0; i < 2; i++) {
        outputs[i].is_to_terminal = outputs[i].to >= 0 && isatty(outputs[i].to);
        outputs[i].filter.allows_clipboard = policy->allows_clipboard.set;
        /* /dev/tty is another file than the terminal that it stands for. */
        if (outputs[i].is_to_terminal)
            ioctl(outputs[i].to, TIOCGDEV, &devices[i]);
    }
    outputs[1].joins_stdout =
        outputs[0].is_to_terminal && outputs[1].is_to_terminal && devices[0] == devices[1];
}

int streams_open(struct streams *streams, const struct request *request, const struct plan *plan,
                 struct sandbox_spec *spec, struct error *err)
{
    const struct limit *limit = &plan->limits[LIMIT_OUTPUT];
    streams->limit = limit->set ? limit->value : UINT64_MAX;
    if (!request->captures && !request->stdin_bytes && !streams->copies)
        terminal_detect(&streams->terminal);
    /* A guest's relay sizes its pipes itself, and keeps room for the task's last output. */
    streams->outputs[0].has_grown = streams->outputs[1].has_grown = plan->target.guest != NULL;
    spec->terminal_modes = streams->terminal.modes;
    spec->terminal_size = streams->terminal.size;
    spec->stdio[0] = spec->stdio[1] = spec->stdio[2] = -1;
    if (timed_io_prepare() < 0 ||
        (!streams->terminal.in_use && open_input(&streams->input, request, &spec->stdio[0]) < 0) ||
        open_outputs(streams, request->captures, spec->stdio) < 0)
        return error_errno(err, "cannot make the task's streams");
    filter_terminals(streams, plan->policy);
    return 0;
}

void streams_give_input(struct streams *streams, const char *bytes, size_t length)
{
    streams->input.pending = bytes;
    streams->input.pending_length = length;
    streams->input.stays_open = false;
    close_if_finished(&streams->input);
}

void streams_close_task_ends(struct sandbox_spec *spec)
{
    for (size_t i = 0; i < COUNT_OF(spec->stdio); i++)
        fd_close(&spec->stdio[i]);
}

int streams_attach_terminal(struct streams *streams, int master, struct error *err)
{
    if (master < 0)
        return 0;
    streams->outputs[0].from = master;
    streams->input.from = STDIN_FILENO;
    streams->input.to = fcntl(master, F_DUPFD_CLOEXEC, 0);
    if (streams->input.to < 0 || fd_set_nonblocking(master) < 0)
        return error_errno(err, "cannot use the task's terminal");
    terminal_copy_size(&streams->terminal, master);
    return 0;
}

static bool has_pending(const struct output_stream *output)
{
    return output->written < output->pending.length;
}

void streams_want(const struct streams *streams, struct pollfd entries[STREAM_POLL_COUNT])
{
    const struct input_stream *input = &streams->input;
    if (input->pending_length > 0)
        entries[0] = (struct pollfd){input->to, POLLOUT};
    else
        entries[0] = (struct pollfd){input->paused ? -1 : input->from, POLLIN};
    for (size_t i = 0; i < COUNT_OF(streams->outputs); i++) {
        const struct output_stream *output = &streams->outputs[i];
        const struct output_stream *queue = output->joins_stdout ? streams->outputs : output;
        bool waits_for_room = has_pending(queue) || output->is_blocked;
        entries[1 + i] = waits_for_room ? (struct pollfd){queue->to, POLLOUT}
                                        : (struct pollfd){output->from, POLLIN};
    }
}

static bool is_passing(void)
{
    return errno == EAGAIN || errno == EINTR;
}

static void keep_copy(struct streams *streams, struct capture *copy, const char *bytes,
                      size_t length)
{
    if (!streams->copies || streams->copy_errno != 0)
        return;
    if (length > streams->room_for_copies)
        streams->copy_errno = EFBIG;
    else if (capture_append(copy, bytes, length) < 0)
        streams->copy_errno = errno;
    streams->room_for_copies -= MIN(length, streams->room_for_copies);
}

static void read_input(struct streams *streams)
{
    struct input_stream *input = &streams->input;
    if (!input->chunk) {
        input->chunk = must_resize(NULL, CHUNK, 1);
        input->is_typed = isatty(input->from);
    }
    ssize_t got = timed_read(input->from, input->chunk, CHUNK);
    if (got > 0) {
        input->consumed += got;
        input->pending = input->chunk;
        input->pending_length = (size_t)got;
        if (streams->terminal.is_raw && streams->terminal.modes.c_cc[VSUSP] != _POSIX_VDISABLE &&
            memchr(input->chunk, streams->terminal.modes.c_cc[VSUSP], (size_t)got))
            streams->suspend_typed_at = clock_now_ms();
    } else if (got < 0 && errno == EIO && isatty(input->from)) {
        input->paused = true;
    } else if (got == 0 || !is_passing()) {
        /* nohup leaves a stdin that cannot be read, and means an empty one. */
        if (got < 0 && errno != EBADF)
            streams->loss_errno = errno;
        input->from = -1;
    }
}

static void move_input(struct streams *streams)
{
    struct input_stream *input = &streams->input;
    if (input->pending_length == 0)
        read_input(streams);
    ssize_t written =
        input->pending_length ? write(input->to, input->pending, input->pending_length) : 0;
    if (written > 0) {
        if (input->consumed > 0) {
            keep_copy(streams, &input->given, input->pending, (size_t)written);
            digest_add(&input->relayed_digest, input->pending, (size_t)written);
            input->relayed += (size_t)written;
        }
        input->pending += written;
        input->pending_length -= (size_t)written;
    } else if (written < 0 && !is_passing()) {
        input->from = -1;
        input->pending_length = 0;
    }
    close_if_finished(input);
}

/* Closing our end gives the task the SIGPIPE that it would have had without us. */
static void give_up(struct streams *streams, struct output_stream *output)
{
    bool terminal_hung_up = errno == EIO && streams->terminal.in_use;
    if (errno != EPIPE && errno != ECONNRESET && !terminal_hung_up)
        streams->loss_errno = errno;
    fd_close(&output->from);
    output->written = output->pending.length;
}

static uint64_t room_under_limit(const struct streams *streams)
{
    return streams->total < streams->limit ? streams->limit - streams->total : 0;
}

bool streams_have_room(const struct streams *streams, uint64_t bytes)
{
    struct statvfs disk;
    /* Where the size is unknown, only a write can tell. */
    if (statvfs(streams->outputs[0].capture.spill_dir, &disk) < 0 || disk.f_blocks == 0)
        return true;
    return (uint64_t)disk.f_bavail * disk.f_frsize >= bytes + ROOM_FOR_THE_LOG;
}

static void cut_output(struct streams *streams, int cause)
{
    streams->loss_errno = cause;
    streams->ran_out_of_room = cause == ENOSPC || cause == EDQUOT;
    streams->limit = MIN(streams->limit, streams->total);
    streams->truncated = true;
}

/* A watcher stores the output too, and then a result that holds it again. Sets errno. */
static int capture_output(struct streams *streams, struct capture *capture, const char *bytes,
                          size_t length)
{
    uint64_t needed = length + (streams->watcher ? streams->total : 0);
    if (capture_length(capture) >= CAPTURE_KEPT_IN_MEMORY && !streams_have_room(streams, needed)) {
        errno = ENOSPC;
        return -1;
    }
    return capture_append(capture, bytes, length);
}

void streams_make_room(struct streams *streams, uint64_t bytes)
{
    for (int i = 0; i < 2; i++) {
        struct output_stream *output = &streams->outputs[i];
        if (output->to >= 0 || output->capture.spilled == 0 || streams_have_room(streams, bytes))
            continue;
        capture_drop_spill(&output->capture);
        cut_output(streams, ENOSPC);
        if (streams->watcher)
            streams->watcher->on_cut(streams->watcher->context, i,
                                     capture_length(&output->capture));
    }
}

static struct output_stream *queue_of(struct streams *streams, struct output_stream *output)
{
    return output->joins_stdout ? streams->outputs : output;
}

/* Returns false if there was nothing to read. */
static bool take_output(struct streams *streams, struct output_stream *output)
{
    struct output_stream *queue = queue_of(streams, output);
    if (!has_pending(queue)) {
        buffer_set_length(&queue->pending, 0);
        queue->written = 0;
    }
    AUTO_BUFFER struct buffer unfiltered = {0};
    char *bytes = buffer_reserve(output->is_to_terminal ? &unfiltered : &output->pending, CHUNK);
    ssize_t got = read(output->from, bytes, CHUNK);
    if (got <= 0) {
        if (got == 0 || !is_passing())
            fd_close(&output->from);
        return false;
    }
    size_t kept = MIN((size_t)got, room_under_limit(streams));
    if (output->to >= 0) {
        keep_copy(streams, &output->capture, bytes, kept);
        if (output->is_to_terminal)
            escape_filter_feed(&queue->filter, bytes, kept, &queue->pending);
        else
            buffer_set_length(&output->pending, output->pending.length + kept);
    } else if (kept > 0 && capture_output(streams, &output->capture, bytes, kept) < 0) {
        cut_output(streams, errno);
        kept = 0;
    }
    if (kept > 0 && streams->watcher &&
        streams->watcher->on_output(streams->watcher->context, output != streams->outputs, bytes,
                                    kept) < 0)
        streams->loss_errno = errno;
    streams->total += (size_t)got;
    streams->truncated |= kept < (size_t)got;
    return true;
}

static void splice_output(struct streams *streams, struct output_stream *output)
{
    bool was_blocked = output->is_blocked;
    size_t max = MIN(room_under_limit(streams), LARGE_PIPE);
    ssize_t moved = splice(output->from, NULL, output->to, NULL, max, SPLICE_F_NONBLOCK);
    /* EAGAIN does not say which side it means; it is the one that we did not wait for. */
    output->is_blocked = moved < 0 && errno == EAGAIN && !was_blocked;
    if (moved > 0)
        streams->total += (size_t)moved;
    else if (moved == 0)
        fd_close(&output->from);
    else if (errno == EPIPE)
        give_up(streams, output);
    else if (!is_passing())
        output->can_splice = false;
}

static void move_output(struct streams *streams, struct output_stream *output)
{
    /* Large pipes count against a per-user quota, so only a busy stream gets one. */
    if (!output->has_grown && streams->total > LARGE_PIPE) {
        fcntl(output->from, F_SETPIPE_SZ, LARGE_PIPE);
        output->has_grown = true;
    }
    if (output->can_splice && room_under_limit(streams) > 0 && !has_pending(output)) {
        splice_output(streams, output);
        return;
    }
    output->is_blocked = false;
    struct output_stream *queue = queue_of(streams, output);
    if (!has_pending(queue) && output->from >= 0)
        take_output(streams, output);
    if (!has_pending(queue))
        return;
    ssize_t written = timed_write(queue->to, queue->pending.data + queue->written,
                                  queue->pending.length - queue->written);
    if (written >= 0)
        queue->written += (size_t)written;
    else if (!is_passing())
        give_up(streams, output);
}

void streams_move(struct streams *streams, const struct pollfd entries[STREAM_POLL_COUNT])
{
    if (entries[0].revents)
        move_input(streams);
    for (size_t i = 0; i < COUNT_OF(streams->outputs); i++)
        if (entries[1 + i].revents)
            move_output(streams, &streams->outputs[i]);
}

/* So that `while read line; do sealcell run ...; done < file` sees every line. */
static void give_back_unread_input(struct input_stream *input, const struct sandbox_report *report)
{
    int unread = 0;
    if (input->task_end >= 0 && report->counts_input)
        lseek(STDIN_FILENO, -MAX(input->consumed - report->input_read, 0), SEEK_CUR);
    else if (input->task_end >= 0 && ioctl(input->task_end, FIONREAD, &unread) == 0)
        lseek(STDIN_FILENO, -MIN((off_t)(input->pending_length + (size_t)unread), input->consumed),
              SEEK_CUR);
    fd_close(&input->task_end);
}

void streams_drain(struct streams *streams, const struct sandbox_report *report)
{
    give_back_unread_input(&streams->input, report);
    for (size_t i = 0; i < COUNT_OF(streams->outputs); i++) {
        struct output_stream *output = &streams->outputs[i];
        /* The bound is for a process that could not be killed. */
        uint64_t max = streams->total + MAX_DRAINED;
        while (output->from >= 0 && streams->total < max && take_output(streams, output))
            continue;
    }
    for (size_t i = 0; i < COUNT_OF(streams->outputs); i++)
        escape_filter_finish(&streams->outputs[i].filter, &streams->outputs[i].pending);
}

void streams_flush(struct streams *streams)
{
    for (size_t i = 0; i < COUNT_OF(streams->outputs); i++) {
        struct output_stream *output = &streams->outputs[i];
        if (has_pending(output) && fd_write_all(output->to, output->pending.data + output->written,
                                                output->pending.length - output->written) < 0)
            give_up(streams, output);
    }
}

void streams_free(struct streams *streams)
{
    fd_close(&streams->input.to);
    fd_close(&streams->input.task_end);
    free(streams->input.chunk);
    capture_free(&streams->input.given);
    for (size_t i = 0; i < COUNT_OF(streams->outputs); i++) {
        fd_close(&streams->outputs[i].from);
        buffer_free(&streams->outputs[i].pending);
        capture_free(&streams->outputs[i].capture);
    }
}
