/* The scanner's actions. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "policy-lang/parser.h"

#define SAVE_AS_UTF8 "the file may be in an older encoding; save it as UTF-8"

static const char *token_text(const struct parser *parser)
{
    return parser->token.source->text + parser->token.offset;
}

static struct span token_part(const struct parser *parser, size_t from, size_t length)
{
    struct span part = parser->token;
    part.offset += (uint32_t)from;
    part.length = (uint32_t)length;
    return part;
}

void parser_error(struct parser *parser, struct span span, const char *message, const char *help)
{
    if (parser->statement_failed)
        return;
    parser->statement_failed = true;
    diagnostics_error(parser->diags, span, "%s", message);
    if (help)
        diagnostics_help(parser->diags, "%s", help);
}

static struct atom *new_atom(struct parser *parser, enum atom_kind kind, const char *text)
{
    struct atom *atom = arena_alloc(parser->arena, sizeof *atom);
    *atom = (struct atom){.kind = kind, .text = text, .span = parser->token};
    return atom;
}

struct atom *token_atom(struct parser *parser, enum atom_kind kind)
{
    return new_atom(parser, kind,
                    arena_strndup(parser->arena, token_text(parser), parser->token.length));
}

/* Returns the length of the escape at `text`, or 0 where it is none. */
static size_t read_escape(const char *text, size_t length, char *byte)
{
    static const char letters[] = "\"\\nrt";
    static const char meanings[] = "\"\\\n\r\t";
    const char *letter = length >= 2 ? memchr(letters, text[1], sizeof letters - 1) : NULL;
    if (letter) {
        *byte = meanings[letter - letters];
        return 2;
    }
    if (length < 4 || text[1] != 'x' || !isxdigit((unsigned char)text[2]) ||
        !isxdigit((unsigned char)text[3]))
        return 0;
    *byte = (char)strtoul((char[]){text[2], text[3], '\0'}, NULL, 16);
    return *byte ? 4 : 0;
}

static void reject_unclosed_string(struct parser *parser)
{
    const char *text = token_text(parser);
    const char *line = text;
    while (line > parser->token.source->text && line[-1] != '\n' && line[-1] != '\r')
        line--;
    size_t length = (size_t)(text - line) + parser->token.length;
    bool curly = memmem(line, length, "\xe2\x80\x9d", 3) || memmem(line, length, "\xe2\x80\x9c", 3);
    parser_error(parser, parser->token,
                 curly ? "a curly quote cannot close a string" : "this string is never closed",
                 "end it with a straight double quote (\") on the same line");
    /* The string may have swallowed its block's closing brace. */
    parser->brace_may_be_lost |= memchr(text, '}', parser->token.length) != NULL;
}

struct atom *token_string(struct parser *parser)
{
    const char *text = token_text(parser);
    size_t length = parser->token.length;
    char *value = arena_alloc(parser->arena, length);
    char *end = value;
    for (size_t at = 1, size; at < length; at += size) {
        if (text[at] == '"' && (size_t)(end - value) <= MAX_STRING_LENGTH)
            return new_atom(parser, ATOM_STRING, value);
        uint32_t character = 0;
        size = utf8_decode(text + at, length - at, &character);
        if ((size_t)(end - value) > MAX_STRING_LENGTH)
            parser_error(parser, parser->token, "this string is longer than the cap of 32 KiB",
                         NULL);
        else if (size == 0)
            parser_error(parser, token_part(parser, at, 1), "this string is not UTF-8",
                         SAVE_AS_UTF8);
        else if (character != '\t' && (character < ' ' || character == 0x7f))
            parser_error(parser, token_part(parser, at, 1), "a control character in a string",
                         "remove it, or write it as \\xNN");
        else if (character != '\\')
            end = mempcpy(end, text + at, size);
        else if ((size = read_escape(text + at, length - at, end++)) == 0)
            parser_error(parser, token_part(parser, at, at + 1 < length ? 2 : 1), "unknown escape",
                         "a string takes \\\\, \\\", \\n, \\r, \\t and \\x01 to \\xff");
        if (parser->statement_failed)
            return NULL;
    }
    reject_unclosed_string(parser);
    return NULL;
}

static const char *too_deep(struct parser *parser, const char *what)
{
    return arena_printf(parser->arena, "%s nest deeper than the cap of %d", what,
                        MAX_NESTING_DEPTH);
}

bool token_open_parenthesis(struct parser *parser)
{
    if (++parser->open_parentheses <= MAX_NESTING_DEPTH)
        return true;
    if (!parser->statement_failed)
        parser_error(parser, parser->token, too_deep(parser, "parentheses"), NULL);
    return false;
}

bool token_open_brace(struct parser *parser)
{
    if (parser->open_braces == MAX_NESTING_DEPTH) {
        parser->gave_up = true;
        diagnostics_error(parser->diags, parser->token, "%s", too_deep(parser, "braces"));
        return false;
    }
    parser->braces[parser->open_braces++] = parser->token;
    return true;
}

bool token_close_brace(struct parser *parser)
{
    if (parser->open_braces == 0) {
        parser_error(parser, parser->token, "this '}' closes no block", NULL);
        return false;
    }
    parser->open_braces--;
    return true;
}

bool parser_close_open_brace(struct parser *parser)
{
    if (parser->open_braces == 0)
        return false;
    struct span brace = parser->braces[--parser->open_braces];
    if (!parser->gave_up && !parser->brace_may_be_lost) {
        diagnostics_error(parser->diags, brace, "this '{' is never closed");
        diagnostics_help(parser->diags, "add '}' after the block's last rule");
    }
    return true;
}

void token_reject_character(struct parser *parser)
{
    if (parser->statement_failed)
        return;
    const char *text = token_text(parser);
    uint32_t character;
    if (utf8_decode(text, parser->token.length, &character) == 0)
        parser_error(parser, parser->token, "this byte is not UTF-8", SAVE_AS_UTF8);
    else if (character > ' ' && character < 0x7f)
        parser_error(parser, parser->token, arena_printf(parser->arena, "unexpected '%c'", *text),
                     "only a string or a comment may hold it");
    else
        parser_error(parser, parser->token,
                     arena_printf(parser->arena, "unexpected character U+%04X", character),
                     "outside strings and comments, a policy is plain ASCII");
}

/* Some editors start a new line at these, and would show the rest of the comment as a rule. */
void token_check_comment(struct parser *parser)
{
    static const char *const breaks[] = {"\xe2\x80\xa8", "\xe2\x80\xa9", "\xc2\x85"};
    const char *text = token_text(parser);
    for (size_t i = 0; i < COUNT_OF(breaks); i++) {
        const char *found = memmem(text, parser->token.length, breaks[i], strlen(breaks[i]));
        if (found)
            parser_error(parser, token_part(parser, (size_t)(found - text), strlen(breaks[i])),
                         "a Unicode line separator in a comment", "use an ordinary line break");
    }
}
