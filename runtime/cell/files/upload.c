/*
 * A file or an archive on its way into the cell. The supervisor hashes the caller's bytes as they
 * pass. A file's go straight to the executor, and an archive's through the converter.
 *
 * The record holds the digest, so the bytes enter the sandbox before it, and take their name after
 * it. A cut or refused upload has only a `_failed` record, or none if the supervisor was killed.
 * Before Linux 5.19 a write makes its folders before its record.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "runtime/cell/files/change.h"
#include "runtime/cell/files/converter.h"

enum {
    PIECES_PER_TURN = 4,
    /* Credit alone is no bound: a subverted executor could grant it and never read. */
    MAX_QUEUED_BYTES = 2 * 1024 * 1024,
    QUEUE_RETRY_MS = 5,
    BULK_PIPE_SIZE = 1024 * 1024,
    LANDLOCK_ABI_WITHOUT_MOVES = 1
};

struct file_upload {
    struct file_change *change;
    struct digest digest;
    uint64_t size;
    bool body_has_ended, content_has_ended; /* the caller's, and what the executor gets */
    struct loop_watch content_watch;
    struct loop_timer retry;

    struct converter converter;
    struct loop_watch feed_watch; /* of the body, or while there is `unfed`, of the converter */
    struct buffer unfed;
};

/* Returns as read(2) does. */
static ssize_t read_body(struct cell_call *call, char *piece, size_t room)
{
    struct file_upload *upload = call->state;
    ssize_t got;
    if (call->upload >= 0) {
        got = read(call->upload, piece, room);
    } else {
        got = (ssize_t)MIN(room, call->body_length - upload->size);
        memcpy(piece, call->body + upload->size, (size_t)got);
    }
    if (got > 0) {
        digest_add(&upload->digest, piece, (size_t)got);
        upload->size += (uint64_t)got;
    }
    upload->body_has_ended = got == 0;
    return got;
}

static void abort_for_errno(struct cell_call *call)
{
    struct error err;
    error_errno(&err, "cannot read the upload");
    change_abort(((struct file_upload *)call->state)->change, &err);
}

static void record_if_whole(struct cell_call *call)
{
    struct file_upload *upload = call->state;
    if (upload->change && upload->change->stage == CHANGE_RECEIVING && upload->body_has_ended &&
        upload->content_has_ended && (call->upload < 0 || call->is_upload_whole))
        change_record(upload->change);
}

static void end_content(struct cell_call *call)
{
    struct file_upload *upload = call->state;
    struct error err;
    upload->content_has_ended = true;
    if (upload->converter.pid &&
        converter_conclude(&upload->converter, upload->change->fields, &err) < 0)
        change_abort(upload->change, &err);
    else
        record_if_whole(call);
}

/* With the usual 64 KiB, the supervisor and the executor would take turns for every frame. */
static void widen_link(const struct file_upload *upload, const struct executor_link *link)
{
    if (upload->size > BULK_PIPE_SIZE && upload->size <= BULK_PIPE_SIZE + MAX_DATA_SIZE)
        fcntl(link->to, F_SETPIPE_SZ, BULK_PIPE_SIZE);
}

static void send_content(void *owner);

/* Returns false if it has arranged to be woken instead. */
static bool may_send(struct cell_call *call)
{
    struct file_upload *upload = call->state;
    const struct executor_link *link = &call->cell->executor;
    struct cell_job *job = &upload->change->job;
    if (job->credit > 0 && link->outbox.length - link->sent <= MAX_QUEUED_BYTES)
        return true;
    loop_unwatch(&upload->content_watch);
    if (job->credit > 0)
        loop_set_timer(&call->cell->loop, &upload->retry, clock_now_ms() + QUEUE_RETRY_MS,
                       send_content, call);
    else
        job_expect_reply(job);
    return false;
}

static void send_content(void *owner)
{
    static char piece[MAX_DATA_SIZE];
    struct cell_call *call = owner;
    struct file_upload *upload = call->state;
    struct cell_job *job = &upload->change->job;
    int source = upload->converter.pid ? upload->converter.output : call->upload;
    if (upload->content_has_ended)
        return;
    for (int i = 0; source < 0 || i < PIECES_PER_TURN; i++) {
        if (!may_send(call))
            return;
        size_t room = MIN(sizeof piece, job->credit);
        ssize_t got =
            upload->converter.pid ? read(source, piece, room) : read_body(call, piece, room);
        if (got < 0 && errno == EAGAIN)
            break;
        if (got <= 0) {
            loop_unwatch(&upload->content_watch);
            (got < 0 ? abort_for_errno : end_content)(call);
            return;
        }
        upload->change->has_sent_content = true;
        widen_link(upload, &call->cell->executor);
        job_send_data(job, piece, (size_t)got);
    }
    loop_watch(&call->cell->loop, &upload->content_watch, source, EPOLLIN, send_content, call);
}

static void on_credit(struct cell_call *call)
{
    send_content(call);
}

