/* The shape of a policy. Actions only build the tree; compiler/resolve gives words their meaning. */

%require "3.6"
%define api.pure full
%define api.prefix {policy_yy}
%define api.token.prefix {TOKEN_}
%define api.value.type union
%define api.location.type {struct span}
%define parse.error custom
/* No statement is reduced, and so kept, on the way to an error in its last token. */
%define parse.lac full
%locations
%expect 0
%param {void *scanner}
%parse-param {struct parser *parser}

%code requires {
#include "policy-lang/parser.h"
}

%code provides {
int policy_yylex(POLICY_YYSTYPE *value, struct span *span, void *scanner);
}

%code {
#define YYLLOC_DEFAULT(whole, parts, count)                                                        \
    ((whole) = (count) ? span_join(YYRHSLOC(parts, 1), YYRHSLOC(parts, count)) : YYRHSLOC(parts, 0))

static void policy_yyerror(const struct span *span, void *scanner, struct parser *parser,
                           const char *message)
{
    diagnostics_error(parser->diags, *span, "cannot parse further: %s", message);
}
}

/* Bison counts errors in yynerrs and never reads it, which newer compilers warn of. */
%initial-action { @$ = parser->token; (void)yynerrs; }

%token <struct atom *> WORD NUMBER STRING
%token <enum expression_kind> COMPARISON
%token END IF UNLESS UNCLOSED

%left OR
%left AND
%nonassoc COMPARISON
/* Unlike C: `arg0 & A | B == 0` has only one useful reading. */
%left '&'
%left '|'

%type <struct atom *> atom
%type <struct atom_chain> list lists
%type <struct expression *> expression
%type <bool> guard close
%type <struct statement *> statement line
%type <struct statement_chain> statements ended
%type <struct block> block

%%

policy
    : statements { parser->first = $1.first; }
    ;

statements
    : ended
    | ended statement { $$ = tree_append($1, $2); }
    | ended block     { $$ = tree_append_block(parser, $1, $2, @2); }
    ;

ended
    : %empty         { $$ = (struct statement_chain){0}; }
    | statements END { $$ = $1; yyerrok; }
    ;

statement
    : line
    | line block  { $$ = tree_with_block($1, $2); }
    | error       { $$ = tree_statement(parser, NULL, @1); }
    | error block { $$ = tree_with_block(tree_statement(parser, NULL, @1), $2); }
    ;

block
    : open statements close { $$ = (struct block){$2.first, $3}; }
    ;

open
    : '{' { yyerrok; }
    ;

close
    : '}'      { $$ = false; yyerrok; }
    | UNCLOSED { $$ = true; }
    ;

line
    : WORD lists {
        $1->next = $2.first;
        $$ = tree_statement(parser, $1, @$);
    }
    | WORD lists guard expression lists {
        $1->next = tree_join_atoms($2, $5).first;
        $$ = tree_statement(parser, $1, @$);
        $$->unless = $3;
        $$->condition = $4;
    }
    ;

guard
    : IF     { $$ = false; }
    | UNLESS { $$ = true; }
    ;

lists
    : %empty     { $$ = (struct atom_chain){0}; }
    | lists list { $$ = tree_join_atoms($1, (struct atom_chain){$2.first, $2.first}); }
    ;

list
    : atom          { $$ = (struct atom_chain){$1, $1}; }
    | list ',' atom { $$ = (struct atom_chain){$1.first, $1.last->next_in_list = $3}; }
    ;

atom
    : WORD
    | NUMBER
    | STRING
    ;

expression
    : atom                             { $$ = tree_leaf(parser, $1); }
    | '(' expression ')'               { $$ = $2; $$->span = @$; }
    | expression OR expression         { $$ = tree_branch(parser, EXPRESSION_OR, $1, $3); }
    | expression AND expression        { $$ = tree_branch(parser, EXPRESSION_AND, $1, $3); }
    | expression COMPARISON expression { $$ = tree_branch(parser, $2, $1, $3); }
    | expression '&' expression        { $$ = tree_branch(parser, EXPRESSION_MASK, $1, $3); }
    | expression '|' expression        { $$ = tree_branch(parser, EXPRESSION_BIT_OR, $1, $3); }
    ;

%%

static bool expects(const yypcontext_t *context, yysymbol_kind_t wanted)
{
    yysymbol_kind_t expected[YYNTOKENS];
    int count = yypcontext_expected_tokens(context, expected, YYNTOKENS);
    for (int i = 0; i < count; i++)
        if (expected[i] == wanted)
            return true;
    return false;
}

static const char *what_is_expected(const yypcontext_t *context)
{
    if (!expects(context, YYSYMBOL_END))
        return expects(context, YYSYMBOL_NUMBER) ? "a value" : "an operator or ')'";
    if (expects(context, YYSYMBOL_NUMBER))
        return "a value or the end of the statement";
    return expects(context, YYSYMBOL_WORD) ? "a keyword" : "a new line or ';'";
}

static int yyreport_syntax_error(const yypcontext_t *context, void *scanner, struct parser *parser)
{
    struct span span = *yypcontext_location(context);
    yysymbol_kind_t found = yypcontext_token(context);
    const char *expected = what_is_expected(context);
    if (found == YYSYMBOL_END || found == YYSYMBOL_YYEOF || found == YYSYMBOL_UNCLOSED) {
        span = parser->previous;
        if (!parser->gave_up)
            diagnostics_error(parser->diags, span, "expected %s after '%.*s'", expected,
                              (int)span.length, span.source->text + span.offset);
    } else {
        diagnostics_error(parser->diags, span, "expected %s, not '%.*s'", expected,
                          (int)span.length, span.source->text + span.offset);
        parser->statement_failed = true;
    }
    return 0;
}
