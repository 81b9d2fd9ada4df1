/* The process service's requests. The cell checks again whatever is passed on. */
#include <signal.h>
#include <string.h>

#include "base/text.h"
#include "programs/frontend/e2b/process.h"

enum {
    DEFAULT_ROWS = 24,
    DEFAULT_COLS = 80
};

/* Reads a field that is a message, and may have only the known fields. It may be absent. */
static int get_part(const json_t *message, const char *name, const char *const *known, json_t **out,
                    struct error *err)
{
    *out = NULL;
    if (connect_get_object(message, name, out, err) < 0)
        return -1;
    return connect_check_fields(*out, known, err) < 0 ? error_context(err, "%s", name) : 0;
}

json_t *process_read_selector(const json_t *message, struct error *err)
{
    json_t *selector;
    const char *tag = NULL;
    uint32_t pid = 0;
    if (get_part(message, "process", (const char *[]){"pid", "tag", NULL}, &selector, err) < 0 ||
        connect_get_uint32(selector, "pid", &pid, err) < 0 ||
        connect_get_text(selector, "tag", &tag, err) < 0)
        return NULL;
    if (!tag == !connect_field(selector, "pid")) {
        error_set(err, "process: must have either a pid or a tag");
        return NULL;
    }
    return tag ? json_pack("{s:s+}", "label", PROCESS_TAG_LABEL "=", tag)
               : json_pack("{s:I}", "pid", (json_int_t)pid);
}

/* Protobuf leaves a zero out, so a side of zero is one that was not given. */
json_t *process_read_terminal(const json_t *message, struct error *err)
{
    json_t *pty, *size;
    uint32_t rows = 0, cols = 0;
    if (get_part(message, "pty", (const char *[]){"size", NULL}, &pty, err) < 0 ||
        get_part(pty, "size", (const char *[]){"rows", "cols", NULL}, &size, err) < 0 ||
        connect_get_uint32(size, "rows", &rows, err) < 0 ||
        connect_get_uint32(size, "cols", &cols, err) < 0)
        return NULL;
    return json_pack("{s:I, s:I}", "rows", (json_int_t)(rows ? rows : DEFAULT_ROWS), "cols",
                     (json_int_t)(cols ? cols : DEFAULT_COLS));
}

static json_t *read_words(const json_t *config, struct error *err)
{
    json_t *args = connect_field(config, "args");
    const char *program = "";
    if (connect_get_text(config, "cmd", &program, err) < 0)
        return NULL;
    bool are_strings = !args || json_is_array(args);
    for (size_t i = 0; i < json_array_size(args); i++)
        are_strings &= json_is_string(json_array_get(args, i));
    if (!*program || !are_strings) {
        error_set(err, *program ? "args: must be an array of strings" : "cmd: must name a program");
        return NULL;
    }
    json_t *words = json_pack("[s]", program);
    json_array_extend(words, args);
    return words;
}

/* A sandbox's home is its workspace, from where a relative path is taken. */
static int read_cwd(const json_t *config, const char **out, struct error *err)
{
    const char *cwd = "";
    if (connect_get_text(config, "cwd", &cwd, err) < 0)
        return -1;
    if (*cwd == '~' && cwd[1] && cwd[1] != '/')
        return error_set(err, "cwd: only this user's home can be written with '~'");
    if (*cwd == '~') {
        cwd += 1 + strspn(cwd + 1, "/");
        cwd = *cwd ? cwd : ".";
    }
    *out = *cwd ? cwd : NULL;
    return 0;
}

json_t *process_read_start(const json_t *message, const char **cwd, struct error *err)
{
    static const char *const fields[] = {"process", "pty", "tag", "stdin", NULL};
    static const char *const config_fields[] = {"cmd", "args", "envs", "cwd", NULL};
    json_t *config, *variables = NULL;
    const char *tag = NULL;
    bool keeps_stdin = true;
    if (connect_check_fields(message, fields, err) < 0 ||
        get_part(message, "process", config_fields, &config, err) < 0 ||
        connect_get_object(config, "envs", &variables, err) < 0 || read_cwd(config, cwd, err) < 0 ||
        connect_get_text(message, "tag", &tag, err) < 0 ||
        connect_get_bool(message, "stdin", &keeps_stdin, err) < 0)
        return NULL;
    AUTO_JSON *words = read_words(config, err);
    AUTO_JSON *terminal = NULL;
    if (!words ||
        (connect_field(message, "pty") && !(terminal = process_read_terminal(message, err))))
        return NULL;
    return json_pack("{s:O, s:O*, s:O*, s:b, s:o*}", "command", words, "env", variables, "tty",
                     terminal, "keep_stdin", keeps_stdin, "labels",
                     tag ? json_pack("{s:s}", PROCESS_TAG_LABEL, tag) : NULL);
}

json_t *process_read_signal(const json_t *message, struct error *err)
{
    static const struct {
        const char *name;
        int number;
    } signals[] = {{"SIGNAL_SIGTERM", SIGTERM}, {"SIGNAL_SIGKILL", SIGKILL}};
    const json_t *value = connect_field(message, "signal");
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        if (text_equal(json_string_value(value), signals[i].name) ||
            json_integer_value(value) == signals[i].number)
            return json_pack("{s:i}", "signal", signals[i].number);
    error_set(err, "signal: must be SIGNAL_SIGTERM or SIGNAL_SIGKILL");
    return NULL;
}

/* A command has one input, whether that is a pipe or a terminal, so either field feeds it. */
int process_read_input(const json_t *message, struct buffer *out, struct error *err)
{
    json_t *input;
    if (get_part(message, "input", (const char *[]){"stdin", "pty", NULL}, &input, err) < 0)
        return -1;
    if (!connect_field(input, "stdin") == !connect_field(input, "pty"))
        return error_set(err, "input: must have either stdin or pty");
    return connect_get_bytes(input, connect_field(input, "pty") ? "pty" : "stdin", out, err);
}
