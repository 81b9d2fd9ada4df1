/* What a cell keeps of its commands' output. */
#include "runtime/cell/exec.h"

bool execs_make_room(struct cell *cell, uint64_t bytes)
{
    while (!stream_store_has_room(&cell->execs->store, bytes))
        if (!execs_forget_one(cell, true))
            return false;
    return true;
}

void exec_keep_output(struct cell_exec *exec, const struct reply *reply)
{
    struct live_exec *live = exec->live;
    live->received += reply->length;
    live->is_over_quota = live->is_over_quota || !execs_make_room(exec->cell, reply->length);
    if (live->is_over_quota)
        return;
    digest_add(&live->digests[reply->stream], reply->bytes, reply->length);
    stored_stream_append(&exec->cell->execs->store, &exec->output[reply->stream], reply->bytes,
                         reply->length);
}

/* It stays in memory, so that a full state folder does not cut it. */
void exec_give_output_to_task(const struct cell_exec *exec)
{
    for (size_t i = 0; i < COUNT_OF(exec->output); i++) {
        const struct stored_stream *stream = &exec->output[i];
        struct buffer *kept = &exec->cell->task->streams.outputs[i].capture.recent;
        size_t size = stream->end - stream->start;
        ssize_t got = stored_stream_read(&exec->cell->execs->store, stream, stream->start,
                                         buffer_reserve(kept, size), size);
        buffer_set_length(kept, got > 0 ? (size_t)got : 0);
    }
}
