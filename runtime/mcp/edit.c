#include "runtime/mcp/edit.h"

#include <string.h>

#include "base/text.h"

enum {
    MAX_LISTED_MATCHES = 5
};

static const char *find(const struct buffer *content, size_t from, const struct buffer *text)
{
    return memmem(buffer_text(content) + from, content->length - from, buffer_text(text),
                  text->length);
}

static size_t count_of(const char *wanted, const char *bytes, size_t length)
{
    size_t count = 0;
    for (const char *at = bytes;
         (at = memmem(at, length - (size_t)(at - bytes), wanted, strlen(wanted))); at++)
        count++;
    return count;
}

/* A model seldom types CR. If it does, or the file has LF lines that match, it means what it says.
 */
static bool means_crlf(const struct buffer *content, const struct buffer *old)
{
    size_t crlf_count = count_of("\r\n", buffer_text(content), content->length);
    if (crlf_count == 0 || memchr(old->data, '\r', old->length))
        return false;
    const char *match = find(content, 0, old);
    if (!match)
        return true;
    if (count_of("\n", old->data + 1, old->length - 1) > 0)
        return false;
    const char *newline = memchr(match, '\n', content->length - (size_t)(match - content->data));
    newline = newline ? newline : memrchr(content->data, '\n', content->length);
    return newline > content->data && newline[-1] == '\r';
}

static void convert_to_crlf(struct buffer *text)
{
    struct buffer converted = {0};
    for (size_t i = 0; i < text->length; i++) {
        if (text->data[i] == '\n' && (i == 0 || text->data[i - 1] != '\r'))
            buffer_putc(&converted, '\r');
        buffer_putc(&converted, text->data[i]);
    }
    buffer_free(text);
    *text = converted;
}

/* Matches that overlap count too, since either could be the one that was meant. */
static int check_unique(const struct buffer *content, const struct buffer *old, const char *match,
                        struct error *err)
{
    AUTO_BUFFER struct buffer lines = {0};
    size_t count = 0;
    for (; match && count < MAX_LISTED_MATCHES; count++) {
        size_t offset = (size_t)(match - content->data);
        buffer_printf(&lines, "%s%zu", count ? ", " : "",
                      1 + count_of("\n", content->data, offset));
        match = find(content, offset + 1, old);
    }
    return count == 1 ? 0
                      : error_set(err,
                                  "old_string: occurs more than once, on lines %s%s; add some of "
                                  "the text around it",
                                  lines.data, match ? " and more" : "");
}

int edit_make_write(const json_t *arguments, const struct buffer *content, struct buffer *body,
                    struct error *err)
{
    AUTO_BUFFER struct buffer old = {0};
    AUTO_BUFFER struct buffer new = {0};
    json_bytes_decode(json_object_get(arguments, "old_string"), &old);
    json_bytes_decode(json_object_get(arguments, "new_string"), &new);
    /* One letter would match there, and any change of length would garble the rest. */
    if (text_starts_with(buffer_text(content), "\xff\xfe") ||
        text_starts_with(buffer_text(content), "\xfe\xff"))
        return error_set(err,
                         "the file is UTF-16; convert it with iconv, or run a command to edit it");
    if (means_crlf(content, &old)) {
        convert_to_crlf(&old);
        convert_to_crlf(&new);
    }
    bool is_utf8 = utf8_is_valid(buffer_text(content), content->length);
    const char *match = find(content, 0, &old);
    if (!match)
        return error_set(err, "old_string: is not in the file; %s",
                         is_utf8
                             ? "it must match exactly, with its spaces and tabs"
                             : "the file is not UTF-8, so match only its ASCII, or run a command");
    if (check_unique(content, &old, match, err) < 0)
        return -1;
    if (!is_utf8 && text_is_ascii(old.data, old.length) &&
        !text_is_ascii(buffer_text(&new), new.length))
        return error_set(err, "new_string: is not ASCII, and the file is not UTF-8, so the edit "
                              "would mix two encodings; run a command instead");
    size_t start = (size_t)(match - content->data);
    buffer_puts(body, json_get_string(arguments, "path"));
    buffer_putc(body, '\0');
    buffer_append(body, content->data, start);
    buffer_append(body, buffer_text(&new), new.length);
    buffer_append(body, match + old.length, content->length - start - old.length);
    return 0;
}
