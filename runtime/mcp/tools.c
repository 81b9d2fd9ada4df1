#include "runtime/mcp/tools.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/memory.h"
#include "base/text.h"
#include "runtime/mcp/report.h"

enum {
    DEFAULT_TIMEOUT_MS = 120000,
    MAX_ARGUMENTS = 4
};

static json_t *given(const json_t *arguments, const char *name)
{
    json_t *value = json_object_get(arguments, name);
    return json_is_null(value) ? NULL : value;
}

static int make_run(json_t *arguments, const struct cell_traits *cell, struct buffer *body,
                    struct error *err)
{
    json_t *command = given(arguments, "command");
    json_t *timeout = given(arguments, "timeout_seconds");
    if (!json_is_string(command) && !json_is_array(command))
        return error_set(err, "command: must be a shell line, or an array of words");
    if (timeout && json_number_value(timeout) <= 0)
        return error_set(err, "timeout_seconds: must be a number above 0");
    const char *shell = cell->uses_bash ? "bash" : "sh";
    int64_t default_ms =
        cell->wall_ms ? MIN(cell->wall_ms, DEFAULT_TIMEOUT_MS) : DEFAULT_TIMEOUT_MS;
    AUTO_JSON *request = json_pack(
        "{s:o, s:O*, s:O*, s:{s:o}}", "command",
        json_is_array(command) ? json_incref(command)
                               : json_pack("[s, s, O]", shell, "-c", command),
        "cwd", given(arguments, "cwd"), "stdin", given(arguments, "stdin"), "limits",
        "wall_time_seconds", timeout ? json_incref(timeout) : json_real((double)default_ms / 1000));
    json_append_canonical(body, request);
    return 0;
}

static int append_path(const json_t *arguments, struct buffer *body, struct error *err)
{
    const json_t *path = given(arguments, "path");
    if (!json_is_string(path) || strlen(json_string_value(path)) != json_string_length(path))
        return error_set(err, "path: must be a string, with no NUL character");
    buffer_append(body, json_string_value(path), json_string_length(path) + 1);
    return 0;
}

static int check_encoding(const json_t *arguments, struct error *err)
{
    const char *encoding = json_get_string(arguments, "encoding");
    if (given(arguments, "encoding") && !text_equal(encoding, "base64") &&
        !text_equal(encoding, "utf-8"))
        return error_set(err, "encoding: must be \"utf-8\" or \"base64\"");
    return 0;
}

static int make_read(json_t *arguments, const struct cell_traits *cell, struct buffer *body,
                     struct error *err)
{
    (void)cell;
    const json_t *offset = given(arguments, "offset");
    if (offset && (!json_is_integer(offset) || json_integer_value(offset) < 0))
        return error_set(err, "offset: must be a whole number, and not negative");
    if (check_encoding(arguments, err) < 0)
        return -1;
    return append_path(arguments, body, err);
}

static int make_write(json_t *arguments, const struct cell_traits *cell, struct buffer *body,
                      struct error *err)
{
    (void)cell;
    json_t *content = given(arguments, "content");
    bool is_base64 = text_equal(json_get_string(arguments, "encoding"), "base64");
    if (check_encoding(arguments, err) < 0)
        return -1;
    if (!json_is_string(content))
        return error_set(err, "content: must be a string");
    if (append_path(arguments, body, err) < 0)
        return -1;
    AUTO_JSON *bytes = is_base64 ? json_pack("{s:O}", "base64", content) : json_incref(content);
    return json_bytes_decode(bytes, body) ? 0 : error_set(err, "content: is not base64");
}

static int make_edit(json_t *arguments, const struct cell_traits *cell, struct buffer *body,
                     struct error *err)
{
    (void)cell;
    const json_t *old = given(arguments, "old_string");
    const json_t *new = given(arguments, "new_string");
    if (json_string_length(old) == 0)
        return error_set(
            err, "old_string: must be a string that is not empty; to make a file, use write_file");
    if (!json_is_string(new))
        return error_set(err, "new_string: must be a string, which may be empty");
    if (json_equal(old, new))
        return error_set(err, "new_string: is the same as old_string");
    return append_path(arguments, body, err);
}

static int make_list(json_t *arguments, const struct cell_traits *cell, struct buffer *body,
                     struct error *err)
{
    (void)cell;
    if (given(arguments, "path"))
        return append_path(arguments, body, err);
    buffer_putc(body, '\0');
    return 0;
}

#define SCHEMA(...) #__VA_ARGS__

