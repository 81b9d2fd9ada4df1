/* What the scanner and the grammar share. Private to this folder. */
#pragma once

#include "policy-lang/tree.h"

struct parser {
    struct arena *arena;
    struct diagnostics *diags;
    struct span token; /* the text that the scanner matched last */
    uint32_t line;

    struct span previous;  /* the last token that was not the end of a statement */
    bool line_continues;   /* it was a comma or an operator */
    bool statement_failed; /* one error for each statement: later ones would only follow from it */
    bool gave_up, brace_may_be_lost;
    unsigned open_parentheses, open_braces;
    struct span braces[MAX_NESTING_DEPTH];

    struct statement *first;
    span_list *pieces; /* NULL, or where to keep each token and comment */
};

struct atom_chain {
    struct atom *first, *last;
};

struct statement_chain {
    struct statement *first, *last;
};

struct block {
    struct statement *body;
    bool unclosed;
};

/* scanner.l */
void scan_and_parse(struct parser *parser);

/* token.c. Each token_ function judges parser->token, and reports why if it gives false or NULL. */
void parser_error(struct parser *parser, struct span span, const char *message, const char *help);
struct atom *token_atom(struct parser *parser, enum atom_kind kind);
struct atom *token_string(struct parser *parser);
bool token_open_parenthesis(struct parser *parser);
bool token_open_brace(struct parser *parser);
bool token_close_brace(struct parser *parser);
void token_reject_character(struct parser *parser);
void token_check_comment(struct parser *parser);
/* At the end of the text: reports one brace that is still open, if there is one. */
bool parser_close_open_brace(struct parser *parser);

/* tree.c */
struct atom_chain tree_join_atoms(struct atom_chain left, struct atom_chain right);
struct expression *tree_leaf(struct parser *parser, const struct atom *atom);
struct expression *tree_branch(struct parser *parser, enum expression_kind kind,
                               const struct expression *left, const struct expression *right);
struct statement *tree_statement(struct parser *parser, struct atom *atoms, struct span span);
struct statement *tree_with_block(struct statement *statement, struct block block);
struct statement_chain tree_append(struct statement_chain chain, struct statement *statement);
/* For a block whose brace opens a line. */
struct statement_chain tree_append_block(struct parser *parser, struct statement_chain chain,
                                         struct block block, struct span brace);