/* If the converter has gone, the end of its output brings the reason. */
static void feed_converter(void *owner)
{
    struct cell_call *call = owner;
    struct file_upload *upload = call->state;
    struct buffer *unfed = &upload->unfed;
    int *input = &upload->converter.input;
    loop_unwatch(&upload->feed_watch);
    if (unfed->length == 0) {
        ssize_t got = read_body(call, buffer_reserve(unfed, MAX_DATA_SIZE), MAX_DATA_SIZE);
        if (got < 0 && errno != EAGAIN) {
            abort_for_errno(call);
            return;
        }
        if (got == 0) {
            fd_close(input);
            record_if_whole(call);
            return;
        }
        buffer_set_length(unfed, got > 0 ? (size_t)got : 0);
    }
    ssize_t written = write(*input, unfed->data, unfed->length);
    if (written < 0 && errno != EAGAIN)
        return;
    frames_consume(unfed, written > 0 ? (size_t)written : 0);
    bool is_full = unfed->length > 0;
    loop_watch(&call->cell->loop, &upload->feed_watch, is_full ? *input : call->upload,
               is_full ? EPOLLOUT : EPOLLIN, feed_converter, call);
}

static void stop_receiving(struct cell_call *call)
{
    struct file_upload *upload = call->state;
    char sha256[SHA256_HEX_SIZE];
    loop_unwatch(&upload->content_watch);
    loop_unwatch(&upload->feed_watch);
    loop_stop_timer(&upload->retry);
    converter_stop(&upload->converter);
    buffer_free(&upload->unfed);
    call_drop_body(call);
    digest_end(&upload->digest, sha256);
    json_object_update_new(
        upload->change->fields,
        json_pack("{s:I, s:s}", "size", (json_int_t)upload->size, "sha256", sha256));
}

static struct file_change *begin_upload(struct cell_call *call, const char *type,
                                        struct executor_job first)
{
    struct file_change *change = change_new(call, type, first);
    digest_begin(&((struct file_upload *)call->state)->digest);
    change->on_credit = on_credit;
    change->stop_receiving = stop_receiving;
    change_start_job(change);
    return change;
}

static bool can_move_between_dirs(const struct cell *cell)
{
    return cell->task->plan->target.landlock_abi != LANDLOCK_ABI_WITHOUT_MOVES;
}

static int take_mode(const struct cell_call *call, struct executor_job *first, struct error *err)
{
    const char *text = json_get_string(call->args, "mode");
    if (!json_object_get(call->args, "mode"))
        return 0;
    if (!text || !*text || text[strspn(text, "01234567")] || strtoul(text, NULL, 8) > ACCESSPERMS)
        return error_coded(err, ERROR_INVALID_REQUEST, "mode: must be octal, from 000 to 777");
    first->mode = (mode_t)strtoul(text, NULL, 8);
    first->flags |= FILE_HAS_MODE;
    return 0;
}

/* MCP's edit_file gives these, for the content that it read. */
static void take_condition(const struct cell_call *call, struct executor_job *first)
{
    const char *checksum = json_get_string(call->args, "old_checksum");
    if (!checksum)
        return;
    first->flags |= FILE_IS_CONDITIONAL;
    first->old_checksum = strtoull(checksum, NULL, 16);
    first->old_size = MIN((uint64_t)json_get_integer(call->args, "old_size"), MAX_CELL_FILE_SIZE);
}

static bool ends_with_slash(const json_t *path)
{
    AUTO_BUFFER struct buffer given = {0};
    return json_bytes_decode(path, &given) && given.data[given.length - 1] == '/';
}

static int begin_write(struct cell_call *call, struct error *err)
{
    struct executor_job first = {JOB_WRITE};
    if (file_take_path(call, "path", &first.path, err) < 0)
        return -1;
    if (!*first.path || ends_with_slash(json_object_get(call->args, "path")))
        return error_coded(err, ERROR_INVALID_REQUEST, "the path must name a file");
    const struct input_file inline_file = {first.path, .length = call->body_length};
    if (take_mode(call, &first, err) < 0 || cell_check_file(&inline_file, err) < 0 ||
        file_check_transfers(call->cell, err) < 0 || change_check_room(call->cell, err) < 0)
        return -1;
    take_condition(call, &first);
    first.flags |= file_link_flag(call->cell);
    first.flags |= can_move_between_dirs(call->cell) ? 0 : FILE_MAKES_DIRS_FIRST;
    struct file_change *change = begin_upload(call, "write", first);
    if (first.flags & FILE_HAS_MODE)
        json_object_set_new(change->fields, "mode", json_sprintf("%03o", first.mode));
    return 0;
}

static int begin_unpack(struct cell_call *call, struct error *err)
{
    static const char *const syscalls[] = {"linkat", "symlinkat", "utimensat", NULL};
    struct file_upload *upload = call->state;
    struct executor_job first = {JOB_UNPACK};
    if (call->upload < 0)
        return error_coded(err, ERROR_INVALID_REQUEST, "an archive must be streamed");
    if (!can_move_between_dirs(call->cell))
        return error_coded(err, ERROR_CANNOT_ENFORCE,
                           "unpacking needs Linux 5.19; write the archive as a file, and run tar");
    if (file_take_path(call, "path", &first.path, err) < 0 ||
        file_require_syscalls(call->cell, syscalls, err) < 0 ||
        file_check_transfers(call->cell, err) < 0 || change_check_room(call->cell, err) < 0 ||
        converter_start(&upload->converter, err) < 0)
        return -1;
    begin_upload(call, "unpack", first);
    loop_watch(&call->cell->loop, &upload->feed_watch, call->upload, EPOLLIN, feed_converter, call);
    return 0;
}

const struct call_kind write_call = {"write", sizeof(struct file_upload), begin_write,
                                     change_release, record_if_whole};
const struct call_kind unpack_call = {"unpack", sizeof(struct file_upload), begin_unpack,
                                      change_release, record_if_whole};
