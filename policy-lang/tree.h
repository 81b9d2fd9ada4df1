/*
 * A policy's syntax tree. It has the shape of the text and none of its meaning: only `if`,
 * `unless`, `and` and `or` are reserved, since `read`, `write` and `kill` are also the names of
 * syscalls.
 */
#pragma once

#include "policy-lang/diagnostics/diagnostics.h"

#define MAX_POLICY_SIZE ((size_t)1024 * 1024) /* bytes in one file */
#define MAX_STRING_LENGTH ((size_t)32 * 1024)
#define MAX_NESTING_DEPTH 16 /* of parentheses, or of braces */

enum atom_kind {
    ATOM_WORD,
    ATOM_NUMBER, /* with any unit that touches it */
    ATOM_STRING
};

struct atom {
    enum atom_kind kind;
    const char *text; /* a string's has its escapes undone */
    struct span span;
    struct atom *next_in_list; /* after a comma */
    struct atom *next;         /* on the first of a list: what follows the whole list */
};

enum expression_kind {
    EXPRESSION_ATOM,
    EXPRESSION_OR,
    EXPRESSION_AND,
    EXPRESSION_BIT_OR,
    EXPRESSION_MASK,
    EXPRESSION_EQ,
    EXPRESSION_NE,
    EXPRESSION_LT,
    EXPRESSION_LE,
    EXPRESSION_GT,
    EXPRESSION_GE
};

struct expression {
    enum expression_kind kind;
    const struct atom *atom;
    const struct expression *left, *right;
    size_t atom_count; /* bounds the depth: check it before recursing */
    struct span span;
};

struct statement {
    struct atom *atoms; /* the first is a word; NULL after a syntax error, which is reported */
    const struct expression *condition;
    bool unless;
    struct span span; /* without the block */

    bool has_block, block_is_unclosed;
    struct statement *body;
    struct statement *next;
};

/* Decodes a saved file into UTF-8, in the arena. Returns NULL after an error. */
struct source *source_from_bytes(struct arena *arena, const char *name, const char *bytes,
                                 size_t length, struct diagnostics *diags);

/* Returns the first statement, if any. Every syntax error is reported; the rest is still parsed. */
const struct statement *policy_parse(struct arena *arena, const struct source *source,
                                     struct diagnostics *diags);

typedef LIST(struct span) span_list;
/* Parses, and returns the tokens and comments in the order written instead of the tree. */
span_list policy_pieces(struct arena *arena, const struct source *source,
                        struct diagnostics *diags);
