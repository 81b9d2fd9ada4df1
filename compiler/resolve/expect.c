/* `expect allow|deny QUERY`. */
#include "compiler/resolve/query.h"
#include "compiler/resolve/resolver.h"

int read_expect(struct reader *reader)
{
    static const char *const verdicts[] = {"deny", "allow", NULL};
    int verdict = take_choice(reader, "'allow' or 'deny'", verdicts);
    if (verdict < 0)
        return -1;
    string_list words = {0};
    do {
        const struct atom *word =
            take_one(reader, reader->next ? reader->next->kind : ATOM_WORD, "a query");
        if (!word)
            return -1;
        LIST_PUSH(reader->arena, words, word->text);
    } while (reader->next);

    struct span span = reader->statement->span;
    struct query *query = arena_alloc(reader->arena, sizeof *query);
    struct error err;
    if (query_parse(reader->arena, words, query, &err) < 0)
        return diagnostics_error(reader->diags, span, "%s", err.message);
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "expect %s ", verdicts[verdict]);
    query_format(reader->arena, query, &text);
    return entry_put(reader,
                     (struct entry){ENTRY_EXPECTATION, arena_strdup(reader->arena, text.data),
                                    .span = span, .expectation = {verdict, query, span}});
}
