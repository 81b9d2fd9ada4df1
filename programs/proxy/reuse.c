#include "programs/proxy/reuse.h"

#include <string.h>

#include "runtime/http/body.h"

/* Those of IANA's registry, and some that caches and Node take. A long one is given by its end. */
static const char *const methods[] = {
    "get",    "head",     "post",     "put",      "delete",   "connect",  "options", "trace",
    "patch",  "query",    "acl",      "bind",     "checkin",  "checkout", "copy",    "label",
    "link",   "lock",     "merge",    "move",     "mkcol",    "propfind", "report",  "search",
    "update", "-control", "activity", "calendar", "irectref", "orkspace", "purge",   "ban",
    "notify", "ubscribe", "source",   "track"};
/* Each turns one method into another, as in UNLOCK and PROPPATCH. */
static const char *const method_prefixes[] = {"un", "re", "prop", "order", "m-"};

static bool ends_with(const struct body_word *word, const char *text)
{
    uint64_t tail = word->tail;
    for (size_t i = strlen(text); i-- > 0; tail >>= 8)
        if ((tail & 0xff) != (unsigned char)text[i])
            return false;
    return true;
}

static bool ends_with_any(const struct body_word *word, const char *const *texts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (ends_with(word, texts[i]))
            return true;
    return false;
}

static bool ends_with_method(const struct body_word *word)
{
    return ends_with_any(word, methods, COUNT_OF(methods));
}

static bool is(const struct body_word *word, const char *text)
{
    return word->length == strlen(text) && ends_with(word, text);
}

static bool is_start_of_target(const struct body_word *word)
{
    return is(word, "/") || is(word, "\\") || is(word, "*") || is(word, "http:") ||
           is(word, "https:");
}

/*
 * A server may take any first word of a line for a method. One that stopped reading in the middle
 * of a line is assumed to need a method that exists, or else a version.
 */
static bool has_request_line(const struct reuse *reuse, unsigned char latest)
{
    const struct body_word *word = &reuse->word, *previous = &reuse->previous;
    if (word->starts_line && word->length <= strlen("updateredirectref") && ends_with_method(word))
        return true;
    if (latest != '/' && latest != '\\' && latest != '*' && latest != ':')
        return false;
    return is(word, "http/") ||
           (is_start_of_target(word) && (previous->starts_line || ends_with_method(previous)));
}

/* Some servers split the line as Latin-1 text, in which these two are spaces as well. */
static bool is_space(unsigned char byte)
{
    return byte <= ' ' || byte == 0x85 || byte == 0xa0;
}

static void take_space(struct reuse *reuse, unsigned char byte)
{
    if (reuse->word.length)
        reuse->previous = reuse->word;
    reuse->word = (struct body_word){0};
    reuse->is_within_line &= byte != '\r' && byte != '\n';
}

void reuse_watch_body(struct reuse *reuse, struct slice bytes)
{
    if (!reuse->watches_body)
        return;
    struct reuse state = *reuse; /* a local, which the bytes cannot alias */
    for (size_t i = 0; i < bytes.length && !state.is_ruled_out; i++) {
        unsigned char byte = (unsigned char)bytes.at[i];
        if (is_space(byte)) {
            take_space(&state, byte);
            continue;
        }
        state.word.starts_line |= !state.is_within_line;
        state.is_within_line = true;
        state.word.tail = state.word.tail << 8 | (byte >= 'A' && byte <= 'Z' ? byte | 0x20 : byte);
        state.word.length++;
        state.is_ruled_out = has_request_line(&state, byte);
    }
    *reuse = state;
}

/* A server that reads "Content_Length" as a length would take the next request for a body. */
static bool has_disguised_framing(const struct http_head *request)
{
    static const char *const names[] = {"content-length", "transfer-encoding"};
    for (size_t field = 0; field < request->field_count; field++)
        for (size_t i = 0; i < COUNT_OF(names); i++)
            if (http_name_reads_as(request->fields[field].name, names[i]) &&
                !slice_is(request->fields[field].name, names[i]))
                return true;
    return false;
}

static bool method_takes_body(struct slice method)
{
    return slice_equals(method, "POST") || slice_equals(method, "PUT") ||
           slice_equals(method, "PATCH");
}

void reuse_begin(struct reuse *reuse, const struct judged_request *judged,
                 const struct http_head *request)
{
    *reuse = (struct reuse){0};
    if (!judged->is_guarded)
        return;
    reuse->watches_body = request->is_chunked || request->content_length;
    /*
     * Where method rules alone allow requests, one inside a body does harm even without a secret.
     * Only a "Connection: close" that goes ahead of the body stops the server from running it.
     */
    reuse->is_ruled_out =
        judged->is_upgrade || has_disguised_framing(request) ||
        (reuse->watches_body &&
         (request->is_old || judged->has_only_method_rules || !method_takes_body(request->method)));
}

void reuse_watch_reply(struct reuse *reuse, int status, bool is_early)
{
    reuse->is_ruled_out |= reuse->watches_body && (is_early || status / 100 != 2);
}

void reuse_watch_bodiless_reply(struct reuse *reuse, const struct http_head *reply)
{
    enum body_stage announced = http_response_body(reply, false).stage;
    reuse->is_ruled_out |= announced != BODY_DONE || reply->is_chunked || reply->content_length;
}

/* The body's last word would run into the next request's method. */
bool reuse_is_safe(const struct reuse *reuse)
{
    const struct body_word *last = reuse->word.length ? &reuse->word : &reuse->previous;
    return !reuse->is_ruled_out && !ends_with_method(last) &&
           !ends_with_any(&reuse->word, method_prefixes, COUNT_OF(method_prefixes));
}
