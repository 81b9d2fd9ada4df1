/* Queries as words. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/resolve/query.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

static const struct {
    const char *name, *operands;
    size_t fewest, max;
} kinds[] = {
    [QUERY_READ] = {"read", "PATH", 1, 1},
    [QUERY_WRITE] = {"write", "PATH", 1, 1},
    [QUERY_EXEC] = {"exec", "PATH", 1, 1},
    [QUERY_CONNECT] = {"connect", "HOST:PORT", 1, 1},
    [QUERY_REQUEST] = {"request", "METHOD URL", 2, 2},
    [QUERY_CREDENTIAL] = {"credential", "METHOD URL", 2, 2},
    [QUERY_LISTEN] = {"listen", "PORT", 1, 1},
    [QUERY_SYSCALL] = {"syscall", "NAME, and at most six arguments", 1, 7},
    [QUERY_CLIPBOARD] = {"clipboard", "nothing more", 0, 0},
    [QUERY_PROJECT] = {"project", "nothing more", 0, 0},
};

static char *recased(struct arena *arena, const char *text, int (*change)(int))
{
    char *copy = arena_strdup(arena, text);
    for (char *at = copy; *at; at++)
        *at = (char)change((unsigned char)*at);
    return copy;
}

static int unknown_word(struct error *err, const char *what, const char *word,
                        const struct suggestion *suggestion, const char *advice)
{
    error_set(err, "unknown %s '%s'", what, word);
    return suggestion->best ? error_remedy(err, "did you mean '%s'?", suggestion->best)
                            : error_remedy(err, "%s", advice);
}

static int parse_number(const char *text, uint64_t *value, struct error *err)
{
    const char *digits = text + (*text == '-');
    int prefix = *digits == '0' ? tolower((unsigned char)digits[1]) : 0;
    if (isdigit(prefix))
        return error_set(err, "'%s' could be octal or decimal: write 0o for octal", text);
    int base = prefix == 'x' ? 16 : prefix == 'o' ? 8 : 10;
    digits += base == 10 ? 0 : 2;
    char *end;
    errno = 0;
    *value = strtoull(digits, &end, base);
    if (!*digits || *end || digits[strspn(digits, "0123456789abcdefABCDEF")])
        return error_set(err, "'%s' is not a whole number", text);
    if (errno == ERANGE || (*text == '-' && *value > (uint64_t)INT64_MAX + 1))
        return error_set(err, "'%s' does not fit in 64 bits", text);
    *value = *text == '-' ? -*value : *value;
    return 0;
}

/* Numbers and constants, joined by "|". */
static int parse_argument(struct arena *arena, const char *word, uint64_t *value, struct error *err)
{
    for (struct slice rest = slice_of(arena_printf(arena, "%s|", word)); rest.length;) {
        struct slice piece = slice_trim(slice_split(&rest, '|'));
        const char *term = arena_strndup(arena, piece.at, piece.length);
        struct suggestion suggestion = {.typed = recased(arena, term, toupper)};
        uint64_t bits = 0;
        if (!isalpha((unsigned char)*term)) {
            if (parse_number(term, &bits, err) < 0)
                return -1;
        } else if (!syscall_constant_value(suggestion.typed, &bits)) {
            syscall_constant_suggest(&suggestion);
            return unknown_word(err, "constant", term, &suggestion, "write its value as a number");
        }
        *value |= bits;
    }
    return 0;
}

static int parse_call(struct arena *arena, const char *word, int *number, struct error *err)
{
    if (isdigit((unsigned char)*word)) {
        uint64_t value = 0;
        if (parse_number(word, &value, err) < 0)
            return -1;
        *number = (int)value;
        return value <= INT_MAX ? 0 : error_set(err, "%s is too large for a syscall", word);
    }
    struct suggestion suggestion = {.typed = recased(arena, word, tolower)};
    const struct syscall *call = syscall_by_name(suggestion.typed);
    if (*word == '@')
        return error_set(err, "'%s' is a group: ask about one call", word);
    if (!call) {
        syscall_name_suggest(&suggestion);
        return unknown_word(err, "syscall", word, &suggestion, "write its name or its number");
    }
    *number = call->number;
    return *number >= 0 ? 0 : error_set(err, "this architecture has no syscall '%s'", word);
}

static int parse_syscall(struct arena *arena, string_list words, struct query *out,
                         struct error *err)
{
    if (parse_call(arena, words.items[1], &out->syscall_number, err) < 0)
        return -1;
    for (size_t i = 2; i < words.count; i++)
        if (parse_argument(arena, words.items[i], &out->arguments[out->argument_count++], err) < 0)
            return -1;
    return 0;
}

