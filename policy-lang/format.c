/* The author chooses where lines break; spaces, indents and lines that are too long are ours. */
#include "policy-lang/format.h"

#include <string.h>

#include "policy-lang/format_tokens.h"

enum {
    INDENT = 4,
    FURTHEST_ALIGNMENT = 48
};

struct printer {
    const struct format_token *next, *end;
    struct buffer *out;
    size_t column, lines;
};

static size_t width_of(const char *text)
{
    size_t width = 0;
    for (; *text; text++)
        width += (*text & 0xc0) != 0x80;
    return width;
}

static void put(struct printer *printer, const char *text)
{
    buffer_puts(printer->out, text);
    printer->column += width_of(text);
}

static void start_line(struct printer *printer, size_t indent, bool after_blank)
{
    if (printer->out->length)
        buffer_printf(printer->out, "%s%*s", after_blank ? "\n\n" : "\n", (int)indent, "");
    printer->column = indent;
    printer->lines++;
}

/* What stands between a token and the one before it on the same line. */
static const char *gap_before(const struct format_token *token)
{
    if (format_token_is_comment(token))
        return "  ";
    if (token->starts_statement && !format_token_is(token - 1, "{"))
        return "; ";
    if (strchr(",)", *token->text) || format_token_is(token - 1, "("))
        return "";
    return format_token_is(token - 1, "{") && format_token_is(token, "}") ? "" : " ";
}

static void put_next(struct printer *printer, bool with_gap)
{
    put(printer, with_gap ? gap_before(printer->next) : "");
    put(printer, printer->next++->text);
}

/* Just past the statement or block that starts here if all of it fits this line, or NULL. */
static const struct format_token *end_on_this_line(const struct printer *printer)
{
    size_t column = printer->column, depth = 0;
    const struct format_token *token = printer->next;
    for (; token < printer->end; token++) {
        bool is_first = token == printer->next;
        if (!is_first && depth == 0 && !format_token_continues(token - 1) &&
            (token->starts_statement || strchr("#}", *token->text)))
            break;
        column += strlen(gap_before(token)) + width_of(token->text);
        if (token->breaks || format_token_is_comment(token) || column > FORMAT_WIDTH)
            return NULL;
        depth += format_token_is(token, "{");
        depth -= format_token_is(token, "}");
    }
    return token;
}

static bool put_on_this_line(struct printer *printer)
{
    const struct format_token *end = end_on_this_line(printer);
    while (end && printer->next < end)
        put_next(printer, true);
    return end != NULL;
}

/* Whether the tokens up to the next place where a line may break still fit. */
static bool next_item_fits(const struct printer *printer)
{
    size_t column = printer->column;
    for (const struct format_token *token = printer->next; token < printer->end; token++) {
        if (token->starts_statement || strchr("#{}", *token->text))
            break;
        column += strlen(gap_before(token)) + width_of(token->text);
        if (format_token_continues(token))
            break;
    }
    return column <= FORMAT_WIDTH;
}

/* A statement without its block. Later lines align with the open parenthesis or the condition. */
static void print_words(struct printer *printer, size_t indent)
{
    size_t margins[MAX_NESTING_DEPTH + 1] = {indent + INDENT}, depth = 0;
    bool continues = false;
    put_next(printer, false);
    while (printer->next < printer->end) {
        const struct format_token *token = printer->next;
        bool is_comment = format_token_is_comment(token);
        if (!continues && (token->starts_statement || strchr("#{}", *token->text)))
            return;
        bool breaks = continues && (token->breaks || (!is_comment && !next_item_fits(printer)));
        if (breaks)
            start_line(printer, margins[depth], false);
        put_next(printer, !breaks);
        continues = is_comment || format_token_continues(token);

        bool can_align = printer->column < FURTHEST_ALIGNMENT;
        if (format_token_is(token, "(")) {
            depth++;
            margins[depth] = can_align ? printer->column : margins[depth - 1] + INDENT;
        } else if (format_token_is(token, ")")) {
            depth--;
        } else if (can_align &&
                   (format_token_is(token, "if") || format_token_is(token, "unless"))) {
            margins[0] = printer->column + 1;
        }
    }
}

static void print_statements(struct printer *printer, size_t indent);

static void print_statement(struct printer *printer, size_t indent)
{
    size_t first_line = printer->lines;
    print_words(printer, indent);
    if (printer->next == printer->end || !format_token_is(printer->next, "{") ||
        (printer->lines == first_line && put_on_this_line(printer)))
        return;
    put_next(printer, true);
    print_statements(printer, indent + INDENT);
    start_line(printer, indent, false);
    put_next(printer, false);
}

static void print_statements(struct printer *printer, size_t indent)
{
    bool is_first = true, may_join = false;
    while (printer->next < printer->end && !format_token_is(printer->next, "}")) {
        const struct format_token *token = printer->next;
        bool is_comment = format_token_is_comment(token);
        if (is_comment && !token->breaks && printer->out->length) {
            put_next(printer, true);
            may_join = false;
            continue;
        }
        if (may_join && !is_comment && put_on_this_line(printer))
            continue;
        start_line(printer, indent, !is_first && token->breaks > 1);
        size_t line = printer->lines;
        if (is_comment)
            put_next(printer, false);
        else
            print_statement(printer, indent);
        may_join = !is_comment && printer->lines == line;
        is_first = false;
    }
}

const char *policy_format(struct arena *arena, const char *name, const char *bytes, size_t length,
                          struct diagnostics *diags)
{
    size_t errors_before = diags->error_count;
    const struct source *source = source_from_bytes(arena, name, bytes, length, diags);
    span_list pieces = source ? policy_pieces(arena, source, diags) : (span_list){0};
    if (diags->error_count > errors_before)
        return NULL;
    format_token_list tokens = format_tokens(arena, &pieces);
    if (tokens.count == 0)
        return "";
    AUTO_BUFFER struct buffer out = {0};
    print_statements(&(struct printer){tokens.items, tokens.items + tokens.count, &out}, 0);
    buffer_putc(&out, '\n');
    if (out.length <= MAX_POLICY_SIZE)
        return arena_strdup(arena, out.data);
    diagnostics_error(diags, (struct span){0}, "formatted, %s would pass the cap of 1 MiB", name);
    return NULL;
}
