/*
 * POST /files. The client's body goes into a pipe, as any streamed body does. Its files come out of
 * that one at a time, and each is a `write` call to the cell with a pipe of its own. Nothing more
 * is read while that pipe is full, or while the cell records the file.
 *
 * If one file of a form fails, the earlier ones stay.
 */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"
#include "programs/frontend/body_pipe.h"
#include "programs/frontend/e2b/files.h"
#include "programs/frontend/e2b/upload_body.h"

#define METADATA_FIELD_PREFIX "x-metadata-"

enum {
    MAX_FILES = 10000,
    HELD_BYTES_PER_FILE = 512,
    COPIES_OF_PATH = 4,
    STEPS_PER_TURN = 16
};

/* It lives in the request's arena. */
struct e2b_upload {
    struct http_conn *http_conn;
    struct http_conn_list waiting;
    struct upload_body body;
    struct event *readable, *next_turn;
    json_t *written, *paths; /* the reply so far, and a set of its paths */
    size_t held_bytes;

    /* The file that is being written. */
    const char *path; /* NULL between files */
    struct call_conn *call;
    int content[2]; /* its pipe; the writing end closes at the file's end */
    struct event *writable;
    struct slice unsent;
};

static void free_event(struct event **event)
{
    if (*event)
        event_free(*event);
    *event = NULL;
}

static void release_upload(struct e2b_upload *upload)
{
    if (upload->call)
        cell_call_hang_up(upload->call);
    upload->call = NULL;
    free_event(&upload->readable);
    free_event(&upload->next_turn);
    free_event(&upload->writable);
    fd_close(&upload->content[0]);
    fd_close(&upload->content[1]);
    fd_close(&upload->body.pipe);
    upload_body_free(&upload->body);
    json_decref(upload->written);
    json_decref(upload->paths);
    http_conn_stop_waiting(upload->http_conn);
}

static void on_client_gone(void *upload, struct http_conn *http_conn)
{
    (void)http_conn;
    release_upload(upload);
}

static void reply_with_failure(struct e2b_upload *upload, const json_t *error)
{
    AUTO_JSON *told = json_deep_copy(error);
    size_t count = json_array_size(upload->written);
    const char *message = json_get_string(error, "message");
    if (count > 0 && message)
        json_object_set_new(told, "message",
                            json_sprintf("%s; the first %zu of its files %s written", message,
                                         count, count == 1 ? "was" : "were"));
    release_upload(upload);
    e2b_reply_with_file_error(upload->http_conn, told);
}

static void refuse_upload(struct e2b_upload *upload, const struct error *err)
{
    AUTO_JSON *error = json_from_error(err);
    refusals_count_request(upload->http_conn, err->code);
    reply_with_failure(upload, error);
}

/* It goes through the loop's poll, so that other clients get their turn. */
static void go_on_soon(struct e2b_upload *upload)
{
    evtimer_add(upload->next_turn, &(struct timeval){0});
}

static void finish_file(struct e2b_upload *upload)
{
    json_array_append_new(upload->written,
                          json_pack("{s:s, s:s, s:s}", "name", path_basename(upload->path), "type",
                                    "file", "path", upload->path));
    upload->call = NULL;
    upload->path = NULL;
    fd_close(&upload->content[0]);
    go_on_soon(upload);
}

static void on_written(void *upload, const struct buffer *answer)
{
    (void)answer;
    finish_file(upload);
}

/* An answer with a very long path comes as a stream. Only its coming matters. */
static void on_long_answer(void *owner, const json_t *head, int pipe)
{
    (void)head;
    struct e2b_upload *upload = owner;
    close(pipe);
    cell_call_hang_up(upload->call);
    finish_file(upload);
}

static void on_write_refused(void *owner, const json_t *error)
{
    struct e2b_upload *upload = owner;
    upload->call = NULL;
    reply_with_failure(upload, error);
}

static int call_cell(struct e2b_upload *upload, struct error *err)
{
    static const struct call_handlers handlers = {on_written, on_write_refused, on_long_answer};
    struct cell_handle *cell = cells_find(upload->http_conn);
    AUTO_JSON *args = json_pack("{s:s}", "path", upload->path);
    if (!cell)
        return error_coded(err, ERROR_CELL_ENDED, "the sandbox is not running");
    upload->call = cell_call_start(cell, upload->http_conn, (struct call_request){"write", args},
                                   upload->content[0], &handlers, upload, err);
    return upload->call ? 0 : -1;
}

/* As in E2B, the query's path wins over a part's name. That is all that a signature covers. */
static int choose_path(struct e2b_upload *upload, struct slice filename, struct error *err)
{
    struct http_exchange *now = &upload->http_conn->now;
    const char *given = json_get_string(now->parameters, "path");
    if (!given && !utf8_is_valid(filename.at, filename.length))
        return error_coded(err, ERROR_INVALID_REQUEST, "a part's filename is not UTF-8");
    given = given ? given : filename.at;
    if (!*given || given[strlen(given) - 1] == '/')
        return error_coded(err, ERROR_INVALID_REQUEST,
                           "name the file with ?path=, or in a form with its part's filename");
    if (json_array_size(upload->written) == MAX_FILES)
        return error_coded(err, ERROR_TOO_LARGE, "an upload has at most %d files", MAX_FILES);
    if (e2b_resolve_path(&now->arena, given, &upload->path, err) < 0)
        return -1;
    if (json_object_get(upload->paths, upload->path))
        return error_coded(err, ERROR_INVALID_REQUEST, "the upload has two files for '%.400s'",
                           upload->path);
    json_object_set_new(upload->paths, upload->path, json_true());
    upload->held_bytes += HELD_BYTES_PER_FILE + COPIES_OF_PATH * strlen(upload->path);
    return routes_hold(upload->http_conn, upload->held_bytes, err);
}