/* clang-format off */
static const struct tool tools[] = {
    {"run",
     "Run a command in the sandbox, and get its exit status, stdout and stderr. Files and "
     "background processes (server >log 2>&1 &) last between calls; the current folder and shell "
     "variables do not. What a background process prints after its call is dropped. There is no terminal. Long output loses its middle.",
     SCHEMA({"type": "object", "required": ["command"], "additionalProperties": false,
             "properties": {
         "command": {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}],
                     "description": "A line for bash (sh if there is none), or a program and its arguments"},
         "cwd": {"type": "string", "description": "A folder in the workspace to start in"},
         "stdin": {"type": "string", "description": "Its standard input; empty by default"},
         "timeout_seconds": {"type": "number", "description": "When to kill it; 120 by default"}}}),
     false, "exec", make_run, report_run},
    {"read_file",
     "Read a file in the sandbox, 64 KiB at a time. A PNG, JPEG, GIF or WebP picture comes as "
     "an image, and anything else that is not UTF-8 as base64.",
     SCHEMA({"type": "object", "required": ["path"], "additionalProperties": false,
             "properties": {
         "path": {"type": "string", "description": "Relative to the workspace, or absolute"},
         "offset": {"type": "integer", "minimum": 0, "description": "The byte to start at"},
         "encoding": {"type": "string", "enum": ["utf-8", "base64"],
                      "description": "base64 gives the bytes, even of text or a picture"}}}),
     true, "read", make_read, report_read},
    {"write_file",
     "Create or replace a file in the sandbox, of up to 16 MiB. Missing folders are made.",
     SCHEMA({"type": "object", "required": ["path", "content"], "additionalProperties": false,
             "properties": {
         "path": {"type": "string", "description": "Relative to the workspace, or absolute"},
         "content": {"type": "string", "description": "All of the file"},
         "encoding": {"type": "string", "enum": ["utf-8", "base64"],
                      "description": "Of content; utf-8 by default"}}}),
     false, "write", make_write, report_write},
    {"edit_file",
     "Replace one piece of text in a file of the sandbox, and keep every other byte. The text "
     "must occur exactly once. In a file with CRLF line ends, a plain newline stands for CRLF.",
     SCHEMA({"type": "object", "required": ["path", "old_string", "new_string"],
             "additionalProperties": false, "properties": {
         "path": {"type": "string", "description": "Relative to the workspace, or absolute"},
         "old_string": {"type": "string", "description": "The exact text, with its indentation"},
         "new_string": {"type": "string", "description": "What takes its place"}}}),
     false, "read", make_edit, report_write, .edits = true},
    {"list_files",
     "List one folder of the sandbox, with the size of each file.",
     SCHEMA({"type": "object", "additionalProperties": false, "properties": {
         "path": {"type": "string", "description": "Relative to the workspace, or absolute; its top by default"}}}),
     true, "list", make_list, report_list},
};
/* clang-format on */

const struct tool *tool_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(tools); i++)
        if (text_equal(tools[i].name, name))
            return &tools[i];
    return NULL;
}

json_t *tools_describe(void)
{
    json_t *list = json_array();
    for (const struct tool *tool = tools; tool < tools + COUNT_OF(tools); tool++)
        json_array_append_new(list, json_pack("{s:s, s:s, s:o, s:{s:b}}", "name", tool->name,
                                              "description", tool->description, "inputSchema",
                                              json_loads(tool->schema, 0, NULL), "annotations",
                                              "readOnlyHint", tool->only_reads));
    return json_pack("{s:o}", "tools", list);
}

int tool_make_ipc_msg(const struct tool *tool, json_t *arguments, const struct cell_traits *cell,
                      struct buffer *body, struct error *err)
{
    AUTO_JSON *schema = json_loads(tool->schema, 0, NULL);
    json_t *properties = json_object_get(schema, "properties");
    const char *names[MAX_ARGUMENTS + 1] = {0};
    void *at = json_object_iter(properties);
    for (size_t i = 0; at && i < MAX_ARGUMENTS; i++, at = json_object_iter_next(properties, at))
        names[i] = json_object_iter_key(at);
    if (json_check_fields(arguments, names, err) == 0)
        return tool->make_ipc_msg(arguments, cell, body, err);
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "%s\nThe arguments of %s are: %s", err->message, tool->name, names[0]);
    for (size_t i = 1; names[i]; i++)
        buffer_printf(&text, ", %s", names[i]);
    return error_set(err, "%s", text.data);
}

bool tool_shell_is_missing(const json_t *arguments, const struct ipc_msg *answer)
{
    AUTO_JSON *ran = json_is_string(given(arguments, "command")) ? ipc_msg_json(answer) : NULL;
    const json_t *error = json_object_get(ran, "error");
    enum error_code code = json_get_error_code(error);
    /* A line that is too long cannot be executed either, and that is no fault of the shell. */
    return code == ERROR_COMMAND_NOT_FOUND ||
           (code == ERROR_CANNOT_EXECUTE &&
            !strstr(json_get_string(error, "message"), strerror(E2BIG)));
}
