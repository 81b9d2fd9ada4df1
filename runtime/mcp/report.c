#include "runtime/mcp/report.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/memory.h"
#include "base/text.h"
#include "runtime/mcp/picture.h"

enum {
    SHOWN_AT_EACH_END = 8 * 1024, /* of a stream */
    PAGE_SIZE_OF_FILE = 64 * 1024,
    MAX_PICTURE_SIZE = 3 * 1024 * 1024, /* as base64, within the 5 MB that some models take */
    MAX_SHOWN_FILES = 500,
    MAX_SHOWN_DENIALS = 10
};

static void add_text(json_t *result, const char *bytes, size_t length)
{
    AUTO_BUFFER struct buffer text = {0};
    utf8_append_repaired(&text, bytes, length);
    json_array_append_new(
        json_object_get(result, "content"),
        json_pack("{s:s, s:s%}", "type", "text", "text", buffer_text(&text), text.length));
}

json_t *report_text(const struct buffer *text, bool is_error)
{
    json_t *result = json_pack("{s:[], s:b}", "content", "isError", is_error);
    add_text(result, buffer_text(text), text->length);
    return result;
}

json_t *report_error(const char *message)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_puts(&text, message);
    return report_text(&text, true);
}

static void append_stream(const json_t *answer, const char *name, const char *exact_name,
                          struct buffer *out)
{
    const char *text = json_get_string(answer, name);
    size_t length = json_string_length(json_object_get(answer, name));
    if (length == 0)
        return;
    buffer_printf(out, "%s--- %s%s ---\n", out->data[out->length - 1] == '\n' ? "" : "\n", name,
                  json_object_get(answer, exact_name)
                      ? " (not UTF-8; for the exact bytes, send it to a file)"
                      : "");
    size_t tail = 0;
    if (length > 2 * (size_t)SHOWN_AT_EACH_END) {
        size_t head = utf8_character_start(text, SHOWN_AT_EACH_END);
        tail = utf8_character_start(text, length - SHOWN_AT_EACH_END);
        buffer_append(out, text, head);
        buffer_printf(out, "\n[%zu bytes left out; to see them, send the output to a file]\n",
                      tail - head);
    }
    buffer_append(out, text + tail, length - tail);
}

void report_output(const json_t *answer, struct buffer *out)
{
    append_stream(answer, "stdout", "stdout_base64", out);
    append_stream(answer, "stderr", "stderr_base64", out);
}

static void append_ending(const json_t *answer, struct buffer *out)
{
    static const struct {
        const char *reason, *phrase;
    } phrases[] = {
        {"wall_time", "a time limit was reached"},
        {"cpu_time", "the CPU time limit was reached"},
        {"memory", "memory ran out"},
        {"output", "the output limit was passed"},
        {"disk", "the disk was nearly full"},
        {"syscall", "a forbidden syscall was made"},
    };
    const char *reason = json_get_string(answer, "reason");
    const char *error = json_get_string(json_object_get(answer, "error"), "message");
    const char *phrase = error ? error : reason;
    for (size_t i = 0; i < COUNT_OF(phrases); i++)
        phrase = text_equal(reason, phrases[i].reason) ? phrases[i].phrase : phrase;
    if (text_equal(reason, "exited"))
        buffer_printf(out, "exit code %" PRId64, json_get_integer(answer, "exit_code"));
    else if (text_equal(reason, "signaled"))
        buffer_printf(out, "killed by signal %" PRId64, json_get_integer(answer, "signal"));
    else
        buffer_puts(out, phrase ? phrase : "its supervisor died");
}

static void append_hint(const json_t *answer, struct buffer *out)
{
    const char *hint = json_get_string(answer, "hint");
    if (hint)
        buffer_printf(out, "\nhint: %s", hint);
}

static void append_denials(const json_t *denials, struct buffer *out)
{
    size_t count = json_array_size(denials);
    for (size_t i = 0; i < count && i < MAX_SHOWN_DENIALS; i++) {
        const json_t *denial = json_array_get(denials, i);
        const char *line = json_get_string(denial, "allow_with");
        buffer_printf(out, "\ndenied by the policy: %s %s", json_get_string(denial, "kind"),
                      json_get_string(denial, "name"));
        if (line)
            buffer_printf(out, "; the operator can allow it with: %s", line);
    }
    if (count > MAX_SHOWN_DENIALS)
        buffer_printf(out, "\nand %zu more denials", count - MAX_SHOWN_DENIALS);
}

json_t *report_run(const json_t *arguments, const struct ipc_msg *answer)
{
    (void)arguments;
    AUTO_JSON *ran = ipc_msg_json(answer);
    AUTO_BUFFER struct buffer text = {0};
    const char *reason = json_get_string(ran, "reason");
    append_ending(ran, &text);
    if (text_equal(reason, "wall_time"))
        buffer_puts(&text, ", so the command was killed; timeout_seconds sets it");
    append_hint(ran, &text);
    append_denials(json_object_get(ran, "denials"), &text);
    if (json_is_true(json_object_get(ran, "truncated")))
        buffer_printf(&text,
                      "\nit wrote %" PRId64 " bytes, and those past the output limit are lost",
                      json_get_integer(json_object_get(ran, "usage"), "output_bytes"));
    report_output(ran, &text);
    return report_text(&text, !text_equal(reason, "exited") || json_get_integer(ran, "exit_code"));
}

