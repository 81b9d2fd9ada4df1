/* Taking a statement apart, and saying what was expected. */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "compiler/resolve/resolver.h"

bool atom_is(const struct atom *atom, const char *keyword)
{
    return atom && atom->kind == ATOM_WORD && !atom->next_in_list &&
           strcasecmp(atom->text, keyword) == 0;
}

bool has_only(const char *text, const char *punctuation)
{
    for (const char *at = text; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr(punctuation, *at))
            return false;
    return *text;
}

static const char *map_letters(struct arena *arena, const char *text, int (*map)(int))
{
    char *copy = arena_strdup(arena, text);
    for (char *at = copy; *at; at++)
        *at = (char)map((unsigned char)*at);
    return copy;
}

const char *lower_case(struct arena *arena, const char *text)
{
    return map_letters(arena, text, tolower);
}

const char *upper_case(struct arena *arena, const char *text)
{
    return map_letters(arena, text, toupper);
}

static const char *quoted(struct arena *arena, const char *text)
{
    AUTO_BUFFER struct buffer literal = {0};
    policy_append_string(&literal, text);
    return arena_strdup(arena, literal.data);
}

const char *verb_and_string(const struct reader *reader, const char *text)
{
    return arena_printf(reader->arena, "%s %s", reader->verb.name, quoted(reader->arena, text));
}

static const struct atom *advance(struct reader *reader)
{
    const struct atom *taken = reader->next;
    reader->next = taken->next;
    for (reader->last = taken; reader->last->next_in_list;)
        reader->last = reader->last->next_in_list;
    return taken;
}

bool take_keyword(struct reader *reader, const char *keyword)
{
    return atom_is(reader->next, keyword) && advance(reader);
}

int help_with_example(struct reader *reader)
{
    return diagnostics_help(reader->diags, "for example: %s", reader->verb.example);
}

static int wrong_atom(struct reader *reader, const struct atom *atom, const char *what)
{
    return diagnostics_error(reader->diags, atom->span, "expected %s, not '%.*s'", what,
                             (int)atom->span.length, atom->span.source->text + atom->span.offset);
}

int expected(struct reader *reader, const char *what)
{
    if (reader->next)
        wrong_atom(reader, reader->next, what);
    else
        diagnostics_error(reader->diags, reader->last->span, "expected %s after '%s'", what,
                          reader->last->text);
    return help_with_example(reader);
}

const struct atom *take_list(struct reader *reader, enum atom_kind kind, const char *what)
{
    if (!reader->next) {
        expected(reader, what);
        return NULL;
    }
    bool all_fit = true;
    for (const struct atom *item = reader->next; item; item = item->next_in_list) {
        if (item->kind == kind)
            continue;
        all_fit = false;
        wrong_atom(reader, item, what);
        if (kind == ATOM_STRING)
            diagnostics_help(reader->diags, "put it in double quotes: \"%s\"", item->text);
        else
            help_with_example(reader);
    }
    return all_fit ? advance(reader) : NULL;
}

const struct atom *take_one(struct reader *reader, enum atom_kind kind, const char *what)
{
    if (reader->next && reader->next->next_in_list) {
        diagnostics_error(reader->diags, reader->next->next_in_list->span,
                          "expected %s, not a list", what);
        help_with_example(reader);
        return NULL;
    }
    return take_list(reader, kind, what);
}

int match_choice(struct reader *reader, const struct atom *word, const char *what,
                 const char *const *choices)
{
    for (int i = 0; choices[i]; i++)
        if (strcasecmp(word->text, choices[i]) == 0)
            return i;
    wrong_atom(reader, word, what);
    if (reader->diags->newest_was_dropped)
        return -1;
    struct suggestion suggestion = {.typed = word->text};
    AUTO_BUFFER struct buffer all = {0};
    for (int i = 0; choices[i]; i++) {
        suggestion_offer(&suggestion, choices[i]);
        buffer_printf(&all, "%s%s", i == 0 ? "" : choices[i + 1] ? ", " : " or ", choices[i]);
    }
    if (!diagnostics_suggest(reader->diags, &suggestion))
        diagnostics_help(reader->diags, "write %s", buffer_text(&all));
    return -1;
}

int take_choice(struct reader *reader, const char *what, const char *const *choices)
{
    const struct atom *word = take_one(reader, ATOM_WORD, what);
    return word ? match_choice(reader, word, what, choices) : -1;
}

int take_quantity(struct reader *reader, const struct limit_kind *kind, struct limit *out)
{
    if (!reader->next || reader->next->kind != ATOM_NUMBER)
        return expected(reader, "a number");
    const struct atom *number = advance(reader);
    const char *text = number->text;
    if (number->next_in_list)
        text = arena_printf(reader->arena, "%s,%s", text, number->next_in_list->text);
    else if (isdigit((unsigned char)text[strlen(text) - 1]) && reader->next &&
             reader->next->kind == ATOM_WORD && !reader->next->next_in_list &&
             !atom_is(reader->next, "kill"))
        text = arena_printf(reader->arena, "%s %s", text, advance(reader)->text);
    *out = (struct limit){.set = true, .span = reader->statement->span};
    struct error err;
    if (quantity_parse(kind, text, &out->value, &err) < 0)
        return diagnostics_error(reader->diags, span_join(number->span, reader->last->span), "%s",
                                 err.message);
    return 0;
}

int for_each_item(struct reader *reader, const struct atom *list,
                  int (*read)(struct reader *, const struct atom *, const void *),
                  const void *shared)
{
    int result = list ? 0 : -1;
    for (; list && reader->resolver->rules_read <= MAX_POLICY_RULES; list = list->next_in_list)
        if (read(reader, list, shared) < 0)
            result = -1;
    return result;
}
