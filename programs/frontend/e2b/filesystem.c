/*
 * The methods of filesystem.Filesystem. Each is one call to the cell, but for MakeDir and Move,
 * which go on to describe what they made.
 */
#include <ctype.h>

#include "base/text.h"
#include "programs/frontend/e2b/connect.h"
#include "programs/frontend/e2b/files.h"

enum {
    MAX_REPEATED_PATH_BYTES = 16 * 1024 * 1024
};

/* It lives in the request's arena. */
struct file_rpc {
    struct http_conn *http_conn;
    const char *path;
};

/* Returns the call's arguments, or NULL with the refusal. */
typedef json_t *argument_reader(struct file_rpc *rpc, const json_t *message, struct error *err);

static void serve(struct http_conn *http_conn, const struct connect_method *method,
                  const char *const *fields, argument_reader *read_arguments)
{
    AUTO_JSON *message =
        connect_read_request(http_conn, method->translate_line ? CONNECT_STREAMING : CONNECT_UNARY);
    struct file_rpc *rpc = arena_alloc(&http_conn->now.arena, sizeof *rpc);
    struct error err;
    json_t *args;
    rpc->http_conn = http_conn;
    if (!message)
        return;
    if (connect_check_fields(message, fields, &err) < 0 ||
        !(args = read_arguments(rpc, message, &err)))
        reply_refusal_of(http_conn, &err);
    else
        connect_relay(http_conn, method, args, NULL, rpc);
}

static int take_path(struct file_rpc *rpc, const json_t *message, const char *field,
                     struct error *err)
{
    const char *given = "";
    if (connect_get_text(message, field, &given, err) < 0)
        return -1;
    return e2b_resolve_path(&rpc->http_conn->now.arena, given, &rpc->path, err);
}

static void refuse(void *state, struct http_conn *http_conn, const json_t *error)
{
    (void)state;
    e2b_reply_with_file_error(http_conn, error);
}

/* A path that leads through a file does not exist either. */
static bool is_missing(const json_t *error)
{
    return json_get_error_code(error) == ERROR_NOT_FOUND ||
           text_equal(json_get_string(error, "errno"), "ENOTDIR");
}

/* `name` is as the cell gave it, from the call's folder. */
static json_t *describe_member(const struct file_rpc *rpc, const char *name, const json_t *entry)
{
    AUTO_ARENA struct arena arena = {0};
    const char *dir = rpc->path[1] ? rpc->path : "";
    return e2b_describe_entry(
        text_equal(name, ".") ? rpc->path : arena_printf(&arena, "%s/%s", dir, name), entry);
}

/*
 * Each entry of a reply repeats its folder's path, which the cell's caps do not count. Returns
 * false if it has replied.
 */
static bool hold_repeated_path(const struct file_rpc *rpc, size_t entry_count)
{
    AUTO_JSON *path = json_message(rpc->path);
    AUTO_BUFFER struct buffer encoded = {0};
    struct error err;
    json_append_canonical(&encoded, path);
    size_t size = entry_count * encoded.length;
    if (size > MAX_REPEATED_PATH_BYTES)
        error_coded(&err, ERROR_TOO_LARGE,
                    "the folder's path is so long that those of its %zu entries are over the cap "
                    "of %d MiB",
                    entry_count, MAX_REPEATED_PATH_BYTES >> 20);
    else if (routes_hold(rpc->http_conn, rpc->http_conn->now.reserved + size, &err) == 0)
        return true;
    reply_refusal_of(rpc->http_conn, &err);
    return false;
}

static json_t *translate_entry(void *state, json_t *answer)
{
    return json_pack("{s:o}", "entry", describe_member(state, ".", answer));
}

static void refuse_stat(void *state, struct http_conn *http_conn, const json_t *error)
{
    if (is_missing(error))
        e2b_reply_error(http_conn, E2B_NOT_FOUND, "'%.400s' does not exist",
                        ((struct file_rpc *)state)->path);
    else
        e2b_reply_with_file_error(http_conn, error);
}

static const struct connect_method stat_method = {"stat", translate_entry,
                                                  .reply_to_refusal = refuse_stat};
static const char *const only_path[] = {"path", NULL};

static json_t *path_and(const struct file_rpc *rpc, const char *name_of_switch)
{
    return json_pack("{s:s, s:s}", "path", rpc->path, name_of_switch, "true");
}

static json_t *read_stat(struct file_rpc *rpc, const json_t *message, struct error *err)
{
    return take_path(rpc, message, "path", err) < 0 ? NULL : path_and(rpc, "details");
}

void filesystem_stat(struct http_conn *http_conn)
{
    serve(http_conn, &stat_method, only_path, read_stat);
}

static json_t *describe_what_was_made(void *state, json_t *answer)
{
    (void)answer;
    struct file_rpc *rpc = state;
    connect_relay(rpc->http_conn, &stat_method, path_and(rpc, "details"), NULL, rpc);
    return NULL;
}

