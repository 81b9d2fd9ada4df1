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

static int take_path(struct cell *cell, const char *bytes, size_t length, struct error *err)
{
    cell->file = (struct input_file){0};
    if (length >= PATH_MAX)
        error_set(err, "a path is at most %d bytes", PATH_MAX - 1);
    else if (strlen(bytes) != length)
        error_set(err, "a path must not hold a NUL character");
    else if (request_workspace_path(&cell->scratch, cell->task->plan->project, bytes,
                                    &cell->file.path, err) == 0)
        return 0;
    return error_classify(err, ERROR_INVALID_REQUEST);
}

static int begin_with_path(struct cell *cell, enum job_kind kind, const struct buffer *body,
                           struct error *err)
{
    if (take_path(cell, buffer_text(body), body->length, err) < 0)
        return -1;
    cell_send_job(cell, &(struct executor_job){kind, cell->file.path});
    return 0;
}

static bool is_file_failure(const struct reply *reply)
{
    return reply->kind == REPLY_FAILED && reply->step == STEP_FILE;
}

static int hear_failure(struct cell *cell, const char *verb, const struct reply *reply)
{
    struct error err;
    if (!is_file_failure(reply))
        return -1;
    cell_file_error(verb, cell->file.path, reply->errnum, &err);
    cell_refuse(cell, &err);
    return 1;
}

/* Takes the reference. */
static int answer_with(struct cell *cell, json_t *answer)
{
    AUTO_BUFFER struct buffer text = {0};
    json_append_canonical(&text, answer);
    json_decref(answer);
    cell_answer(cell, text.data, text.length);
    return 1;
}

static int begin_read(struct cell *cell, const struct buffer *body, struct error *err)
{
    return begin_with_path(cell, JOB_READ, body, err);
}

static int hear_read(struct cell *cell, const struct reply *reply)
{
    if (reply->kind != REPLY_CONTENT)
        return hear_failure(cell, "read", reply);
    cell_answer(cell, reply->bytes, reply->length);
    return 1;
}

static int begin_write(struct cell *cell, const struct buffer *body, struct error *err)
{
    struct input_file *file = &cell->file;
    const char *path = buffer_text(body);
    size_t path_length = strlen(path);
    if (take_path(cell, path, path_length, err) < 0)
        return -1;
    if (!*file->path || path_length == body->length || path[path_length - 1] == '/')
        return error_coded(err, ERROR_INVALID_REQUEST, "the path must name a file");
    file->content = path + path_length + 1;
    file->length = body->length - path_length - 1;
    if (cell_check_file(file, err) < 0)
        return -1;
    sha256_hex(file->content, file->length, file->sha256);
    cell_record_first(cell, "write", cell_describe_file(file));
    return 0;
}

static int send_write(struct cell *cell)
{
    cell_send_job(cell, &(struct executor_job){JOB_WRITE, .files = {&cell->file, 1}});
    return 0;
}

static void record_failed_write(struct cell *cell, const char *why)
{
    journal_note(
        &cell->task->journal, "write_failed",
        json_pack("{s:o, s:o}", "path", json_text(cell->file.path), "message", json_message(why)));
    journal_save(&cell->task->journal);
}

static int hear_write(struct cell *cell, const struct reply *reply)
{
    struct error err;
    if (reply->kind == REPLY_DONE)
        return answer_with(cell, cell_describe_file(&cell->file));
    if (!is_file_failure(reply))
        return -1;
    cell_file_error("write", cell->file.path, reply->errnum, &err);
    record_failed_write(cell, err.message);
    cell_refuse(cell, &err);
    return 1;
}

static int begin_list(struct cell *cell, const struct buffer *body, struct error *err)
{
    return begin_with_path(cell, JOB_LIST, body, err);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const struct dir_entry *)left)->name, ((const struct dir_entry *)right)->name);
}

static int hear_list(struct cell *cell, const struct reply *reply)
{
    static const char *const types[] = {[ENTRY_FILE] = "file",
                                        [ENTRY_DIR] = "folder",
                                        [ENTRY_LINK] = "link",
                                        [ENTRY_OTHER] = "other"};
    if (reply->kind != REPLY_LISTING)
        return hear_failure(cell, "list", reply);
    if (reply->entries.count > 0)
        qsort(reply->entries.items, reply->entries.count, sizeof *reply->entries.items,
              compare_names);
    json_t *files = json_array();
    LIST_EACH (entry, reply->entries)
        json_array_append_new(files,
                              json_pack("{s:o, s:s, s:I}", "name", json_text(entry->name), "type",
                                        types[entry->type], "size", (json_int_t)entry->size));
    return answer_with(cell,
                       json_pack("{s:o, s:b}", "files", files, "truncated", reply->is_truncated));
}

const struct cell_service read_service = {begin_read, hear_read};
const struct cell_service write_service = {begin_write, hear_write, .proceed = send_write,
                                           .abandon = record_failed_write};
const struct cell_service list_service = {begin_list, hear_list};