static json_t *report_picture(const struct buffer *file, const char *type)
{
    struct error err;
    if (file->length <= MAX_PICTURE_SIZE)
        return json_pack("{s:[{s:s, s:o, s:s}], s:b}", "content", "type", "image", "data",
                         json_base64(file->data, file->length), "mimeType", type, "isError", false);
    error_set(&err,
              "The picture has %zu bytes, over the cap of %d MiB. Make a smaller copy to see it; "
              "for its bytes, set encoding to base64.",
              file->length, MAX_PICTURE_SIZE >> 20);
    return report_error(err.message);
}

/* A note goes in a block of its own, so that the first is only the file's content. */
json_t *report_read(const json_t *arguments, const struct ipc_msg *answer)
{
    const char *content = buffer_text(&answer->body);
    size_t size = answer->body.length;
    size_t start = (size_t)json_get_integer(arguments, "offset");
    AUTO_BUFFER struct buffer page = {0};
    AUTO_BUFFER struct buffer note = {0};
    bool wants_bytes = text_equal(json_get_string(arguments, "encoding"), "base64");
    const char *type = wants_bytes || start > 0 ? NULL : picture_type(&answer->body);
    if (type)
        return report_picture(&answer->body, type);
    if (start > size) {
        buffer_printf(&note, "offset: the file has only %zu bytes", size);
        return report_text(&note, true);
    }
    size_t end = MIN(start + PAGE_SIZE_OF_FILE, size);
    if (!wants_bytes && utf8_is_valid(content, size)) {
        start = utf8_character_start(content, start);
        end = utf8_character_start(content, end);
        buffer_append(&page, content + start, end - start);
    } else {
        end = MIN(start + PAGE_SIZE_OF_FILE / 4 * 3, size);
        AUTO_JSON *encoded = json_base64(content + start, end - start);
        buffer_puts(&page, json_string_value(encoded));
        if (!wants_bytes)
            buffer_puts(&note, "The file is not UTF-8, so that is base64.");
    }
    if (end < size)
        buffer_printf(&note, "%sThe file has %zu bytes; for more, use offset %zu.",
                      note.length > 0 ? " " : "", size, end);
    json_t *result = report_text(&page, false);
    if (note.length > 0)
        add_text(result, note.data, note.length);
    return result;
}

json_t *report_write(const json_t *arguments, const struct ipc_msg *answer)
{
    (void)arguments;
    AUTO_JSON *file = ipc_msg_json(answer);
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "wrote %" PRId64 " bytes to %s", json_get_integer(file, "size"),
                  json_get_string(file, "path"));
    return report_text(&text, false);
}

static void append_entry(const json_t *file, struct buffer *out)
{
    AUTO_BUFFER struct buffer name = {0};
    const char *type = json_get_string(file, "type");
    json_bytes_decode(json_object_get(file, "name"), &name);
    text_append_printable(out, buffer_text(&name), name.length);
    if (text_equal(type, "file"))
        buffer_printf(out, " (%" PRId64 " bytes)\n", json_get_integer(file, "size"));
    else if (text_equal(type, "folder"))
        buffer_puts(out, "/\n");
    else
        buffer_puts(out, text_equal(type, "link") ? " (link)\n" : " (pipe, socket or device)\n");
}

json_t *report_list(const json_t *arguments, const struct ipc_msg *answer)
{
    (void)arguments;
    AUTO_JSON *listing = ipc_msg_json(answer);
    AUTO_BUFFER struct buffer text = {0};
    const json_t *files = json_object_get(listing, "files");
    size_t count = json_array_size(files);
    for (size_t i = 0; i < count && i < MAX_SHOWN_FILES; i++)
        append_entry(json_array_get(files, i), &text);
    if (count > MAX_SHOWN_FILES)
        buffer_printf(&text, "[%s%zu more; to search them, run ls or find]",
                      json_is_true(json_object_get(listing, "truncated")) ? "over " : "",
                      count - MAX_SHOWN_FILES);
    if (count == 0)
        buffer_puts(&text, "[the folder is empty]");
    return report_text(&text, false);
}

static bool has_checkpoint(const json_t *result, const char *when)
{
    return json_is_object(json_object_get(json_object_get(result, "workspace"), when));
}

bool result_leaves_checkpoint(const json_t *result)
{
    return has_checkpoint(result, "before") || has_checkpoint(result, "after");
}

void report_add_notes(json_t *result, const json_t *notes)
{
    for (size_t i = 0; i < json_array_size(notes); i++) {
        AUTO_BUFFER struct buffer text = {0};
        buffer_printf(&text, "note: %s", json_string_value(json_array_get(notes, i)));
        add_text(result, text.data, text.length);
    }
}

void report_cell_end(const json_t *result, bool has_project, struct buffer *out)
{
    const json_t *error = json_object_get(result, "error");
    enum error_code code = json_get_error_code(error);
    /* A project is edited in place, and its checkpoints serve only undo. */
    bool is_unsaved =
        !has_project && (code == ERROR_CHECKPOINT_FAILED || code == ERROR_WORKSPACE_FENCED);
    AUTO_JSON *ending = json_deep_copy(result);
    if (is_unsaved) {
        buffer_printf(out, REPORT_UNSAVED " (%s). ", json_get_string(error, "message"));
        json_object_del(ending, "error");
    }
    buffer_puts(out, "The sandbox has ended: ");
    append_ending(ending, out);
    append_hint(result, out);
    buffer_puts(out, "\nIts processes are gone, and so are its files outside the workspace.");
    if (has_checkpoint(result, "after"))
        buffer_puts(out, " The workspace was saved.");
    if (has_project)
        buffer_puts(out, " The project's files stay as they are.");
}
