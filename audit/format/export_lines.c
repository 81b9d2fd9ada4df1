#include "audit/format/export_lines.h"

#include <string.h>

#include "audit/format/record.h"
#include "base/text.h"

enum {
    MAX_LINE_LENGTH = MAX_RECORD_SIZE + 64 * 1024
};

void export_lines_free(struct export_lines *lines)
{
    text_reader_free(&lines->source);
    buffer_free(&lines->chunk);
    buffer_free(&lines->saved);
}

static int refill(struct export_lines *lines, struct error *err)
{
    int more = text_reader_next(&lines->source, &lines->chunk);
    lines->taken = 0;
    return more < 0 ? error_errno(err, "cannot read the export") : more;
}

static int read_saved(struct export_lines *lines, struct error *err)
{
    struct buffer *saved = &lines->saved;
    buffer_set_length(saved, 0);
    while (saved->length < MAX_LINE_LENGTH) {
        int more = lines->taken < lines->chunk.length ? 1 : refill(lines, err);
        if (more <= 0)
            return more < 0 ? -1 : saved->length > 0;
        const char *start = lines->chunk.data + lines->taken;
        size_t left = lines->chunk.length - lines->taken;
        const char *end = memchr(start, '\n', left);
        buffer_append(saved, start, end ? (size_t)(end - start) : left);
        lines->taken += end ? (size_t)(end - start) + 1 : left;
        if (end)
            break;
    }
    return 1;
}

/* No canonical line has a bare carriage return or starts with a byte-order mark, so drop both. */
int export_lines_next(struct export_lines *lines, bool may_start_file, struct error *err)
{
    do {
        int more = read_saved(lines, err);
        if (more <= 0)
            return more;
        lines->line = buffer_text(&lines->saved);
        lines->length = lines->saved.length;
        size_t mark = may_start_file ? utf8_bom_length(lines->line, lines->length) : 0;
        lines->line += mark;
        lines->length -= mark;
        if (lines->length > 0 && lines->line[lines->length - 1] == '\r')
            lines->length--;
    } while (lines->length == 0);
    return 1;
}
