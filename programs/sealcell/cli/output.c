#include "programs/sealcell/cli/output.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

bool cli_wants_colour(FILE *stream)
{
    const char *no_colour = getenv("NO_COLOR");
    return !(no_colour && *no_colour) && !text_equal(getenv("TERM"), "dumb") &&
           isatty(fileno(stream));
}

void cli_print_json(const json_t *value)
{
    AUTO_BUFFER struct buffer line = {0};
    json_append_canonical(&line, value);
    buffer_putc(&line, '\n');
    fwrite(line.data, 1, line.length, stdout);
}

void cli_print_line(FILE *stream, const char *format, ...)
{
    AUTO_BUFFER struct buffer raw = {0};
    AUTO_BUFFER struct buffer line = {0};
    va_list args;
    va_start(args, format);
    buffer_vprintf(&raw, format, args);
    va_end(args);
    text_append_printable(&line, raw.data, raw.length);
    buffer_putc(&line, '\n');
    fwrite(line.data, 1, line.length, stream);
}

static int failure_status(const struct invocation *invocation)
{
    int status = invocation->command->failure_status;
    return status ? status : EXIT_CANNOT_TELL;
}

int cli_fail(const struct invocation *invocation, const struct error *err)
{
    if (invocation->json) {
        AUTO_JSON *reply = json_pack("{s:o}", "error", json_from_error(err));
        cli_print_json(reply);
    } else {
        cli_print_line(stderr, "sealcell: %s", err->message);
    }
    return failure_status(invocation);
}

int cli_fail_with_diagnostics(const struct invocation *invocation, const struct error *err,
                              const struct diagnostics *diags)
{
    if (diags->error_count == 0)
        return cli_fail(invocation, err);
    if (invocation->json) {
        AUTO_JSON *reply = json_pack("{s:o}", "error", json_from_error(err));
        json_object_set_new(json_object_get(reply, "error"), "diagnostics",
                            diagnostics_to_json(diags));
        cli_print_json(reply);
    } else {
        AUTO_BUFFER struct buffer report = {0};
        diagnostics_render(diags, cli_wants_colour(stderr), &report);
        fputs(buffer_text(&report), stderr);
    }
    return failure_status(invocation);
}

const char *cli_field(const json_t *object, const char *key)
{
    const char *text = json_get_string(object, key);
    return text ? text : "-";
}

void cli_append_value(struct buffer *out, const json_t *value)
{
    AUTO_BUFFER struct buffer raw = {0};
    if (!json_bytes_decode(value, &raw))
        json_append_canonical(&raw, value);
    text_append_printable(out, raw.data, raw.length);
}

void cli_append_command(struct buffer *out, const json_t *command)
{
    for (size_t i = 0; i < json_array_size(command); i++) {
        AUTO_BUFFER struct buffer word = {0};
        if (i > 0)
            buffer_putc(out, ' ');
        if (json_bytes_decode(json_array_get(command, i), &word) &&
            strlen(buffer_text(&word)) == word.length)
            text_append_shell_word(out, buffer_text(&word));
        else
            cli_append_value(out, json_array_get(command, i));
    }
}

void cli_print_document(const char *text)
{
    if (!isatty(STDOUT_FILENO)) {
        fputs(text, stdout);
        return;
    }
    while (*text) {
        size_t length = strcspn(text, "\n");
        cli_print_line(stdout, "%.*s", (int)length, text);
        text += length + (text[length] == '\n');
    }
}