/* E2B has no way to say that a listing is incomplete. */
static json_t *translate_listing(void *state, json_t *answer)
{
    struct file_rpc *rpc = state;
    size_t index;
    json_t *entry;
    if (json_is_true(json_object_get(answer, "truncated"))) {
        reply_refusal(rpc->http_conn, ERROR_INVALID_REQUEST,
                      "the listing of '%.400s' is over the cap of 10,000 entries or 4 MiB; lower "
                      "the depth, or run find",
                      rpc->path);
        return NULL;
    }
    if (!hold_repeated_path(rpc, json_array_size(json_object_get(answer, "files"))))
        return NULL;
    json_t *entries = json_array();
    json_array_foreach (json_object_get(answer, "files"), index, entry) {
        AUTO_BUFFER struct buffer name = {0};
        json_bytes_decode(json_object_get(entry, "name"), &name);
        json_array_append_new(entries, describe_member(rpc, buffer_text(&name), entry));
    }
    return json_pack("{s:o}", "entries", entries);
}

static json_t *read_list(struct file_rpc *rpc, const json_t *message, struct error *err)
{
    uint32_t depth = 0;
    if (take_path(rpc, message, "path", err) < 0 ||
        connect_get_uint32(message, "depth", &depth, err) < 0)
        return NULL;
    json_t *args = path_and(rpc, "details");
    json_object_set_new(args, "depth", json_sprintf("%u", depth ? depth : 1));
    return args;
}

void filesystem_list_dir(struct http_conn *http_conn)
{
    static const struct connect_method method = {"list", translate_listing,
                                                 .reply_to_refusal = refuse};
    serve(http_conn, &method, (const char *const[]){"path", "depth", NULL}, read_list);
}

static json_t *refuse_existing(void *state, json_t *answer)
{
    struct file_rpc *rpc = state;
    if (text_equal(json_get_string(answer, "type"), "folder"))
        e2b_reply_error(rpc->http_conn, E2B_ALREADY_EXISTS, "the folder '%.400s' exists already",
                        rpc->path);
    else
        e2b_reply_error(rpc->http_conn, E2B_INVALID_ARGUMENT,
                        "'%.400s' exists already, and is not a folder", rpc->path);
    return NULL;
}

static void make_if_missing(void *state, struct http_conn *http_conn, const json_t *error)
{
    static const struct connect_method method = {"mkdir", describe_what_was_made,
                                                 .reply_to_refusal = refuse};
    struct file_rpc *rpc = state;
    if (is_missing(error))
        connect_relay(http_conn, &method, json_pack("{s:s}", "path", rpc->path), NULL, rpc);
    else
        e2b_reply_with_file_error(http_conn, error);
}

static json_t *read_make_dir(struct file_rpc *rpc, const json_t *message, struct error *err)
{
    return take_path(rpc, message, "path", err) < 0 ? NULL : path_and(rpc, "follow");
}

/* It looks first, since a client is told whether the folder is new. */
void filesystem_make_dir(struct http_conn *http_conn)
{
    static const struct connect_method method = {"stat", refuse_existing,
                                                 .reply_to_refusal = make_if_missing};
    serve(http_conn, &method, only_path, read_make_dir);
}

static json_t *read_move(struct file_rpc *rpc, const json_t *message, struct error *err)
{
    if (take_path(rpc, message, "source", err) < 0)
        return NULL;
    const char *source = rpc->path;
    if (take_path(rpc, message, "destination", err) < 0)
        return NULL;
    return json_pack("{s:s, s:s}", "path", source, "to", rpc->path);
}

void filesystem_move(struct http_conn *http_conn)
{
    static const struct connect_method method = {"move", describe_what_was_made,
                                                 .reply_to_refusal = refuse};
    serve(http_conn, &method, (const char *const[]){"source", "destination", NULL}, read_move);
}

static json_t *refuse_what_is_left(void *state, json_t *answer)
{
    (void)answer;
    struct file_rpc *rpc = state;
    e2b_reply_error(rpc->http_conn, E2B_FAILED_PRECONDITION,
                    "'%.400s' changed while it was being removed, and is still there", rpc->path);
    return NULL;
}

static void accept_if_missing(void *state, struct http_conn *http_conn, const json_t *error)
{
    (void)state;
    if (is_missing(error))
        reply_json(http_conn, 200, json_object());
    else
        e2b_reply_with_file_error(http_conn, error);
}

/* Removing nothing is no error. But what was missing may have been only a member of the tree. */
static void check_removal(void *state, struct http_conn *http_conn, const json_t *error)
{
    static const struct connect_method method = {"stat", refuse_what_is_left,
                                                 .reply_to_refusal = accept_if_missing};
    struct file_rpc *rpc = state;
    if (is_missing(error))
        connect_relay(http_conn, &method, json_pack("{s:s}", "path", rpc->path), NULL, rpc);
    else
        e2b_reply_with_file_error(http_conn, error);
}

