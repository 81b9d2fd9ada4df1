#include "runtime/streams/notice.h"

#include <termios.h>

/* A program that reads single keys also redraws by position, and a new line would shift that. */
static bool draws_the_screen(const struct terminal *terminal, const struct escape_filter *filter)
{
    struct termios modes;
    return filter->modes.alternate_screen || tcgetattr(terminal->master, &modes) < 0 ||
           !(modes.c_lflag & ICANON);
}

/* Saving the cursor also saves the attributes and the character set. */
static void append_over_top_row(const char *text, int columns, struct buffer *out)
{
    buffer_printf(out, "\a\0337\033[H\033(B\017\033[0;7m%.*s\033[0m\033[K\0338",
                  columns > 1 ? columns - 1 : -1, text);
}

bool notice_show(struct streams *streams, const char *text)
{
    const struct terminal *terminal = &streams->terminal;
    size_t stream = terminal->use == TERMINAL_SHARED ? OUTPUT_SHARED_TERMINAL : 0;
    struct output_stream *queue = &streams->outputs[streams->outputs[stream].queue];
    if (queue->filter.state != IN_TEXT || queue->filter.continuations > 0)
        return false;
    if (draws_the_screen(terminal, &queue->filter))
        append_over_top_row(text, terminal->size.ws_col, &queue->pending);
    else
        buffer_printf(&queue->pending, "\a\r\n%s\r\n", text);
    return true;
}
