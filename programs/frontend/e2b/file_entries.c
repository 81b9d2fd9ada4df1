/* Paths, entries and errors, in E2B's terms. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "base/fs/path.h"
#include "base/text.h"
#include "compiler/plan/plan.h"
#include "programs/frontend/e2b/files.h"

/* As in E2B, ".." in a relative path drops the name before it, and the kernel follows any other. */
static void append_names(struct buffer *path, struct slice names, bool drops_parents)
{
    while (names.length > 0) {
        const struct slice name = slice_split(&names, '/');
        if (drops_parents && slice_equals(name, "..")) {
            const char *slash = strrchr(path->data, '/');
            buffer_set_length(path, slash ? (size_t)(slash - path->data) : 0);
        } else if (name.length > 0 && !slice_equals(name, ".")) {
            buffer_putc(path, '/');
            buffer_append(path, name.at, name.length);
        }
    }
}

int e2b_resolve_path(struct arena *arena, const char *given, const char **out, struct error *err)
{
    AUTO_BUFFER struct buffer path = {0};
    bool is_relative = *given != '/';
    if (is_relative)
        buffer_puts(&path, WORKSPACE_HOME);
    append_names(&path, slice_of(path_is_within(given, "~") ? given + 1 : given), is_relative);
    if (path.length >= PATH_MAX)
        return error_coded(err, ERROR_INVALID_REQUEST, "a path is at most %d bytes", PATH_MAX - 1);
    *out = arena_strdup(arena, path.length > 0 ? path.data : "/");
    return 0;
}

static const struct e2b_file_type {
    const char *ours, *theirs;
    char letter;
} entry_kinds[] = {{"file", "FILE_TYPE_FILE", '-'},
                   {"folder", "FILE_TYPE_DIRECTORY", 'd'},
                   {"link", "FILE_TYPE_SYMLINK", 'L'},
                   {NULL, "FILE_TYPE_UNSPECIFIED", '?'}};

static const struct e2b_file_type *kind_of(const json_t *entry)
{
    const struct e2b_file_type *kind = entry_kinds;
    while (kind->ours && !text_equal(kind->ours, json_get_string(entry, "type")))
        kind++;
    return kind;
}

static mode_t mode_of(const json_t *entry)
{
    const char *text = json_get_string(entry, "mode");
    return text ? (mode_t)strtoul(text, NULL, 8) : 0;
}

/* As Go prints a mode: the type and the special bits first, or else a hyphen. */
static json_t *describe_permissions(const json_t *entry)
{
    AUTO_BUFFER struct buffer text = {0};
    mode_t mode = mode_of(entry);
    char letter = kind_of(entry)->letter;
    if (letter != '-' || !(mode & ~(mode_t)ACCESSPERMS))
        buffer_putc(&text, letter);
    for (int i = 0; i < 12; i++) {
        if (mode & ((mode_t)S_ISUID >> i))
            buffer_putc(&text, "ugtrwxrwxrwx"[i]);
        else if (i >= 3)
            buffer_putc(&text, '-');
    }
    return json_string(text.data);
}

/* NULL outside the years 1 to 9999, which a client would refuse with the whole reply. */
static json_t *describe_time(int64_t milliseconds)
{
    int64_t fraction = (milliseconds % 1000 + 1000) % 1000;
    const time_t seconds = (milliseconds - fraction) / 1000;
    struct tm utc;
    if (!gmtime_r(&seconds, &utc) || utc.tm_year + 1900 < 1 || utc.tm_year + 1900 > 9999)
        return NULL;
    return json_sprintf("%04d-%02d-%02dT%02d:%02d:%02d.%03dZ", utc.tm_year + 1900, utc.tm_mon + 1,
                        utc.tm_mday, utc.tm_hour, utc.tm_min, utc.tm_sec, (int)fraction);
}

/* E2B has only text, so bytes that are not UTF-8 become U+FFFD. NULL if there are none. */
static json_t *as_text(const json_t *value)
{
    AUTO_BUFFER struct buffer bytes = {0}, text = {0};
    if (!json_bytes_decode(value, &bytes))
        return NULL;
    utf8_append_repaired(&text, buffer_text(&bytes), bytes.length);
    return json_stringn(buffer_text(&text), text.length);
}

static json_t *describe_account(const json_t *entry, const char *name_key, const char *id_key)
{
    json_t *name = as_text(json_object_get(entry, name_key));
    return name ? name : json_sprintf("%jd", (intmax_t)json_get_integer(entry, id_key));
}

/* A link has the type and mode of what it leads to. */
json_t *e2b_describe_entry(const char *path, const json_t *entry)
{
    const json_t *resolved = json_object_get(entry, "resolved");
    const json_t *shown = resolved ? resolved : entry;
    const json_t *target =
        resolved ? json_object_get(resolved, "path") : json_object_get(entry, "target");
    return json_pack(
        "{s:o, s:s, s:o, s:o, s:i, s:o, s:o, s:o, s:o*, s:o*}", "name",
        json_message(path[1] ? path_basename(path) : path), "type", kind_of(shown)->theirs, "path",
        json_message(path), "size", json_sprintf("%jd", (intmax_t)json_get_integer(entry, "size")),
        "mode", (int)(mode_of(shown) & ACCESSPERMS), "permissions", describe_permissions(entry),
        "owner", describe_account(entry, "owner", "uid"), "group",
        describe_account(entry, "group", "gid"), "modifiedTime",
        describe_time(json_get_integer(entry, "modified_ms")), "symlinkTarget", as_text(target));
}

void e2b_reply_with_file_error(struct http_conn *http_conn, const json_t *error)
{
    static const struct {
        const char *name;
        enum e2b_code code;
    } codes[] = {
        {"EACCES", E2B_PERMISSION_DENIED},  {"EPERM", E2B_PERMISSION_DENIED},
        {"EROFS", E2B_PERMISSION_DENIED},   {"ENOSPC", E2B_OUT_OF_SPACE},
        {"EDQUOT", E2B_OUT_OF_SPACE},       {"EFBIG", E2B_OUT_OF_SPACE},
        {"ELOOP", E2B_FAILED_PRECONDITION}, {"ESTALE", E2B_FAILED_PRECONDITION},
        {"EOPNOTSUPP", E2B_UNIMPLEMENTED},
    };
    const char *message = json_get_string(error, "message");
    for (size_t i = 0; message && i < COUNT_OF(codes); i++) {
        if (text_equal(json_get_string(error, "errno"), codes[i].name)) {
            e2b_reply_error(http_conn, codes[i].code, "%s", message);
            return;
        }
    }
    reply_with_error(http_conn, error);
}
