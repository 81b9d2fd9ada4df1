/* Diagnostics as text for a terminal, and as JSON. */
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <wchar.h>

#include "policy-lang/diagnostics/diagnostics.h"

enum {
    TAB_WIDTH = 4,
    /* Of a long line, this many bytes are shown before and from the caret. */
    BYTES_BEFORE = 100,
    BYTES_AFTER = 120
};

#define BOLD "\033[1m"
#define RED "\033[1;31m"
#define MAGENTA "\033[1;35m"
#define CYAN "\033[1;36m"
#define PLAIN "\033[0m"

struct page {
    struct buffer *out;
    bool colour;
};

static void ink(const struct page *page, const char *code)
{
    if (page->colour)
        buffer_puts(page->out, code);
}

static void put_printable(const struct page *page, const char *text)
{
    text_append_printable(page->out, text, strlen(text));
}

static bool ends_line(char byte)
{
    return byte == '\n' || byte == '\r';
}

static size_t line_start(struct span span)
{
    size_t at = span.offset;
    while (at > 0 && !ends_line(span.source->text[at - 1]))
        at--;
    return at;
}

static size_t character_size(const struct source *source, size_t at)
{
    uint32_t character;
    return MAX(utf8_decode(source->text + at, source->length - at, &character), 1);
}

size_t span_column(struct span span)
{
    size_t column = 1;
    for (size_t at = line_start(span); at < span.offset; at += character_size(span.source, at))
        column++;
    return column;
}

/* Shows one character at `column`, and returns how many columns it took. */
static size_t show_character(struct buffer *out, const char *bytes, size_t size, size_t column)
{
    size_t before = out->length;
    if (*bytes == '\t')
        buffer_printf(out, "%*s", (int)(TAB_WIDTH - column % TAB_WIDTH), "");
    else
        text_append_printable(out, bytes, size);
    uint32_t character;
    if (utf8_decode(out->data + before, out->length - before, &character) == 1)
        return out->length - before;
    int width = wcwidth((wchar_t)character);
    return width < 0 ? 1 : (size_t)width;
}

static void show_excerpt(const struct page *page, struct span span, const char *colour)
{
    const struct source *source = span.source;
    size_t start = line_start(span);
    size_t at = start;
    while (at + BYTES_BEFORE < span.offset)
        at += character_size(source, at);
    size_t margin_from = page->out->length;
    buffer_printf(page->out, "%5u", span.line);
    int margin = (int)(page->out->length - margin_from);
    buffer_puts(page->out, at > start ? " | ..." : " | ");

    size_t column = at > start ? strlen("...") : 0;
    size_t caret = column;
    size_t underline_end = column;
    for (; at < source->length && !ends_line(source->text[at]); at += character_size(source, at)) {
        if (at >= span.offset + BYTES_AFTER) {
            buffer_puts(page->out, "...");
            break;
        }
        column += show_character(page->out, source->text + at, character_size(source, at), column);
        if (at < span.offset)
            caret = column;
        if (at < span.offset + span.length)
            underline_end = column;
    }
    buffer_printf(page->out, "\n%*s | %*s", margin, "", (int)caret, "");
    ink(page, colour);
    buffer_putc(page->out, '^');
    for (size_t i = caret + 1; i < underline_end; i++)
        buffer_putc(page->out, '~');
    ink(page, PLAIN);
    buffer_putc(page->out, '\n');
}

static void show_diagnostic(const struct page *page, const struct diagnostic *diagnostic)
{
    const char *colour = diagnostic->is_error ? RED : MAGENTA;
    struct span span = diagnostic->span;
    if (span.source) {
        ink(page, BOLD);
        put_printable(page, span.source->name);
        buffer_printf(page->out, ":%u:%zu: ", span.line, span_column(span));
    }
    ink(page, colour);
    buffer_puts(page->out, diagnostic->is_error ? "error: " : "warning: ");
    ink(page, PLAIN);
    put_printable(page, diagnostic->message);
    if (diagnostic->lint && !diagnostic->is_error)
        buffer_printf(page->out, " [%s]", diagnostic->lint);
    buffer_putc(page->out, '\n');
    if (span.source && !diagnostic->hides_line)
        show_excerpt(page, span, colour);
    if (diagnostic->help) {
        ink(page, CYAN);
        buffer_puts(page->out, "help: ");
        ink(page, PLAIN);
        put_printable(page, diagnostic->help);
        buffer_putc(page->out, '\n');
    }
}

struct placed {
    const struct diagnostic *diagnostic;
    size_t source_rank;
};

static int compare_placed(const void *left_item, const void *right_item)
{
    const struct placed *left = left_item;
    const struct placed *right = right_item;
    if (left->source_rank != right->source_rank)
        return left->source_rank < right->source_rank ? -1 : 1;
    if (left->diagnostic->span.offset != right->diagnostic->span.offset)
        return left->diagnostic->span.offset < right->diagnostic->span.offset ? -1 : 1;
    return left->diagnostic < right->diagnostic ? -1 : 1;
}

/* Each stage finds its own errors, but a reader goes through a file from the top. */
static struct placed *in_reading_order(const struct diagnostics *diags)
{
    const struct diagnostic *all = diags->list.items;
    struct placed *order = must_resize(NULL, diags->list.count, sizeof *order);
    for (size_t i = 0; i < diags->list.count; i++) {
        size_t first = 0;
        while (all[first].span.source != all[i].span.source)
            first++;
        order[i] = (struct placed){&all[i], first};
    }
    qsort(order, diags->list.count, sizeof *order, compare_placed);
    return order;
}

static void show_dropped(struct buffer *out, size_t count, const char *kind)
{
    if (count > MAX_DIAGNOSTICS)
        buffer_printf(out, "%ss not shown: %zu more\n", kind, count - MAX_DIAGNOSTICS);
}

void diagnostics_render(const struct diagnostics *diags, bool colour, struct buffer *out)
{
    if (diags->list.count == 0)
        return;
    /* wcwidth knows only the characters of the current locale. */
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    locale_t previous = uselocale(utf8);
    AUTO_FREE struct placed *order = in_reading_order(diags);
    for (size_t i = 0; i < diags->list.count; i++)
        show_diagnostic(&(struct page){out, colour}, order[i].diagnostic);
    show_dropped(out, diags->error_count, "error");
    show_dropped(out, diags->warning_count, "warning");
    uselocale(previous);
    if (utf8)
        freelocale(utf8);
}

static json_t *diagnostic_to_json(const struct diagnostic *diagnostic)
{
    struct span span = diagnostic->span;
    return json_pack("{s:s, s:o, s:o, s:o, s:o, s:o, s:s*}", "severity",
                     diagnostic->is_error ? "error" : "warning", "file",
                     json_message(span.source ? span.source->name : NULL), "line",
                     span.source ? json_integer(span.line) : json_null(), "column",
                     span.source ? json_integer((json_int_t)span_column(span)) : json_null(),
                     "message", json_message(diagnostic->message), "help",
                     json_message(diagnostic->help), "lint", diagnostic->lint);
}

json_t *diagnostics_to_json(const struct diagnostics *diags)
{
    json_t *array = json_array();
    AUTO_FREE struct placed *order = in_reading_order(diags);
    for (size_t i = 0; i < diags->list.count; i++)
        json_array_append_new(array, diagnostic_to_json(order[i].diagnostic));
    return array;
}
