/*
 * What a cell keeps of its commands' output.
 *
 * Under an output limit, a command's first bytes are kept, and the executor has credit for all of
 * them from the start. Without one the output *rolls*: its newest part is kept, and credit is held
 * back while a reader would otherwise lose some, which makes the command wait as on a full pipe.
 *
 * At the tenant's quota, ended commands are forgotten and rolling streams trimmed. If that frees
 * nothing, further output is dropped. A rolling command instead waits for its reader, and may
 * exceed the quota by one window; no other rolling command starts meanwhile.
 */
#include <sys/param.h>

#include "runtime/cell/exec.h"

enum {
    KEPT_WHEN_SHORT_OF_ROOM = 1024 * 1024,
    TRIM_STEP = 256 * 1024
};

static uint64_t first_unread(const struct cell_exec *exec, size_t stream)
{
    uint64_t first = exec->output[stream].end;
    const struct exec_follower *follower;
    TAILQ_FOREACH (follower, &exec->followers, in_exec)
        if (follower->reads[stream])
            first = MIN(first, follower->offsets[stream]);
    return first;
}

/* The offset before which it can be dropped, if its newest `kept` bytes must stay. */
static uint64_t droppable_end(const struct cell_exec *exec, size_t stream, uint64_t kept)
{
    const struct stored_stream *output = &exec->output[stream];
    uint64_t end = MIN(first_unread(exec, stream), output->end - MIN(output->end, kept));
    return MAX(end, output->start);
}

/* Drops some of the longest rolling stream. Returns false if that freed nothing. */
static bool trim_longest(struct cell *cell, uint64_t kept)
{
    struct stream_store *store = &cell->execs->store;
    struct stored_stream *longest = NULL;
    uint64_t most = 0, used = store->used;
    struct cell_exec *exec;
    TAILQ_FOREACH (exec, &cell->execs->list, in_cell) {
        for (size_t i = 0; exec->live && exec->live->is_rolling && i < COUNT_OF(exec->output);
             i++) {
            uint64_t droppable = droppable_end(exec, i, kept) - exec->output[i].start;
            longest = droppable > most ? &exec->output[i] : longest;
            most = MAX(most, droppable);
        }
    }
    if (longest)
        stored_stream_drop(store, longest, longest->start + MIN(most, TRIM_STEP));
    return store->used < used;
}

/* What is least likely to be missed goes first. */
bool execs_make_room(struct cell *cell, uint64_t bytes)
{
    if (bytes > cell->execs->store.quota)
        return false;
    while (!stream_store_has_room(&cell->execs->store, bytes))
        if (!execs_forget_one(cell, FORGET_WITH_OUTPUT | FORGET_DELIVERED) &&
            !trim_longest(cell, KEPT_WHEN_SHORT_OF_ROOM) &&
            !execs_forget_one(cell, FORGET_WITH_OUTPUT) && !trim_longest(cell, 0))
            return false;
    return true;
}

void exec_keep_output(struct cell_exec *exec, const struct reply *reply)
{
    struct live_exec *live = exec->live;
    live->received += reply->length;
    /* A rolling stream passes the quota by its window at most. One that must end has more credit.
     */
    bool may_pass_quota = live->is_rolling && live->cut_short == REASON_NONE && !live->was_killed;
    if (live->is_over_quota || (!execs_make_room(exec->cell, reply->length) && !may_pass_quota)) {
        live->is_over_quota = true;
        return;
    }
    digest_add(&live->digests[reply->stream], reply->bytes, reply->length);
    stored_stream_append(&exec->cell->execs->store, &exec->output[reply->stream], reply->bytes,
                         reply->length);
}

