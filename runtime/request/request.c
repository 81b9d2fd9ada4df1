#include "runtime/request/request.h"

#include <ctype.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/fs/path.h"
#include "base/text.h"
#include "compiler/plan/plan.h"

enum request_form {
    REQUEST_TASK = 1,
    REQUEST_CELL = 2,
    REQUEST_IN_CELL = 4 /* with REQUEST_TASK */
};

struct request_parser {
    unsigned form;
    struct arena *arena;
    struct request *request;
    struct error *err;
    const char *project; /* may be NULL */
};

int request_check_task_id(const char *task_id, struct error *err)
{
    size_t length = strlen(task_id);
    bool valid = length <= MAX_TASK_ID_LENGTH && isalnum((unsigned char)task_id[0]);
    for (size_t i = 0; i < length; i++)
        valid = valid && (isalnum((unsigned char)task_id[i]) || strchr("._-", task_id[i]));
    if (valid)
        return 0;
    return error_coded(err, ERROR_INVALID_REQUEST,
                       "a task id is 1 to %d letters, digits, '.', '_' or '-', and starts with a "
                       "letter or digit",
                       MAX_TASK_ID_LENGTH);
}

static int take_text(const struct request_parser *parser, const json_t *value, const char **out)
{
    if (!json_is_string(value))
        return error_set(parser->err, "must be a string");
    if (strlen(json_string_value(value)) != json_string_length(value))
        return error_set(parser->err, "must not hold a NUL character");
    *out = arena_strdup(parser->arena, json_string_value(value));
    return 0;
}

static int take_bytes(const struct request_parser *parser, const json_t *value, const char **out,
                      size_t *length)
{
    AUTO_BUFFER struct buffer bytes = {0};
    if (!json_bytes_decode(value, &bytes))
        return error_set(parser->err, "must be a string, or {\"base64\": \"...\"}");
    *out = arena_strndup(parser->arena, buffer_text(&bytes), bytes.length);
    *length = bytes.length;
    return 0;
}

int request_workspace_path(struct arena *arena, const char *project, const char *path,
                           const char **out, struct error *err)
{
    const char *relative = path;
    const char *workspace = project ? project : ROOTFS_WORKSPACE;
    if (path_is_within(path, workspace)) {
        relative += strlen(workspace);
        relative += strspn(relative, "/");
    }
    *out = path_clean_relative(arena, relative);
    return *out ? 0
                : error_set(err,
                            "'%.200s' is not inside the workspace; give a path relative to it, "
                            "without '..'",
                            path);
}

static int take_workspace_path(const struct request_parser *parser, const json_t *value,
                               const char **out)
{
    const char *path = "";
    if (take_text(parser, value, &path) < 0)
        return -1;
    return request_workspace_path(parser->arena, parser->project, path, out, parser->err);
}

static int parse_task_id(const struct request_parser *parser, const json_t *value)
{
    if (take_text(parser, value, &parser->request->task_id) < 0)
        return -1;
    return request_check_task_id(parser->request->task_id, parser->err);
}

static int parse_command(const struct request_parser *parser, const json_t *value)
{
    size_t count = json_array_size(value);
    if (count == 0)
        return error_set(parser->err,
                         "must be an array of words, such as [\"sh\", \"-c\", \"ls\"]");
    char **argv = parser->request->argv = arena_alloc(parser->arena, (count + 1) * sizeof *argv);
    for (size_t i = 0; i < count; i++)
        if (take_text(parser, json_array_get(value, i), (const char **)&argv[i]) < 0)
            return error_context(parser->err, "item %zu", i);
    return *argv[0] ? 0 : error_set(parser->err, "the program's name is empty");
}

static int parse_default_cwd(const struct request_parser *parser, const json_t *value)
{
    return take_workspace_path(parser, value, &parser->request->default_cwd);
}

static int parse_image(const struct request_parser *parser, const json_t *value)
{
    return take_text(parser, value, &parser->request->image);
}

static int parse_cwd(const struct request_parser *parser, const json_t *value)
{
    parser->request->has_cwd = true;
    return take_workspace_path(parser, value, &parser->request->cwd);
}

static int parse_env(const struct request_parser *parser, const json_t *value)
{
    return env_from_json(parser->arena, (json_t *)value, &parser->request->env, parser->err);
}

static int parse_labels(const struct request_parser *parser, const json_t *value)
{
    return labels_add_json(parser->arena, &parser->request->labels, (json_t *)value, parser->err);
}

static int parse_stdin(const struct request_parser *parser, const json_t *value)
{
    return take_bytes(parser, value, &parser->request->stdin_bytes, &parser->request->stdin_length);
}