static json_t *read_remove(struct file_rpc *rpc, const json_t *message, struct error *err)
{
    return take_path(rpc, message, "path", err) < 0 ? NULL : path_and(rpc, "recursive");
}

void filesystem_remove(struct http_conn *http_conn)
{
    static const struct connect_method method = {"delete", .reply_to_refusal = check_removal};
    serve(http_conn, &method, only_path, read_remove);
}

static json_t *translate_event(const struct file_rpc *rpc, const json_t *event)
{
    AUTO_BUFFER struct buffer name = {0}, type = {0};
    const json_t *entry = json_object_get(event, "entry");
    json_bytes_decode(json_object_get(event, "path"), &name);
    buffer_puts(&type, "EVENT_TYPE_");
    for (const char *ours = json_get_string(event, "type"); ours && *ours; ours++)
        buffer_putc(&type, (char)toupper((unsigned char)*ours));
    return json_pack("{s:o, s:s, s:o*}", "name", json_message(buffer_text(&name)), "type",
                     type.data, "entry",
                     entry ? describe_member(rpc, buffer_text(&name), entry) : NULL);
}

static enum connect_step translate_watch_line(void *state, struct slice line, struct buffer *out)
{
    struct file_rpc *rpc = state;
    AUTO_JSON *event = json_loadb(line.at, line.length, JSON_ALLOW_NUL, NULL);
    const json_t *error = json_object_get(event, "error");
    if (error || !event) {
        connect_append_outcome(out, e2b_rpc_error(rpc->http_conn, error));
        return CONNECT_ENDS;
    }
    connect_append_message(out,
                           text_equal(json_get_string(event, "type"), "ready")
                               ? json_pack("{s:{}}", "start")
                               : json_pack("{s:o}", "filesystem", translate_event(rpc, event)));
    return CONNECT_GOES_ON;
}

/* Any folder may be watched, so allowNetworkMounts has nothing to allow. */
static const char *const watch_fields[] = {"path", "recursive", "includeEntry",
                                           "allowNetworkMounts", NULL};

static json_t *read_watch(struct file_rpc *rpc, const json_t *message, struct error *err)
{
    bool is_recursive = false, has_entries = false;
    if (take_path(rpc, message, "path", err) < 0 ||
        connect_get_bool(message, "recursive", &is_recursive, err) < 0 ||
        connect_get_bool(message, "includeEntry", &has_entries, err) < 0)
        return NULL;
    return json_pack("{s:s, s:s, s:s}", "path", rpc->path, "recursive",
                     is_recursive ? "true" : "false", "details", has_entries ? "true" : "false");
}

void filesystem_watch_dir(struct http_conn *http_conn)
{
    static const struct connect_method method = {"watch", .translate_line = translate_watch_line,
                                                 .keepalive = "{\"keepalive\":{}}",
                                                 .reply_to_refusal = refuse};
    serve(http_conn, &method, watch_fields, read_watch);
}

static json_t *translate_watcher(void *state, json_t *answer)
{
    (void)state;
    return json_pack("{s:O?}", "watcherId", json_object_get(answer, "watch_id"));
}

void filesystem_create_watcher(struct http_conn *http_conn)
{
    static const struct connect_method method = {"watch_open", translate_watcher,
                                                 .reply_to_refusal = refuse};
    serve(http_conn, &method, watch_fields, read_watch);
}

static const char *const only_watcher[] = {"watcherId", NULL};

static json_t *read_watcher(struct file_rpc *rpc, const json_t *message, struct error *err)
{
    (void)rpc;
    const char *id = "";
    if (connect_get_text(message, "watcherId", &id, err) < 0)
        return NULL;
    return json_pack("{s:s}", "watch_id", id);
}

static json_t *translate_events(void *state, json_t *answer)
{
    const char *path = json_get_string(answer, "path");
    struct file_rpc *rpc = state;
    json_t *found = json_object_get(answer, "events"), *event;
    size_t index, entry_count = 0;
    if (e2b_resolve_path(&rpc->http_conn->now.arena, path ? path : "", &rpc->path,
                         &(struct error){0}) < 0)
        rpc->path = "/";
    json_array_foreach (found, index, event)
        entry_count += json_object_get(event, "entry") != NULL;
    if (!hold_repeated_path(rpc, entry_count))
        return NULL;
    json_t *events = json_array();
    json_array_foreach (found, index, event)
        json_array_append_new(events, translate_event(rpc, event));
    return json_pack("{s:o}", "events", events);
}

void filesystem_get_watcher_events(struct http_conn *http_conn)
{
    static const struct connect_method method = {"watch_poll", translate_events,
                                                 .reply_to_refusal = refuse};
    serve(http_conn, &method, only_watcher, read_watcher);
}

void filesystem_remove_watcher(struct http_conn *http_conn)
{
    static const struct connect_method method = {"watch_close"};
    serve(http_conn, &method, only_watcher, read_watcher);
}
