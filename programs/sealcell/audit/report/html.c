#include "programs/sealcell/audit/report/html.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "programs/sealcell/audit/timeline/timeline.h"
#include "programs/sealcell/cli/output.h"

enum {
    MAX_LINES = 1000
};

static void append_text(struct buffer *page, const char *text)
{
    AUTO_BUFFER struct buffer printable = {0};
    text_append_printable(&printable, text, strlen(text));
    for (const char *at = buffer_text(&printable); *at; at++) {
        if (strchr("<>&\"'", *at))
            buffer_printf(page, "&#%d;", *at);
        else
            buffer_putc(page, *at);
    }
}

void html_append(struct buffer *page, const char *markup, const char *const *texts)
{
    for (; *markup; markup++) {
        if (*markup == '$')
            append_text(page, *texts++);
        else
            buffer_putc(page, *markup);
    }
}

void html_append_lines(struct buffer *page, const char *text)
{
    AUTO_ARENA struct arena arena = {0};
    size_t lines = 0;
    buffer_puts(page, "<pre>");
    for (; *text; lines++) {
        size_t length = strcspn(text, "\n");
        if (lines < MAX_LINES)
            HTML(page, "$\n", arena_strndup(&arena, text, length));
        text += length + (text[length] == '\n');
    }
    buffer_puts(page, "</pre>");
    if (lines > MAX_LINES)
        buffer_printf(page, "<p class=\"warning\">%zu more lines are left out.</p>",
                      lines - MAX_LINES);
}

const char *report_number(const struct report *report, uint64_t value)
{
    return arena_printf(report->arena, "%" PRIu64, value);
}

const char *report_counted(const struct report *report, uint64_t count, const char *noun)
{
    return timeline_counted(report->arena, count, noun);
}

/* Records are numbered from 0 on every node, so the node's place is part of it. */
const char *report_anchor(const struct report *report, const json_t *fields)
{
    const char *first = report_number(report, (uint64_t)json_get_integer(fields, "first"));
    if (!report->fleet)
        return first;
    return arena_printf(report->arena, "%s-%" PRId64, first,
                        json_get_integer(fields, "node_place"));
}

void report_append_node(const json_t *fields, struct buffer *page)
{
    if (json_get_string(fields, "node"))
        HTML(page, " <span class=\"dim\">on <bdi>$</bdi></span>", cli_field(fields, "node"));
}

const char *report_time(const struct report *report, const char *timestamp)
{
    return strlen(timestamp) > DATE_LENGTH
               ? arena_printf(report->arena, "%.10s %.8s", timestamp, timestamp + DATE_LENGTH + 1)
               : timestamp;
}