void exec_roll_output(struct cell_exec *exec)
{
    struct stream_store *store = &exec->cell->execs->store;
    struct live_exec *live = exec->live;
    uint64_t lag = 0;
    if (!exec_is_in_sandbox(exec) || !live->is_rolling)
        return;
    for (size_t i = 0; i < COUNT_OF(exec->output); i++) {
        stored_stream_drop(store, &exec->output[i], droppable_end(exec, i, ROLLING_OUTPUT_KEPT));
        lag = MAX(lag, exec->output[i].end - first_unread(exec, i));
    }
    if (live->job.granted > ROLLING_OUTPUT_WINDOW / 2)
        return;
    if (lag == 0 || (lag < ROLLING_OUTPUT_KEPT && stream_store_has_room(store, MAX_DATA_SIZE)))
        job_grant(&live->job, ROLLING_OUTPUT_WINDOW - live->job.granted);
}

/* It stays in memory, so that a full state folder does not cut it. */
void exec_give_output_to_task(const struct cell_exec *exec)
{
    struct streams *streams = &exec->cell->task->streams;
    for (size_t i = 0; i < COUNT_OF(exec->output); i++) {
        const struct stored_stream *stream = &exec->output[i];
        struct buffer *kept = &streams->outputs[i].capture.recent;
        size_t size = stream->end - stream->start;
        ssize_t got = stored_stream_read(&exec->cell->execs->store, stream, stream->start,
                                         buffer_reserve(kept, size), size);
        buffer_set_length(kept, got > 0 ? (size_t)got : 0);
    }
}

static void send_output(struct cell_call *call)
{
    static char piece[MAX_DATA_SIZE];
    struct exec_follower *reader = call->state;
    struct cell_exec *exec = reader->exec;
    const struct stored_stream *stream = &exec->output[reader->reads[1]];
    uint64_t *offset = &reader->offsets[reader->reads[1]];
    if (call_backlog(call) > 0 || call->is_complete)
        return;
    ssize_t got =
        stored_stream_read(&call->cell->execs->store, stream, *offset, piece, sizeof piece);
    if (got < 0) {
        exec_refuse_unreadable(call);
        return;
    }
    call_write(call, piece, (size_t)got);
    *offset += (uint64_t)got;
    exec_roll_output(exec);
    if (!exec->live && *offset >= stream->end)
        (exec->was_cut ? call_cut_stream : call_end_stream)(call);
}

static int choose_offset(const struct cell_call *call, const struct stored_stream *stream,
                         uint64_t *out, struct error *err)
{
    const json_t *offset = json_object_get(call->args, "offset");
    if (offset && (!json_is_integer(offset) || json_integer_value(offset) < 0))
        return error_coded(err, ERROR_INVALID_REQUEST, "offset: must be a number of bytes");
    *out = offset ? (uint64_t)json_integer_value(offset) : stream->start;
    if (*out >= stream->start)
        return 0;
    return error_coded(err, ERROR_NOT_KEPT,
                       "only the newest output is kept, from offset %ju; without an offset, the "
                       "stream starts there",
                       (uintmax_t)stream->start);
}

int execs_check_readers(const struct cell *cell, struct error *err)
{
    size_t count = call_count(cell, call_kind_find("exec_output")) +
                   call_count(cell, call_kind_find("exec_events"));
    if (count <= MAX_OUTPUT_READERS)
        return 0;
    return error_coded(err, ERROR_FULL, "the cell has its cap of %d output streams open",
                       MAX_OUTPUT_READERS);
}

static int begin_output(struct cell_call *call, struct error *err)
{
    struct exec_follower *reader = call->state;
    struct cell_exec *exec = exec_of_call(call, err);
    bool is_stderr = json_is_true(json_object_get(call->args, "stderr"));
    uint64_t *offset = &reader->offsets[is_stderr];
    if (!exec || execs_check_readers(call->cell, err) < 0 ||
        choose_offset(call, &exec->output[is_stderr], offset, err) < 0)
        return -1;
    reader->reads[is_stderr] = true;
    exec_follow(exec, reader, call, send_output);
    call_begin_stream(call, json_pack("{s:I}", "offset", (json_int_t)*offset), send_output);
    return 0;
}

const struct call_kind exec_output_call = {"exec_output", sizeof(struct exec_follower),
                                           begin_output, exec_release_follower,
                                           .on_cell_end = send_output};