static void advance(int unused, short what, void *owner);

static int begin_file(struct e2b_upload *upload, struct slice filename, struct error *err)
{
    struct http_conn *http_conn = upload->http_conn;
    if (choose_path(upload, filename, err) < 0)
        return -1;
    if (pipe2(upload->content, O_CLOEXEC | O_NONBLOCK) < 0)
        return error_coded(err, ERROR_FULL, "the service has too many open files");
    upload->writable =
        event_new(http_conn->frontend->base, upload->content[1], EV_WRITE, advance, upload);
    return call_cell(upload, err);
}

static void end_file(struct e2b_upload *upload)
{
    free_event(&upload->writable);
    fd_close(&upload->content[1]);
    cell_call_end_upload(upload->call);
}

/* Returns false if the pipe is full. We hold its reading end, so it cannot break. */
static bool send_content(struct e2b_upload *upload)
{
    ssize_t written = write(upload->content[1], upload->unsent.at, upload->unsent.length);
    if (written > 0)
        upload->unsent = slice_from(upload->unsent, (size_t)written);
    if (upload->unsent.length > 0)
        event_add(upload->writable, NULL);
    return upload->unsent.length == 0;
}

static void end_upload(struct e2b_upload *upload)
{
    struct error err;
    if (json_array_size(upload->written) == 0) {
        error_coded(&err, ERROR_INVALID_REQUEST, "the form has no part that is called 'file'");
        refuse_upload(upload, &err);
        return;
    }
    json_t *written = json_incref(upload->written);
    release_upload(upload);
    reply_json(upload->http_conn, 200, written);
}

/* Returns false once the upload waits for something, or is over. */
static bool take_step(struct e2b_upload *upload)
{
    struct slice bytes;
    struct error err;
    if (upload->path && upload->content[1] < 0)
        return false;
    if (upload->unsent.length > 0)
        return send_content(upload);
    enum upload_step step = upload_body_next(&upload->body, &bytes, &err);
    if (step == UPLOAD_FILE_BEGINS)
        step = begin_file(upload, bytes, &err) < 0 ? UPLOAD_FAILS : UPLOAD_WORKS;
    if (step == UPLOAD_FAILS)
        refuse_upload(upload, &err);
    else if (step == UPLOAD_CONTENT)
        upload->unsent = bytes;
    else if (step == UPLOAD_FILE_ENDS)
        end_file(upload);
    else if (step == UPLOAD_ENDS)
        end_upload(upload);
    else if (step == UPLOAD_WAITS && !upload->body.pipe_has_ended)
        event_add(upload->readable, NULL);
    return step == UPLOAD_WORKS || step == UPLOAD_CONTENT;
}

static void advance(int unused, short what, void *owner)
{
    (void)unused, (void)what;
    for (int i = 0; i < STEPS_PER_TURN; i++)
        if (!take_step(owner))
            return;
    go_on_soon(owner);
}

static void on_body_whole(void *owner, struct http_conn *http_conn)
{
    (void)http_conn;
    struct e2b_upload *upload = owner;
    upload->body.is_whole = true;
    go_on_soon(upload);
}

/* E2B keeps it in extended attributes, which a pause or a fork would lose. */
static int refuse_metadata(const struct http_conn *http_conn, struct error *err)
{
    struct http_head head;
    http_conn_parse_head(http_conn, &head);
    for (struct http_field *field = head.fields; field < head.fields + head.field_count; field++)
        if (slice_skip(&field->name, METADATA_FIELD_PREFIX))
            return error_coded(err, ERROR_UNSUPPORTED,
                               "sealcell does not support a file's metadata");
    return 0;
}

static int begin_upload(struct e2b_upload *upload, struct error *err)
{
    struct http_conn *http_conn = upload->http_conn;
    struct event_base *base = http_conn->frontend->base;
    int ends[2];
    if (upload_body_begin(&upload->body, http_conn_field(http_conn, "content-type"),
                          http_conn_field(http_conn, "content-encoding"), err) < 0 ||
        refuse_metadata(http_conn, err) < 0)
        return -1;
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return error_coded(err, ERROR_FULL, "the service has too many open files");
    upload->body.pipe = ends[0];
    upload->readable = event_new(base, ends[0], EV_READ, advance, upload);
    upload->next_turn = evtimer_new(base, advance, upload);
    http_conn_wait(http_conn, &upload->waiting, 0, on_client_gone, upload);
    upload_to_pipe(http_conn, ends[1], (struct upload_options){on_body_whole});
    go_on_soon(upload);
    return 0;
}

void e2b_upload(struct http_conn *http_conn)
{
    struct error err;
    if (!e2b_admit_file_url(http_conn) || !e2b_find_running(http_conn))
        return;
    struct e2b_upload *upload = arena_alloc(&http_conn->now.arena, sizeof *upload);
    *upload = (struct e2b_upload){http_conn, .written = json_array(), .paths = json_object(),
                                  .content = {-1, -1}};
    TAILQ_INIT(&upload->waiting);
    if (begin_upload(upload, &err) < 0)
        refuse_upload(upload, &err);
}
