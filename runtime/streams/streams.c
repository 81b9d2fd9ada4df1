#include "runtime/streams/streams.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/fs/room.h"
#include "runtime/streams/timed_io.h"

enum {
    CHUNK = 128 * 1024,
    LARGE_PIPE = 1024 * 1024,
    MAX_DRAINED = 2 * LARGE_PIPE,
    KEYS_WAIT_MS = 50,
    ROOM_FOR_THE_LOG = 16 * 1024 * 1024
};

void streams_init(struct streams *streams, const char *spill_dir)
{
    *streams = (struct streams){.terminal = TERMINAL_NONE};
    input_init(&streams->input, spill_dir);
    for (size_t i = 0; i < COUNT_OF(streams->outputs); i++)
        streams->outputs[i] = (struct output_stream){
            .from = -1, .to = -1, .capture = CAPTURE_IN(spill_dir), .queue = i};
}

/* Only our end is non-blocking. */
static int open_pipe(int *ours, int *theirs)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    *ours = ends[0];
    *theirs = ends[1];
    return fd_set_nonblocking(*ours);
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
        if (streams->terminal.use == TERMINAL_RAW && (i == 0 || is_merged))
            continue;
        if (is_merged ? (stdio[2] = fcntl(stdio[1], F_DUPFD_CLOEXEC, 0)) < 0
                      : open_pipe(&output->from, &stdio[1 + i]) < 0)
            return -1;
    }
    return 0;
}

static void filter_terminals(struct streams *streams, const struct policy *policy)
{
    unsigned devices[OUTPUT_COUNT] = {0};
    struct output_stream *outputs = streams->outputs;
    if (streams->terminal.use == TERMINAL_SHARED)
        outputs[OUTPUT_SHARED_TERMINAL].to = STDIN_FILENO;
    for (size_t i = 0; i < OUTPUT_COUNT; i++) {
        outputs[i].is_to_terminal = outputs[i].to >= 0 && isatty(outputs[i].to);
        outputs[i].filter.allows_clipboard = policy->allows_clipboard.set;
        /* /dev/tty is another file than the terminal that it stands for. */
        if (outputs[i].is_to_terminal)
            ioctl(outputs[i].to, TIOCGDEV, &devices[i]);
        for (size_t earlier = 0; outputs[i].is_to_terminal && earlier < i; earlier++)
            if (outputs[earlier].is_to_terminal && devices[earlier] == devices[i])
                outputs[i].queue = outputs[earlier].queue;
    }
}

int streams_open(struct streams *streams, const struct request *request, const struct plan *plan,
                 struct sandbox_spec *spec, struct error *err)
{
    const struct limit *limit = &plan->limits[LIMIT_OUTPUT];
    streams->limit = limit->set ? limit->value : UINT64_MAX;
    if (!request->captures && !request->stdin_bytes && !streams->copies)
        terminal_detect(&streams->terminal, &spec->terminal_modes);
    /* A guest's relay sizes its pipes itself, and keeps room for the task's last output. */
    streams->outputs[0].has_grown = streams->outputs[1].has_grown = plan->target.guest != NULL;
    streams->input.is_guests = plan->target.guest != NULL;
    streams->input.is_recorded = streams->copies;
    streams->input.stays_open = request->stdin_stays_open;
    spec->terminal_size = streams->terminal.size;
    spec->stdio[0] = spec->stdio[1] = spec->stdio[2] = -1;
    if (timed_io_prepare() < 0 ||
        (streams->terminal.use == TERMINAL_UNUSED &&
         input_open(&streams->input, request->stdin_bytes, request->stdin_length, &spec->stdio[0]) <
             0) ||
        open_outputs(streams, request->captures, spec->stdio) < 0)
        return error_errno(err, "cannot make the task's streams");
    filter_terminals(streams, plan->policy);
    return 0;
}

void streams_give_input(struct streams *streams, const char *bytes, size_t length)
{
    input_give(&streams->input, bytes, length);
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
    bool is_shared = streams->terminal.use == TERMINAL_SHARED;
    streams->outputs[is_shared ? OUTPUT_SHARED_TERMINAL : 0].from = master;
    if (fd_set_nonblocking(master) < 0 || input_open_terminal(&streams->input, master) < 0 ||
        terminal_attach(&streams->terminal, master) < 0)
        return error_errno(err, "cannot use the task's terminal");
    return 0;
}

static bool has_pending(const struct output_stream *output)
{
    return output->written < output->pending.length;
}

