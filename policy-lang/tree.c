#include "policy-lang/tree.h"

#include <string.h>

#include "base/fs/text_file.h"
#include "policy-lang/parser.h"

struct source *source_from_bytes(struct arena *arena, const char *name, const char *bytes,
                                 size_t length, struct diagnostics *diags)
{
    if (length > MAX_POLICY_SIZE) {
        diagnostics_error(diags, (struct span){0}, "%s is larger than the cap of 1 MiB", name);
        return NULL;
    }
    AUTO_BUFFER struct buffer text = {0};
    buffer_append(&text, bytes, length);
    text_file_decode(&text);
    size_t nul = strlen(buffer_text(&text));
    if (nul < text.length) {
        diagnostics_error(diags, (struct span){0}, "%s is not UTF-8 text: byte %zu is NUL", name,
                          nul + 1);
        diagnostics_help(diags, "save it as UTF-8, or as UTF-16 with a byte-order mark");
        return NULL;
    }
    struct source *source = arena_alloc(arena, sizeof *source);
    *source = (struct source){name, arena_strdup(arena, buffer_text(&text)), text.length};
    return source;
}

/* A block that lacks its '}' most likely ended before the next block began. */
static void end_unclosed_blocks_early(struct statement *statement)
{
    for (; statement; statement = statement->next) {
        if (!statement->block_is_unclosed)
            continue;
        struct statement **link = &statement->body;
        while (*link && !(*link)->has_block)
            link = &(*link)->next;
        statement->next = *link;
        *link = NULL;
    }
}

const struct statement *policy_parse(struct arena *arena, const struct source *source,
                                     struct diagnostics *diags)
{
    struct span start = {.source = source, .line = 1};
    struct parser parser = {
        .arena = arena, .diags = diags, .token = start, .previous = start, .line = 1};
    scan_and_parse(&parser);
    end_unclosed_blocks_early(parser.first);
    return parser.first;
}

span_list policy_pieces(struct arena *arena, const struct source *source, struct diagnostics *diags)
{
    span_list pieces = {0};
    struct span start = {.source = source, .line = 1};
    struct parser parser = {.arena = arena,
                            .diags = diags,
                            .token = start,
                            .previous = start,
                            .line = 1,
                            .pieces = &pieces};
    scan_and_parse(&parser);
    return pieces;
}

struct atom_chain tree_join_atoms(struct atom_chain left, struct atom_chain right)
{
    if (!left.first || !right.first)
        return left.first ? left : right;
    left.last->next = right.first;
    return (struct atom_chain){left.first, right.last};
}

struct expression *tree_leaf(struct parser *parser, const struct atom *atom)
{
    struct expression *leaf = arena_alloc(parser->arena, sizeof *leaf);
    *leaf = (struct expression){EXPRESSION_ATOM, .atom = atom, .atom_count = 1, .span = atom->span};
    return leaf;
}

struct expression *tree_branch(struct parser *parser, enum expression_kind kind,
                               const struct expression *left, const struct expression *right)
{
    struct expression *branch = arena_alloc(parser->arena, sizeof *branch);
    *branch = (struct expression){
        .kind = kind,
        .left = left,
        .right = right,
        .atom_count = left->atom_count + right->atom_count,
        .span = span_join(left->span, right->span),
    };
    return branch;
}

struct statement *tree_statement(struct parser *parser, struct atom *atoms, struct span span)
{
    /* A statement that was skipped in silence could be a deny. */
    if (!atoms && parser->diags->error_count == 0)
        diagnostics_error(parser->diags, span, "cannot parse this statement");
    struct statement *statement = arena_alloc(parser->arena, sizeof *statement);
    *statement = (struct statement){.atoms = atoms, .span = span};
    return statement;
}

struct statement *tree_with_block(struct statement *statement, struct block block)
{
    statement->has_block = true;
    statement->block_is_unclosed = block.unclosed;
    statement->body = block.body;
    return statement;
}

struct statement_chain tree_append(struct statement_chain chain, struct statement *statement)
{
    if (chain.last)
        chain.last->next = statement;
    return (struct statement_chain){chain.first ? chain.first : statement, statement};
}

struct statement_chain tree_append_block(struct parser *parser, struct statement_chain chain,
                                         struct block block, struct span brace)
{
    if (!chain.last || chain.last->has_block) {
        brace.length = 1;
        diagnostics_error(parser->diags, brace, "this block has no name");
        diagnostics_help(parser->diags, "a policy is not JSON; a block reads: limits { wall 30s }");
        chain = tree_append(chain, tree_statement(parser, NULL, brace));
    }
    tree_with_block(chain.last, block);
    return chain;
}
