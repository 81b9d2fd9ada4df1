/*
 * After a request with a body, the connection is reused only if the method is POST, PUT or PATCH, a
 * 2xx status came after the whole body and any 100 Continue, no part of the body looks like a
 * request line, and method rules are not all that allows the host. A declined upgrade, or a reply
 * that describes an absent body, also ends it. The task's own connection stays open, and TLS to the
 * server is resumed.
 *
 * A server that reports success for an unread body still corrupts the next request's method. The
 * path and headers are affected only if it also stopped in mid-line, and accepts an unknown method
 * with no version.
 */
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

static inline bool ends_with(const struct body_word *word, const char *text)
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

/* Every path in a prompt comes here, so the methods are packed once, as a word's tail is. */
static bool ends_with_method(const struct body_word *word)
{
    static uint64_t tails[COUNT_OF(methods)], masks[COUNT_OF(methods)];
    if (!masks[0]) {
        for (size_t i = 0; i < COUNT_OF(methods); i++) {
            for (const char *at = methods[i]; *at; at++) {
                tails[i] = tails[i] << 8 | (unsigned char)*at;
                masks[i] = masks[i] << 8 | 0xff;
            }
        }
    }
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        if ((word->tail & masks[i]) == tails[i])
            return true;
    return false;
}

static inline bool is(const struct body_word *word, const char *text)
{
    return word->length == strlen(text) && ends_with(word, text);
}

static bool is_start_of_target(const struct body_word *word)
{
    return is(word, "/") || is(word, "\\") || is(word, "*") || is(word, "http:") ||
           is(word, "https:");
}

static bool marks_target_or_version(unsigned char byte)
{
    return byte == '/' || byte == '\\' || byte == '*' || byte == ':';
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
    if (!marks_target_or_version(latest))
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

static unsigned char lower_case(unsigned char byte)
{
    return byte >= 'A' && byte <= 'Z' ? byte | 0x20 : byte;
}

/* A mark counts only at the start of a word, or after "http" or "https". */
static bool is_inner_mark(const unsigned char *at)
{
    unsigned char before = lower_case(at[-1]);
    return marks_target_or_version(*at) && !is_space(before) && before != 'p' && before != 's';
}

/*
 * Past a line's first word, only a mark or a line's end can matter, and then only with the two
 * words before it. Returns where those start, having cleared the word if it skips any bytes.
 */
static size_t skip_plain_words(struct reuse *reuse, struct slice bytes, size_t from, size_t *end)
{
    static bool matters[256];
    if (!matters['\n'])
        for (unsigned byte = 0; byte < COUNT_OF(matters); byte++)
            matters[byte] =
                marks_target_or_version((unsigned char)byte) || byte == '\r' || byte == '\n';
    const unsigned char *text = (const unsigned char *)bytes.at;
    size_t at = from;
    while (at < bytes.length && (!matters[text[at]] || (at > from && is_inner_mark(text + at))))
        at++;
    *end = at;
    while (at > from && !is_space(text[at - 1]))
        at--;
    while (at > from && is_space(text[at - 1]))
        at--;
    while (at > from && !is_space(text[at - 1]))
        at--;
    if (at > from)
        reuse->word = (struct body_word){0};
    return at;
}

void reuse_watch_body(struct reuse *reuse, struct slice bytes)
{
    if (!reuse->watches_body)
        return;
    struct reuse state = *reuse; /* a local, which the bytes cannot alias */
    for (size_t i = 0, plain_end = 0; i < bytes.length && !state.is_ruled_out; i++) {
        if (i > plain_end && state.is_within_line && !state.word.starts_line)
            i = skip_plain_words(&state, bytes, i, &plain_end);
        unsigned char byte = (unsigned char)bytes.at[i];
        if (is_space(byte)) {
            take_space(&state, byte);
            continue;
        }
        state.word.starts_line |= !state.is_within_line;
        state.is_within_line = true;
        state.word.tail = state.word.tail << 8 | lower_case(byte);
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