uint64_t streams_want(const struct streams *streams, struct pollfd entries[STREAM_POLL_COUNT])
{
    bool keys_wait = streams->keys_wait_until > 0 && clock_now_ms() < streams->keys_wait_until;
    entries[0] = keys_wait ? (struct pollfd){-1} : input_wants(&streams->input);
    for (size_t i = 0; i < COUNT_OF(streams->outputs); i++) {
        const struct output_stream *output = &streams->outputs[i];
        const struct output_stream *queue = &streams->outputs[output->queue];
        bool waits_for_room = has_pending(queue) || output->is_blocked;
        entries[1 + i] = waits_for_room ? (struct pollfd){queue->to, POLLOUT}
                                        : (struct pollfd){output->from, POLLIN};
    }
    return keys_wait ? streams->keys_wait_until : streams->input.wake_at;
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

static void move_input(struct streams *streams)
{
    struct input_stream *input = &streams->input;
    struct terminal *terminal = &streams->terminal;
    if (input->is_typed && input_is_idle(input) && !terminal_may_read(terminal)) {
        streams->keys_wait_until = clock_now_ms() + KEYS_WAIT_MS;
        return;
    }
    size_t offered = input_move(input);
    if (offered > 0) {
        keep_copy(streams, &input->given, input->pending - offered, offered);
        terminal_note_keys(terminal, input->pending - offered, offered);
    }
    if (input->loss_errno != 0)
        streams->loss_errno = input->loss_errno;
    else if (input->from < 0 && terminal->use == TERMINAL_SHARED &&
             terminal_pass_end_of_input(terminal))
        input_open_terminal(input, terminal->master);
}

/* Closing our end gives the task the SIGPIPE that it would have had without us. */
static void give_up(struct streams *streams, struct output_stream *output)
{
    bool terminal_hung_up = errno == EIO && streams->terminal.use != TERMINAL_UNUSED;
    if (errno != EPIPE && errno != ECONNRESET && !terminal_hung_up)
        streams->loss_errno = errno;
    fd_close(&output->from);
    output->has_ended = false;
    if (terminal_hung_up)
        terminal_close(&streams->terminal);
    output->written = output->pending.length;
}

static uint64_t room_under_limit(const struct streams *streams)
{
    return streams->total < streams->limit ? streams->limit - streams->total : 0;
}

bool streams_have_room(const struct streams *streams, uint64_t bytes)
{
    AUTO_FD int dir = open(streams->outputs[0].capture.spill_dir, O_PATH | O_CLOEXEC);
    return fd_check_room(dir, bytes + ROOM_FOR_THE_LOG) == 0;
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
    return &streams->outputs[output->queue];
}

static void reuse_if_written(struct output_stream *queue)
{
    if (has_pending(queue))
        return;
    buffer_set_length(&queue->pending, 0);
    queue->written = 0;
}

/* Where to put up to CHUNK bytes for accept_output. Most need not be copied again from there. */
static char *reserve_output(struct streams *streams, struct output_stream *output,
                            struct buffer *unfiltered)
{
    reuse_if_written(queue_of(streams, output));
    return buffer_reserve(output->is_to_terminal ? unfiltered : &output->pending, CHUNK);
}

static void accept_output(struct streams *streams, struct output_stream *output, const char *bytes,
                          size_t length)
{
    struct output_stream *queue = queue_of(streams, output);
    size_t kept = MIN(length, room_under_limit(streams));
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
    streams->total += length;
    streams->truncated |= kept < length;
}

static void note_end(struct output_stream *output)
{
    fd_close(&output->from);
    output->has_ended = true;
}

/* Returns false if there was nothing to read. */
static bool take_output(struct streams *streams, struct output_stream *output)
{
    AUTO_BUFFER struct buffer unfiltered = {0};
    char *bytes = reserve_output(streams, output, &unfiltered);
    ssize_t got = read(output->from, bytes, CHUNK);
    if (got <= 0) {
        if (got == 0 || !is_passing())
            note_end(output);
        return false;
    }
    /* In packet mode, a first byte tells data from a change of settings. */
    if (output == &streams->outputs[OUTPUT_SHARED_TERMINAL]) {
        if (*bytes++ != TIOCPKT_DATA && streams->terminal.master >= 0)
            terminal_update(&streams->terminal);
        got--;
    }
    accept_output(streams, output, bytes, (size_t)got);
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
        note_end(output);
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
    if (entries[0].revents || input_is_due(&streams->input))
        move_input(streams);
    /* The terminal first, so that echo is off by the time that a prompt on stderr shows. */
    if (entries[1 + OUTPUT_SHARED_TERMINAL].revents)
        move_output(streams, &streams->outputs[OUTPUT_SHARED_TERMINAL]);
    for (size_t i = 0; i < OUTPUT_SHARED_TERMINAL; i++)
        if (entries[1 + i].revents)
            move_output(streams, &streams->outputs[i]);
}

/* Whether the caller has stopped taking it, and more is waiting behind. */
static bool is_stalled(const struct streams *streams, const struct output_stream *output)
{
    int waiting = 0;
    return (output->is_blocked || has_pending(&streams->outputs[output->queue])) &&
           output->from >= 0 && ioctl(output->from, FIONREAD, &waiting) == 0 && waiting > 0;
}

static void take_last_output(struct streams *streams, struct output_stream *output,
                             struct last_output last)
{
    for (size_t at = 0, length; at < last.length; at += length) {
        AUTO_BUFFER struct buffer unfiltered = {0};
        length = MIN(last.length - at, CHUNK);
        char *bytes = memcpy(reserve_output(streams, output, &unfiltered), last.bytes + at, length);
        accept_output(streams, output, bytes, length);
    }
}

void streams_drain(struct streams *streams, const struct sandbox_report *report)
{
    terminal_close(&streams->terminal);
    input_finish(&streams->input, report);
    for (size_t i = 0; i < COUNT_OF(streams->outputs); i++) {
        struct output_stream *output = &streams->outputs[i];
        /* A guest holds output back only while there is no room for it here. */
        streams->is_incomplete |= report->lost_held_output && (is_stalled(streams, output) ||
                                                               report->last_output[i].length > 0);
        /* The bound is for a process that could not be killed. */
        uint64_t max = streams->total + MAX_DRAINED;
        while (output->from >= 0 && streams->total < max && take_output(streams, output))
            continue;
        if (output->from >= 0 || output->has_ended)
            take_last_output(streams, output, report->last_output[i]);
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
    terminal_close(&streams->terminal);
    input_free(&streams->input);
    for (size_t i = 0; i < COUNT_OF(streams->outputs); i++) {
        fd_close(&streams->outputs[i].from);
        buffer_free(&streams->outputs[i].pending);
        capture_free(&streams->outputs[i].capture);
    }
}