static int parse_keep_stdin(const struct request_parser *parser, const json_t *value)
{
    parser->request->keeps_stdin = json_is_true(value);
    return json_is_boolean(value) ? 0 : error_set(parser->err, "must be true or false");
}

static int take_terminal_side(const json_t *size, const char *name, uint16_t *out,
                              struct error *err)
{
    int64_t side = json_get_integer(size, name);
    if (side < 1 || side > MAX_TERMINAL_SIDE)
        return error_set(err, "%s: must be a whole number from 1 to %d", name, MAX_TERMINAL_SIDE);
    *out = (uint16_t)side;
    return 0;
}

int request_parse_terminal_size(const json_t *value, struct terminal_size *out, struct error *err)
{
    struct terminal_size size = {0};
    if (json_check_fields(value, (const char *[]){"rows", "cols", NULL}, err) < 0 ||
        take_terminal_side(value, "rows", &size.rows, err) < 0 ||
        take_terminal_side(value, "cols", &size.cols, err) < 0)
        return -1;
    *out = size;
    return 0;
}

static int parse_tty(const struct request_parser *parser, const json_t *value)
{
    if (json_is_object(value))
        return request_parse_terminal_size(value, &parser->request->terminal, parser->err);
    if (json_is_true(value))
        parser->request->terminal = (struct terminal_size){.rows = 24, .cols = 80};
    return json_is_boolean(value)
               ? 0
               : error_set(parser->err, "must be true, or such as {\"rows\": 24, \"cols\": 80}");
}

static int parse_input_file(const struct request_parser *parser, const json_t *value,
                            struct input_file *file)
{
    static const char *const fields[] = {"path", "content", "sha256", "executable", NULL};
    struct error *err = parser->err;
    if (json_check_fields(value, fields, err) < 0)
        return -1;
    if (take_workspace_path(parser, json_object_get(value, "path"), &file->path) < 0)
        return error_context(err, "path");
    if (!*file->path)
        return error_set(err, "path: must name a file");
    if (take_bytes(parser, json_object_get(value, "content"), &file->content, &file->length) < 0)
        return error_context(err, "content");
    const json_t *executable = json_object_get(value, "executable");
    if (executable && !json_is_boolean(executable))
        return error_set(err, "executable: must be true or false");
    file->executable = json_is_true(executable);

    const json_t *claimed = json_object_get(value, "sha256");
    sha256_hex(file->content, file->length, file->sha256);
    if (claimed && (json_string_length(claimed) != SHA256_HEX_SIZE - 1 ||
                    strcasecmp(json_string_value(claimed), file->sha256) != 0))
        return error_set(err, "sha256: does not match '%.200s', whose content has %s", file->path,
                         file->sha256);
    return 0;
}

static int parse_input_files(const struct request_parser *parser, const json_t *value)
{
    if (!json_is_array(value))
        return error_set(parser->err, "must be an array");
    AUTO_JSON *seen = json_object();
    for (size_t i = 0; i < json_array_size(value); i++) {
        struct input_file file = {0};
        if (parse_input_file(parser, json_array_get(value, i), &file) < 0)
            return error_context(parser->err, "item %zu", i);
        if (json_object_get(seen, file.path))
            return error_set(parser->err, "item %zu: '%.200s' is given twice", i, file.path);
        json_object_set_new(seen, file.path, json_true());
        LIST_PUSH(parser->arena, parser->request->inputs.files, file);
    }
    return 0;
}

static int parse_network_policy(const struct request_parser *parser, const json_t *value)
{
    static const char *const fields[] = {"mode", NULL};
    if (json_check_fields(value, fields, parser->err) < 0)
        return -1;
    const char *mode = "";
    if (take_text(parser, json_object_get(value, "mode"), &mode) < 0 ||
        (!text_equal(mode, "none") && !text_equal(mode, "policy")))
        return error_set(parser->err, "mode: must be \"none\" or \"policy\"");
    parser->request->forgoes_network = text_equal(mode, "none");
    return 0;
}

static int take_amount(const struct request_parser *parser, enum limit_id id, const json_t *value,
                       uint64_t *out)
{
    enum limit_unit unit = limit_kinds[id].unit;
    bool is_scaled = unit == UNIT_MILLISECONDS || unit == UNIT_THOUSANDTHS;
    double number = json_number_value(value) * (is_scaled ? 1000 : 1);
    if (!json_is_number(value) || number < 0)
        return error_set(parser->err, "must be a number, and not negative");
    uint64_t amount = number < JSON_MAX_INTEGER ? (uint64_t)llround(number) : UINT64_MAX;
    if (limit_check_range(id, amount, parser->err) < 0)
        return -1;
    if (!is_scaled && (double)amount != number)
        return error_set(parser->err, "must be a whole number");
    *out = amount;
    return 0;
}

