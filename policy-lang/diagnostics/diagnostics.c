#include "policy-lang/diagnostics/diagnostics.h"
#include "base/text.h"

#include <string.h>

enum {
    MAX_MESSAGE_LENGTH = 1000
};

/* A long message loses its middle, which is where it quotes the policy. */
__attribute__((format(printf, 2, 0))) static const char *
format_message(struct arena *arena, const char *format, va_list args)
{
    AUTO_BUFFER struct buffer whole = {0};
    buffer_vprintf(&whole, format, args);
    const char *text = buffer_text(&whole);
    if (whole.length <= MAX_MESSAGE_LENGTH)
        return arena_strdup(arena, text);
    return arena_printf(arena, "%.*s...%s", (int)utf8_character_start(text, MAX_MESSAGE_LENGTH / 4),
                        text,
                        text + utf8_character_start(text, whole.length - MAX_MESSAGE_LENGTH / 4));
}

__attribute__((format(printf, 4, 0))) static void
add(struct diagnostics *diags, struct span span, bool is_error, const char *format, va_list args)
{
    size_t *count = is_error ? &diags->error_count : &diags->warning_count;
    diags->newest_was_dropped = ++*count > MAX_DIAGNOSTICS;
    if (!diags->newest_was_dropped)
        LIST_PUSH(diags->arena, diags->list,
                  {span, is_error, format_message(diags->arena, format, args)});
}

int diagnostics_error(struct diagnostics *diags, struct span span, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    add(diags, span, true, format, args);
    va_end(args);
    return -1;
}

void diagnostics_warn(struct diagnostics *diags, struct span span, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    add(diags, span, false, format, args);
    va_end(args);
}

int diagnostics_help(struct diagnostics *diags, const char *format, ...)
{
    if (diags->newest_was_dropped || diags->list.count == 0)
        return -1;
    va_list args;
    va_start(args, format);
    diags->list.items[diags->list.count - 1].help = format_message(diags->arena, format, args);
    va_end(args);
    return -1;
}

void diagnostics_hide_line(struct diagnostics *diags)
{
    if (!diags->newest_was_dropped)
        diags->list.items[diags->list.count - 1].hides_line = true;
}

void diagnostics_name(struct diagnostics *diags, const char *lint)
{
    if (!diags->newest_was_dropped && diags->list.count > 0)
        diags->list.items[diags->list.count - 1].lint = lint;
}

bool diagnostics_suggest(struct diagnostics *diags, const struct suggestion *suggestion)
{
    if (suggestion->best)
        diagnostics_help(diags, "did you mean '%s'?", suggestion->best);
    return suggestion->best;
}

struct span span_join(struct span first, struct span last)
{
    first.length = last.offset + last.length - first.offset;
    return first;
}

const char *span_place(struct arena *arena, struct span span)
{
    return span.source ? arena_printf(arena, "%s:%u", span.source->name, span.line) : "<built-in>";
}

int error_from_diagnostics(struct error *err, enum error_code code, const struct diagnostics *diags)
{
    LIST_EACH (first, diags->list) {
        if (!first->is_error)
            continue;
        error_coded(err, code, "%s", first->message);
        if (first->span.source)
            error_context(err, "%s:%u", first->span.source->name, first->span.line);
        return first->help ? error_remedy(err, "%s", first->help) : -1;
    }
    return error_coded(err, code, "the policy cannot be used");
}