static int parse_request(struct arena *arena, const char *method, const char *url,
                         struct query *out, struct error *err)
{
    if (!*method || method[strspn(method, LETTERS "-")])
        return error_set(err, "'%s' is not an HTTP method", method);
    out->method = recased(arena, method, toupper);
    out->is_plain_http = strncasecmp(url, "http:", strlen("http:")) == 0;
    struct request_target target;
    struct slice sent = {url, strcspn(url, "#")};
    if (!request_target_parse(sent, !out->is_plain_http, &target) || !target.authority.length)
        return error_set(err, "'%s' is not a URL such as https://example.org/path", url);
    out->to = target.endpoint;
    out->path = arena_strndup(arena, target.path.at, target.path.length);
    out->url_query = arena_strndup(arena, target.query.at, target.query.length);
    return 0;
}

static int parse_port(const char *text, uint16_t *port, struct error *err)
{
    uint64_t number;
    if (!slice_to_number(slice_of(text), &number) || number == 0 || number > UINT16_MAX)
        return error_set(err, "a port is from 1 to 65535, not '%s'", text);
    *port = (uint16_t)number;
    return 0;
}

static int parse_path(const char *path, struct query *out, struct error *err)
{
    out->path = path;
    if (!*path || strlen(path) >= PATH_MAX)
        return error_set(err, "a path has 1 to %d bytes", PATH_MAX - 1);
    if (*path == '~' && path[1] && path[1] != '/')
        return error_set(err, "'%s': only '~' and '~/' stand for a home", path);
    return 0;
}

int query_parse(struct arena *arena, string_list words, struct query *out, struct error *err)
{
    const char *verb = words.count ? words.items[0] : "";
    struct suggestion suggestion = {.typed = recased(arena, verb, tolower)};
    size_t kind = 0;
    while (kind < COUNT_OF(kinds) && !text_equal(kinds[kind].name, suggestion.typed))
        suggestion_offer(&suggestion, kinds[kind++].name);
    if (kind == COUNT_OF(kinds))
        return unknown_word(err, "query", verb, &suggestion,
                            "write read, write, exec, connect, request, credential, listen, "
                            "syscall, clipboard or project");
    if (words.count - 1 < kinds[kind].fewest || words.count - 1 > kinds[kind].max)
        return error_set(err, "'%s' takes %s", kinds[kind].name, kinds[kind].operands);
    *out = (struct query){.kind = (enum query_kind)kind};
    if (kinds[kind].max == 0)
        return 0;
    if (kind == QUERY_SYSCALL)
        return parse_syscall(arena, words, out, err);
    if (kind == QUERY_REQUEST || kind == QUERY_CREDENTIAL)
        return parse_request(arena, words.items[1], words.items[2], out, err);
    if (kind == QUERY_LISTEN)
        return parse_port(words.items[1], &out->to.port, err);
    if (kind != QUERY_CONNECT)
        return parse_path(words.items[1], out, err);
    if (!endpoint_parse(slice_of(words.items[1]), 0, &out->to))
        return error_set(err, "'%s' is not a host and port such as example.org:443 or [::1]:80",
                         words.items[1]);
    return 0;
}

static const char *url_of(struct arena *arena, const struct query *query)
{
    AUTO_BUFFER struct buffer url = {0};
    url_append(&url, query->is_plain_http, query->to.host, query->to.port, query->path);
    return arena_printf(arena, "%s%s", url.data, query->url_query);
}

string_list query_words(struct arena *arena, const struct query *query)
{
    string_list words = {0};
    char name[ENDPOINT_TEXT_SIZE];
    LIST_PUSH(arena, words, kinds[query->kind].name);
    if (query->kind == QUERY_SYSCALL) {
        const char *call = syscall_name_of(query->syscall_number);
        LIST_PUSH(arena, words, call ? call : arena_printf(arena, "%d", query->syscall_number));
        for (const uint64_t *value = query->arguments;
             value < query->arguments + query->argument_count; value++)
            LIST_PUSH(arena, words,
                      arena_printf(arena, *value < 256 ? "%" PRIu64 : "0x%" PRIx64, *value));
    } else if (query->kind == QUERY_REQUEST || query->kind == QUERY_CREDENTIAL) {
        LIST_PUSH(arena, words, query->method);
        LIST_PUSH(arena, words, url_of(arena, query));
    } else if (query->kind == QUERY_CONNECT) {
        LIST_PUSH(arena, words, arena_strdup(arena, endpoint_format(&query->to, name)));
    } else if (query->kind == QUERY_LISTEN) {
        LIST_PUSH(arena, words, arena_printf(arena, "%u", query->to.port));
    } else if (kinds[query->kind].max > 0) {
        LIST_PUSH(arena, words, query->path);
    }
    return words;
}

void query_format(struct arena *arena, const struct query *query, struct buffer *out)
{
    string_list words = query_words(arena, query);
    for (size_t i = 0; i < words.count; i++) {
        buffer_puts(out, i ? " " : "");
        if (query->kind != QUERY_SYSCALL && query->kind != QUERY_LISTEN && i > 0 &&
            i == words.count - 1)
            policy_append_string(out, words.items[i]);
        else
            buffer_puts(out, words.items[i]);
    }
}
