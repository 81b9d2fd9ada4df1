/* A file, or a folder as a tar. The executor gets credit only while the caller keeps up. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "runtime/cell/files/files.h"
#include "runtime/cell/files/packer.h"

enum {
    DOWNLOAD_WINDOW = 256 * 1024,
    /* A tar is held back up to this size, so that a small one can still fail with a reason. */
    HELD_TAR_SIZE = 256 * 1024,
    LONGEST_CLOCK_TICK_MS = 11
};

struct file_download {
    const char *path;
    struct cell_job job;
    struct loop_timer settled;
    bool is_streaming;
    uint64_t left; /* of a file */
    struct packer packer;
};

static void ask_for_more(struct cell_call *call)
{
    struct file_download *download = call->state;
    struct cell_job *job = &download->job;
    if (!job->cell || job->is_finished || download->settled.loop)
        return;
    if (call_backlog(call) == 0 && job->granted <= DOWNLOAD_WINDOW / 2)
        job_grant(job, DOWNLOAD_WINDOW - job->granted);
    if (job->granted >= MAX_DATA_SIZE)
        job_expect_reply(job);
}

static void on_settled(void *call)
{
    ask_for_more(call);
}

/*
 * File times move in ticks, so a second write in the tick of the first would not show. Reading a
 * file that was just written therefore starts in the next tick.
 */
static void wait_if_fresh(struct cell_call *call, const struct dir_entry *entry)
{
    struct file_download *download = call->state;
    if (llabs(time(NULL) - entry->modified.tv_sec) <= 1)
        loop_set_timer(&call->cell->loop, &download->settled,
                       clock_now_ms() + LONGEST_CLOCK_TICK_MS, on_settled, call);
}

static int begin_content(struct cell_call *call, const struct reply *reply)
{
    struct file_download *download = call->state;
    struct dir_entry entry;
    struct error err;
    uint64_t cap = (uint64_t)json_get_integer(call->args, "max_bytes");
    if (!member_decode(&call->arena, reply->bytes, reply->length, &entry) || entry.size == 0)
        return -1;
    if (cap > 0 && entry.size > cap) {
        error_coded(&err, ERROR_TOO_LARGE,
                    "cannot read '%.400s': it is over the cap of %" PRIu64 " MiB", download->path,
                    cap >> 20);
        call_refuse(call, &err);
        return 0;
    }
    download->left = entry.size;
    download->is_streaming = true;
    wait_if_fresh(call, &entry);
    call_begin_stream(call, json_pack("{s:I}", "length", (json_int_t)entry.size), ask_for_more);
    return 0;
}

static int hear_read(void *owner, const struct reply *reply)
{
    struct cell_call *call = owner;
    struct file_download *download = call->state;
    bool is_data = reply->kind == REPLY_DATA;
    if (!download->is_streaming && is_data && reply->stream == MEMBER_HEADER)
        return begin_content(call, reply);
    if (!download->is_streaming && reply->kind == REPLY_CONTENT) {
        call_answer(call, reply->bytes, reply->length);
    } else if (download->is_streaming && reply->kind == REPLY_CREDIT) {
        ask_for_more(call);
    } else if (download->is_streaming && reply->kind == REPLY_DONE && download->left == 0) {
        call_end_stream(call);
    } else if (download->is_streaming && is_data && reply->stream == MEMBER_CONTENT &&
               reply->length <= download->left) {
        download->left -= reply->length;
        call_write(call, reply->bytes, reply->length);
        ask_for_more(call);
    } else {
        return file_refuse_failure(call, "read", download->path, reply);
    }
    return 0;
}

static int hear_pack(void *owner, const struct reply *reply)
{
    struct cell_call *call = owner;
    struct file_download *download = call->state;
    struct buffer *tar = &download->packer.tar;
    if (reply->kind != REPLY_CREDIT && !packer_take(&download->packer, reply))
        return file_refuse_failure(call, "pack", download->path, reply);
    bool is_done = reply->kind == REPLY_DONE;
    if (!download->is_streaming && (is_done || tar->length > HELD_TAR_SIZE)) {
        download->is_streaming = true;
        if (!call_begin_stream(call, NULL, ask_for_more))
            return 0;
    }
    if (download->is_streaming) {
        call_write(call, tar->data, tar->length);
        buffer_set_length(tar, 0);
    }
    if (is_done)
        call_end_stream(call);
    else
        ask_for_more(call);
    return 0;
}

static int begin_download(struct cell_call *call, struct executor_job first, job_listener *hear,
                          struct error *err)
{
    struct file_download *download = call->state;
    if (file_take_path(call, "path", &download->path, err) < 0 ||
        file_check_transfers(call->cell, err) < 0)
        return -1;
    first.path = download->path;
    first.flags = file_allows_syscall(call->cell, "pread64") ? FILE_MAY_REREAD : 0;
    job_open(call->cell, &download->job, first, hear, call);
    return 0;
}

static int begin_read(struct cell_call *call, struct error *err)
{
    const struct executor_job first = {JOB_READ, .credit = MAX_HEADER_SIZE};
    return begin_download(call, first, hear_read, err);
}

static int begin_pack(struct cell_call *call, struct error *err)
{
    /* The C library's qsort asks for the size of the memory. */
    static const char *const syscalls[] = {"sysinfo", NULL};
    const struct executor_job first = {JOB_PACK, .credit = DOWNLOAD_WINDOW};
    return file_require_syscalls(call->cell, syscalls, err) < 0
               ? -1
               : begin_download(call, first, hear_pack, err);
}

static void release(struct cell_call *call)
{
    struct file_download *download = call->state;
    loop_stop_timer(&download->settled);
    job_close(&download->job);
    packer_free(&download->packer);
}

const struct call_kind read_call = {"read", sizeof(struct file_download), begin_read, release};
const struct call_kind pack_call = {"pack", sizeof(struct file_download), begin_pack, release};
