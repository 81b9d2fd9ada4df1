/* Reading, writing and listing a cell's files. The executor does it, with the task's own rights. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cell/session.h"

int cell_file_error(const char *verb, const char *path, int errnum, struct error *err)
{
    const char *cause = errnum == EXDEV    ? "a link leads out of the workspace"
                        : errnum == ENODEV ? "it is a pipe, socket or device"
                        : errnum == EISDIR ? "it is a folder"
                                           : strerror(errnum);
    if (errnum == EFBIG)
        return error_coded(err, ERROR_TOO_LARGE, "cannot %s '%.400s': it is over the cap of %d MiB",
                           verb, path, MAX_CELL_FILE_SIZE >> 20);
    return error_coded(err, errnum == ENOENT ? ERROR_NOT_FOUND : ERROR_FILE_ERROR,
                       "cannot %s '%.400s': %s", verb, *path ? path : ".", cause);
}

int cell_check_file(const struct input_file *file, struct error *err)
{
    if (strlen(file->path) >= PATH_MAX)
        return cell_file_error("write", file->path, ENAMETOOLONG, err);
    return file->length > MAX_CELL_FILE_SIZE ? cell_file_error("write", file->path, EFBIG, err) : 0;
}

json_t *cell_describe_file(const struct input_file *file)
{
    return json_pack("{s:o, s:I, s:s}", "path", json_text(file->path), "size",
                     (json_int_t)file->length, "sha256", file->sha256);
}

struct file_call {
    struct input_file file;
    struct record_wait record;
    struct cell_job job;
};

static int take_path(struct cell_call *call, struct buffer *given, struct error *err)
{
    struct file_call *state = call->state;
    const json_t *path = json_object_get(call->args, "path");
    if (path && !json_bytes_decode(path, given))
        error_set(err, "a path must be a string");
    else if (given->length >= PATH_MAX)
        error_set(err, "a path is at most %d bytes", PATH_MAX - 1);
    else if (strlen(buffer_text(given)) != given->length)
        error_set(err, "a path must not hold a NUL character");
    else if (request_workspace_path(&call->arena, call->cell->task->plan->project,
                                    buffer_text(given), &state->file.path, err) == 0)
        return 0;
    return error_classify(err, ERROR_INVALID_REQUEST);
}

static int begin_with_path(struct cell_call *call, enum job_kind kind, job_listener *hear,
                           struct error *err)
{
    struct file_call *state = call->state;
    AUTO_BUFFER struct buffer given = {0};
    if (take_path(call, &given, err) < 0)
        return -1;
    job_open(call->cell, &state->job, (struct executor_job){kind, .path = state->file.path}, hear,
             call);
    return 0;
}

static bool is_file_failure(const struct reply *reply)
{
    return reply->kind == REPLY_FAILED && reply->step == STEP_FILE;
}

static int hear_failure(struct cell_call *call, const char *verb, const struct reply *reply)
{
    const struct file_call *state = call->state;
    struct error err;
    if (!is_file_failure(reply))
        return -1;
    cell_file_error(verb, state->file.path, reply->errnum, &err);
    call_refuse(call, &err);
    return 0;
}

/* Takes the reference. */
static int answer_with(struct cell_call *call, json_t *answer)
{
    call_answer_json(call, answer);
    return 0;
}

static int hear_read(void *owner, const struct reply *reply)
{
    if (reply->kind != REPLY_CONTENT)
        return hear_failure(owner, "read", reply);
    call_answer(owner, reply->bytes, reply->length);
    return 0;
}

static int begin_read(struct cell_call *call, struct error *err)
{
    return begin_with_path(call, JOB_READ, hear_read, err);
}

static void record_failed_write(struct cell_call *call, const char *why)
{
    const struct file_call *state = call->state;
    record_later(
        call->cell, "write_failed",
        json_pack("{s:o, s:o}", "path", json_text(state->file.path), "message", json_message(why)),
        NULL);
}

static int hear_write(void *owner, const struct reply *reply)
{
    struct cell_call *call = owner;
    const struct file_call *state = call->state;
    struct error err;
    if (reply->kind == REPLY_DONE)
        return answer_with(call, cell_describe_file(&state->file));
    if (!is_file_failure(reply))
        return -1;
    cell_file_error("write", state->file.path, reply->errnum, &err);
    record_failed_write(call, err.message);
    call_refuse(call, &err);
    return 0;
}

static void on_write_recorded(void *owner, const struct error *failure, bool stands)
{
    struct cell_call *call = owner;
    struct file_call *state = call->state;
    if (!failure) {
        job_open(call->cell, &state->job,
                 (struct executor_job){JOB_WRITE, .files = {&state->file, 1}}, hear_write, call);
        call_drop_body(call);
        return;
    }
    if (stands)
        record_failed_write(call, failure->message);
    call_refuse(call, failure);
}

static int begin_write(struct cell_call *call, struct error *err)
{
    struct file_call *state = call->state;
    struct input_file *file = &state->file;
    AUTO_BUFFER struct buffer given = {0};
    if (take_path(call, &given, err) < 0)
        return -1;
    if (!*file->path || given.data[given.length - 1] == '/')
        return error_coded(err, ERROR_INVALID_REQUEST, "the path must name a file");
    file->content = call->body;
    file->length = call->body_length;
    if (cell_check_file(file, err) < 0)
        return -1;
    sha256_hex(file->content, file->length, file->sha256);
    record_first(call->cell, &state->record, "write", cell_describe_file(file), call->caller,
                 on_write_recorded, call);
    return 0;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const struct dir_entry *)left)->name, ((const struct dir_entry *)right)->name);
}

static int hear_list(void *owner, const struct reply *reply)
{
    static const char *const types[] = {[ENTRY_FILE] = "file",
                                        [ENTRY_DIR] = "folder",
                                        [ENTRY_LINK] = "link",
                                        [ENTRY_OTHER] = "other"};
    if (reply->kind != REPLY_LISTING)
        return hear_failure(owner, "list", reply);
    if (reply->entries.count > 0)
        qsort(reply->entries.items, reply->entries.count, sizeof *reply->entries.items,
              compare_names);
    json_t *files = json_array();
    LIST_EACH (entry, reply->entries)
        json_array_append_new(files,
                              json_pack("{s:o, s:s, s:I}", "name", json_text(entry->name), "type",
                                        types[entry->type], "size", (json_int_t)entry->size));
    return answer_with(owner,
                       json_pack("{s:o, s:b}", "files", files, "truncated", reply->is_truncated));
}

static int begin_list(struct cell_call *call, struct error *err)
{
    return begin_with_path(call, JOB_LIST, hear_list, err);
}

static void release(struct cell_call *call)
{
    struct file_call *state = call->state;
    if (record_abandon(&state->record))
        record_failed_write(call, call->cell->has_stopped ? "the cell ended first"
                                                          : "its client hung up first");
    job_close(&state->job);
}

const struct call_kind read_call = {"read", sizeof(struct file_call), begin_read, release};
const struct call_kind write_call = {"write", sizeof(struct file_call), begin_write, release};
const struct call_kind list_call = {"list", sizeof(struct file_call), begin_list, release};