static int parse_limit(const struct request_parser *parser, enum limit_id id, const json_t *value)
{
    uint64_t amount = 0;
    if (take_amount(parser, id, value, &amount) < 0)
        return -1;
    request_narrow(parser->request, id, amount);
    return 0;
}

static int parse_idle_seconds(const struct request_parser *parser, const json_t *value)
{
    return take_amount(parser, LIMIT_WALL, value, &parser->request->idle_ms);
}

static int take_flag(const struct request_parser *parser, const json_t *value, bool *out)
{
    *out = json_is_true(value);
    return json_is_boolean(value) ? 0 : error_set(parser->err, "must be true or false");
}

static int parse_auto_pause(const struct request_parser *parser, const json_t *value)
{
    return take_flag(parser, value, &parser->request->auto_pause);
}

static int parse_workspace_is_home(const struct request_parser *parser, const json_t *value)
{
    return take_flag(parser, value, &parser->request->workspace_is_home);
}

static int parse_auto_resume(const struct request_parser *parser, const json_t *value)
{
    return take_flag(parser, value, &parser->request->auto_resume);
}

static int parse_public_ports(const struct request_parser *parser, const json_t *value)
{
    return take_flag(parser, value, &parser->request->has_public_ports);
}

static int parse_limits(const struct request_parser *parser, const json_t *value)
{
    const char *fields[LIMIT_COUNT + 1] = {0};
    for (enum limit_id id = 0; id < LIMIT_COUNT; id++)
        fields[id] = limit_kinds[id].request_field;
    if (json_check_fields(value, fields, parser->err) < 0)
        return -1;
    for (enum limit_id id = 0; id < LIMIT_COUNT; id++) {
        const json_t *given = json_object_get(value, fields[id]);
        if (given && !json_is_null(given) && parse_limit(parser, id, given) < 0)
            return error_context(parser->err, "%s", fields[id]);
    }
    return 0;
}

int artifacts_declare(struct arena *arena, struct artifact_request *request, const char *pattern,
                      struct error *err)
{
    const char *relative = pattern;
    if (text_starts_with(pattern, ROOTFS_WORKSPACE "/"))
        relative += strlen(ROOTFS_WORKSPACE "/");
    const char *clean = path_clean_relative(arena, relative);
    if (clean && *pattern && pattern[strlen(pattern) - 1] == '/')
        clean = *clean ? path_join(arena, clean, "**") : "**";
    if (!clean || !*clean)
        return error_set(err, "'%.200s' names nothing inside the workspace", pattern);
    if (strlen(clean) > MAX_ARTIFACT_PATTERN_LENGTH)
        return error_set(err, "a pattern is longer than the cap of %d bytes",
                         MAX_ARTIFACT_PATTERN_LENGTH);
    if (request->patterns.count == MAX_ARTIFACT_PATTERNS)
        return error_set(err, "there are more than the cap of %d patterns", MAX_ARTIFACT_PATTERNS);
    LIST_PUSH(arena, request->patterns, clean);
    return 0;
}

static int parse_artifacts(const struct request_parser *parser, const json_t *value)
{
    if (!json_is_array(value))
        return error_set(parser->err, "must be an array");
    for (size_t i = 0; i < json_array_size(value); i++) {
        const char *pattern = "";
        if (take_text(parser, json_array_get(value, i), &pattern) < 0 ||
            artifacts_declare(parser->arena, &parser->request->artifacts, pattern, parser->err) < 0)
            return error_context(parser->err, "item %zu", i);
    }
    return 0;
}

