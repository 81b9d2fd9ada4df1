#include "programs/sealcell/audit/report/html.h"

#include <string.h>

#include "base/text.h"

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
