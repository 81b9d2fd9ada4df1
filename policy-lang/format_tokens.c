#include "policy-lang/format_tokens.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

/* Those that can stand after a statement's first word. */
static const char *const keywords[] = {
    "accept",    "allow",    "and",       "arg0",    "arg1",      "arg2",       "arg3",
    "arg4",      "arg5",     "at",        "command", "connect",   "credential", "critical",
    "deny",      "digest",   "emulation", "env",     "errno",     "exec",       "file",
    "gvisor",    "high",     "if",        "image",   "isolation", "kill",       "limits",
    "listen",    "low",      "medium",    "microvm", "namespace", "noexec",     "optional",
    "or",        "pass",     "port",      "process", "read",      "request",    "root",
    "set",       "syscall",  "tmp",       "unless",  "unlimited", "user",       "weaker",
    "workspace", "writable", "write",     NULL,
};
static const char *const units[] = {"B",  "KiB", "MiB", "GiB", "TiB", "KB", "MB",
                                    "GB", "TB",  "ms",  "s",   "h",   NULL};

bool format_token_is(const struct format_token *token, const char *text)
{
    return strcasecmp(token->text, text) == 0;
}

bool format_token_is_comment(const struct format_token *token)
{
    return *token->text == '#';
}

bool format_token_continues(const struct format_token *token)
{
    return format_token_is(token, ",") || format_token_is(token, "|") ||
           format_token_is(token, "and") || format_token_is(token, "or");
}

static void respell_from(const char *const *spellings, char *text)
{
    for (; *spellings; spellings++)
        if (strcasecmp(*spellings, text) == 0)
            memcpy(text, *spellings, strlen(text));
}

static void respell(char *text, bool starts_statement)
{
    if (*text == '#') {
        for (char *last = text + strlen(text) - 1; isspace((unsigned char)*last); last--)
            *last = '\0';
    } else if (isdigit((unsigned char)*text)) {
        respell_from(units, text + strspn(text, "0123456789."));
    } else if (starts_statement || *text == '@') {
        for (; *text; text++)
            *text = (char)tolower((unsigned char)*text);
    } else {
        respell_from(keywords, text);
    }
}

/* The comments between a block's name and its brace, which is last, go into the block. */
static void pull_brace_up(format_token_list *tokens)
{
    struct format_token *brace = &tokens->items[tokens->count - 1];
    for (; format_token_is_comment(brace - 1); brace--)
        *brace = brace[-1];
    *brace = (struct format_token){.text = "{"};
}

format_token_list format_tokens(struct arena *arena, const span_list *pieces)
{
    format_token_list tokens = {0};
    bool between_statements = true;
    uint32_t line = 1;
    LIST_EACH (piece, *pieces) {
        char *text = arena_strndup(arena, piece->source->text + piece->offset, piece->length);
        if (strchr(";\r\n", *text)) {
            between_statements = true;
            continue;
        }
        struct format_token token = {text, piece->line - line,
                                     between_statements && !strchr("#{}", *text)};
        /* Only a brace that was pulled up leaves a token on the line of the comment before it. */
        if (!token.breaks && tokens.count &&
            format_token_is_comment(&tokens.items[tokens.count - 1]))
            token.breaks = 1;
        respell(text, token.starts_statement);
        LIST_PUSH(arena, tokens, token);
        line = piece->line;
        if (*text != '#')
            between_statements = *text == '{';
        if (*text == '{')
            pull_brace_up(&tokens);
    }
    return tokens;
}