static const struct {
    const char *name;
    int (*parse)(const struct request_parser *parser, const json_t *value);
    unsigned forms;
} fields[] = {
    {"task_id", parse_task_id, REQUEST_TASK},
    {"cell_id", parse_task_id, REQUEST_CELL},
    {"command", parse_command, REQUEST_TASK},
    {"cwd", parse_cwd, REQUEST_TASK},
    {"cwd", parse_default_cwd, REQUEST_CELL},
    {"image", parse_image, REQUEST_TASK | REQUEST_CELL},
    {"env", parse_env, REQUEST_TASK | REQUEST_CELL},
    {"labels", parse_labels, REQUEST_TASK | REQUEST_CELL},
    {"stdin", parse_stdin, REQUEST_TASK},
    {"keep_stdin", parse_keep_stdin, REQUEST_IN_CELL},
    {"tty", parse_tty, REQUEST_IN_CELL},
    {"input_files", parse_input_files, REQUEST_TASK | REQUEST_CELL},
    {"network_policy", parse_network_policy, REQUEST_TASK | REQUEST_CELL},
    {"limits", parse_limits, REQUEST_TASK | REQUEST_CELL},
    {"artifacts", parse_artifacts, REQUEST_TASK | REQUEST_CELL},
    {"idle_seconds", parse_idle_seconds, REQUEST_CELL},
    {"auto_pause", parse_auto_pause, REQUEST_CELL},
    {"workspace_is_home", parse_workspace_is_home, REQUEST_CELL},
    {"auto_resume", parse_auto_resume, REQUEST_CELL},
    {"public_ports", parse_public_ports, REQUEST_CELL},
};

static int parse_fields(const struct request_parser *parser, const json_t *object)
{
    const char *names[COUNT_OF(fields) + 1] = {0};
    for (size_t i = 0, count = 0; i < COUNT_OF(fields); i++)
        if (fields[i].forms & parser->form)
            names[count++] = fields[i].name;
    if (json_check_fields(object, names, parser->err) < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        const json_t *value = json_object_get(object, fields[i].name);
        if ((fields[i].forms & parser->form) && value && !json_is_null(value) &&
            fields[i].parse(parser, value) < 0)
            return error_context(parser->err, "%s", fields[i].name);
    }
    if ((parser->form & REQUEST_TASK) && !parser->request->argv)
        return error_set(parser->err, "'command' is required");
    return 0;
}

static bool nests_too_deeply(const char *text, size_t length)
{
    int depth = 0;
    bool in_string = false;
    for (size_t at = 0; at < length && depth <= MAX_REQUEST_DEPTH; at++) {
        if (text[at] == '"')
            in_string = !in_string;
        else if (in_string)
            at += text[at] == '\\';
        else
            depth += (text[at] == '[' || text[at] == '{') - (text[at] == ']' || text[at] == '}');
    }
    return depth > MAX_REQUEST_DEPTH;
}

static int check_text(const char *text, size_t length, struct error *err)
{
    if (length == 0)
        return error_set(err, "is empty; the smallest request is {\"command\": [\"true\"]}");
    if (length >= 2 && (!text[0] || !text[1] || (unsigned char)text[0] >= 0xfe))
        return error_set(err, "is UTF-16 or binary; save it as UTF-8");
    if (nests_too_deeply(text, length))
        return error_set(err, "nests deeper than the cap of %d levels", MAX_REQUEST_DEPTH);
    if (json_count_values(text, length) > MAX_REQUEST_VALUES)
        return error_set(err, "holds more than the cap of %d JSON values", MAX_REQUEST_VALUES);
    return 0;
}

static int request_parse_for(unsigned form, const char *project, struct arena *arena,
                             const char *name, const char *text, size_t length, struct request *out,
                             struct error *err)
{
    size_t mark = utf8_bom_length(text, length);
    *out = (struct request){.cwd = "", .stdin_bytes = ""};
    if (check_text(text + mark, length - mark, err) == 0) {
        json_error_t fault;
        AUTO_JSON *object =
            json_loadb(text + mark, length - mark,
                       JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY, &fault);
        if (!object)
            return error_coded(err, ERROR_INVALID_REQUEST, "%s:%d:%d: %s", name, fault.line,
                               fault.column, fault.text);
        if (parse_fields(&(struct request_parser){form, arena, out, err, project}, object) == 0)
            return 0;
    }
    error_context(err, "%s", name);
    return error_classify(err, ERROR_INVALID_REQUEST);
}

int request_parse(struct arena *arena, const char *name, const char *text, size_t length,
                  struct request *out, struct error *err)
{
    return request_parse_for(REQUEST_TASK, NULL, arena, name, text, length, out, err);
}

int request_parse_command(struct arena *arena, const char *project, const char *text, size_t length,
                          struct request *out, struct error *err)
{
    return request_parse_for(REQUEST_TASK | REQUEST_IN_CELL, project, arena, "request", text,
                             length, out, err);
}

int request_parse_cell(struct arena *arena, const char *name, const char *text, size_t length,
                       struct request *out, struct error *err)
{
    return length > 0 ? request_parse_for(REQUEST_CELL, NULL, arena, name, text, length, out, err)
                      : request_parse_for(REQUEST_CELL, NULL, arena, name, "{}", 2, out, err);
}
