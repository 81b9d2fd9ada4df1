/*
 * A compressed event stream, or compressed text that has no length and is not a file, reaches the
 * task decoded, without Content-Encoding, Content-Length or digests. Any other compressed reply
 * keeps the server's bytes unless it holds a secret. A reply counts as a file if it has a strong
 * ETag or Last-Modified, or is not text, JSON or XML. Unknown codings are removed from
 * Accept-Encoding, and a reply with one, or with two codings, is refused as encoded_reply.
 *
 * A WebSocket's extensions are removed from its request, so that its messages are not compressed.
 */
#include "programs/proxy/reply/filter.h"

#include <stdlib.h>
#include <string.h>

#include "programs/proxy/net/caps.h"
#include "programs/proxy/reply/compressed.h"
#include "programs/proxy/reply/messages.h"
#include "programs/proxy/reply/range.h"

enum body_kind {
    KIND_AWAITED, /* the head has not come */
    KIND_UNFILTERED,
    KIND_PLAIN,
    KIND_COMPRESSED,
    KIND_RANGED,
    KIND_GRPC,
    KIND_WEBSOCKET,
    KIND_OTHER_PROTOCOL,
    KIND_FAILED,
};

struct reply_filter {
    enum body_kind kind;
    bool answers_head, head_was_taken;
    struct reply_body body;
    struct compressed_body compressed;
    struct ranged_body ranged;
    struct message_body messages;
};

struct reply_filter *reply_filter_new(const struct scrub_set *secrets)
{
    struct reply_filter *filter = must_alloc(sizeof *filter);
    filter->body.scrubber.set = secrets;
    filter->body.in.is_sensitive = secrets->count > 0;
    return filter;
}

void reply_filter_free(struct reply_filter *filter)
{
    if (!filter)
        return;
    compressed_free(&filter->compressed);
    range_free(&filter->ranged);
    messages_free(&filter->messages);
    queue_free(&filter->body.in);
    queue_free(&filter->body.out);
    scrubber_free(&filter->body.scrubber);
    arena_free(&filter->body.arena);
    free(filter);
}

static struct slice keep_known_codings(struct arena *arena, struct slice list)
{
    AUTO_BUFFER struct buffer kept = {0};
    bool all_are_known = true;
    for (struct slice rest = list; rest.length;) {
        struct slice item = slice_trim(slice_split(&rest, ',')), parameters = item;
        if (coding_named(slice_trim(slice_split(&parameters, ';'))) == CODING_UNKNOWN)
            all_are_known = false;
        else
            buffer_printf(&kept, "%s%.*s", kept.length ? ", " : "", (int)item.length, item.at);
    }
    if (all_are_known)
        return list;
    return slice_of(kept.length ? arena_strdup(arena, kept.data) : "identity");
}

/* This only spares honest clients a refusal: the reply is judged by what it says of itself. */
void reply_filter_request(struct reply_filter *filter, struct http_head *request)
{
    filter->answers_head = slice_equals(request->method, "HEAD");
    if (!filter->body.scrubber.set->count)
        return;
    range_widen(&filter->ranged, &filter->body, request);
    head_remove(request, "sec-websocket-extensions");
    head_remove(request, "a-im"); /* RFC 3229's deltas and compression */
    if (http_lists(request, "te", slice_of("trailers")))
        head_set(request, "TE", "trailers");
    else
        head_remove(request, "te");
    for (size_t i = 0; i < request->field_count; i++) {
        struct http_field *field = &request->fields[i];
        if (slice_is(field->name, "accept-encoding") ||
            slice_is(field->name, "grpc-accept-encoding") ||
            slice_is(field->name, "connect-accept-encoding"))
            field->value = keep_known_codings(&filter->body.arena, field->value);
    }
    if (filter->ranged.count || !http_field(request, "accept-encoding"))
        head_set(request, "Accept-Encoding", "identity");
}

void reply_filter_text(struct reply_filter *filter, char *text, size_t length)
{
    filter->body.is_altered |= scrub_in_place(filter->body.scrubber.set, text, length);
}

/* It is masked as HTTP/1.1 would write it, since a secret could hold a colon and a space. */
static void copy_head(struct reply_filter *filter, const struct http_head *reply)
{
    struct http_head *head = &filter->body.head;
    *head = *reply;
    head->is_chunked = false;
    head_remove(head, "transfer-encoding");
    size_t size = head->first_line.length;
    for (size_t i = 0; i < head->field_count; i++)
        size += head->fields[i].name.length + head->fields[i].value.length + strlen("\n: ");
    char *text = arena_alloc(&filter->body.arena, size + 1), *next = text;
    for (size_t i = 0; i <= 2 * head->field_count; i++) {
        struct slice *part = i == 0  ? &head->first_line
                             : i % 2 ? &head->fields[i / 2].name
                                     : &head->fields[i / 2 - 1].value;
        next = stpcpy(next, i == 0 ? "" : i % 2 ? "\n" : ": ");
        if (part->length)
            memcpy(next, part->at, part->length);
        part->at = next;
        next += part->length;
    }
    reply_filter_text(filter, text, size);
}

static bool has_grpc_framing(const struct http_head *reply)
{
    const struct slice *field = http_field(reply, "content-type");
    struct slice type = field ? *field : slice_of("");
    return reply->status == 200 && !slice_skip(&type, "application/grpc-web-text") &&
           (slice_skip(&type, "application/grpc") || slice_skip(&type, "application/connect+"));
}

static enum coding message_coding(const struct http_head *reply)
{
    enum coding coding = coding_in(reply, "grpc-encoding");
    return coding != CODING_IDENTITY ? coding : coding_in(reply, "connect-content-encoding");
}

static int begin_protocol(struct reply_filter *filter, const struct http_head *reply,
                          struct problem *problem)
{
    const struct slice *extensions = http_field(reply, "sec-websocket-extensions");
    if (extensions && extensions->length)
        return problem_set(problem, PROBLEM_ENCODED_REPLY, "it uses a WebSocket extension unasked");
    bool is_websocket = http_lists(reply, "upgrade", slice_of("websocket"));
    filter->kind = is_websocket ? KIND_WEBSOCKET : KIND_OTHER_PROTOCOL;
    return 0;
}

static int begin_content(struct reply_filter *filter, const struct http_head *reply,
                         struct problem *problem)
{
    struct reply_body *body = &filter->body;
    enum coding coding = coding_in(reply, "content-encoding"), inner = message_coding(reply);
    bool is_compressed = coding != CODING_IDENTITY;
    if (filter->answers_head || reply->status == 204 || reply->status == 304 ||
        (reply->has_length && reply->content_length == 0)) {
        /* compressed.h says what a compressed size can give away. */
        if (is_compressed && reply->content_length && !reply_is_file(reply))
            head_forget_length(&body->head);
        filter->kind = KIND_PLAIN;
        return 0;
    }
    if (coding == CODING_UNKNOWN ||
        (inner != CODING_IDENTITY && (is_compressed || !has_grpc_framing(reply))))
        return problem_set(problem, PROBLEM_ENCODED_REPLY,
                           "its coding is not one of gzip, deflate, br and zstd, applied once");
    int is_ranged = range_begin(&filter->ranged, body, reply, is_compressed, problem);
    if (is_ranged < 0)
        return -1;
    if (is_ranged && inner != CODING_IDENTITY)
        return problem_set(problem, PROBLEM_PARTIAL_REPLY, "its messages are compressed");
    if (is_ranged) {
        filter->kind = KIND_RANGED;
    } else if (is_compressed) {
        filter->kind = KIND_COMPRESSED;
        compressed_begin(&filter->compressed, body, coding);
    } else if (has_grpc_framing(reply)) {
        filter->kind = KIND_GRPC;
        filter->messages.decoder.coding = inner;
        if (inner != CODING_IDENTITY)
            head_forget_length(&body->head);
    } else {
        filter->kind = KIND_PLAIN;
    }
    return 0;
}

int reply_filter_head(struct reply_filter *filter, const struct http_head *reply,
                      struct problem *problem)
{
    copy_head(filter, reply);
    if (!filter->body.scrubber.set->count) {
        filter->kind = KIND_UNFILTERED;
        return 0;
    }
    filter->kind = KIND_FAILED;
    /* HTTP/2 has no such field, and so nothing else would refuse it there. */
    for (size_t i = 0; i < reply->field_count; i++)
        if (slice_is(reply->fields[i].name, "transfer-encoding") &&
            !slice_is(reply->fields[i].value, "chunked"))
            return problem_set(problem, PROBLEM_ENCODED_REPLY, "it has a transfer coding");
    return reply->status == 101 ? begin_protocol(filter, reply, problem)
                                : begin_content(filter, reply, problem);
}

bool reply_filter_has_room(const struct reply_filter *filter)
{
    return filter->body.in.length < MAX_READ_SIZE;
}

void reply_filter_feed(struct reply_filter *filter, struct slice content)
{
    queue_add(&filter->body.in, content);
}

void reply_filter_end(struct reply_filter *filter)
{
    filter->body.has_ended = true;
}

static int plain_step(struct reply_filter *filter)
{
    struct reply_body *body = &filter->body;
    if (!body->in.length && !body->has_ended)
        return 0;
    body->is_done = body->has_ended;
    if (filter->kind == KIND_UNFILTERED) {
        queue_move(&body->out, &body->in);
        return 1;
    }
    scrubber_feed(&body->scrubber, queue_view(&body->in));
    queue_drop(&body->in, body->in.length);
    /* Where messages end is unknown in another protocol, so to hold bytes back could stall it. */
    if (body->is_done || filter->kind == KIND_OTHER_PROTOCOL)
        scrubber_flush(&body->scrubber);
    reply_body_pass_settled(body);
    return 1;
}

static int step(struct reply_filter *filter, struct problem *problem)
{
    switch (filter->kind) {
    case KIND_AWAITED:
        return 0;
    case KIND_COMPRESSED:
        return compressed_step(&filter->compressed, &filter->body, problem);
    case KIND_RANGED:
        return range_step(&filter->ranged, &filter->body, problem);
    case KIND_GRPC:
        return grpc_step(&filter->messages, &filter->body, problem);
    case KIND_WEBSOCKET:
        return websocket_step(&filter->messages, &filter->body, problem);
    case KIND_FAILED:
        return problem_set(problem, PROBLEM_BAD_REPLY, NULL);
    default:
        return plain_step(filter);
    }
}

/*
 * A secret such as "postgres" also occurs in content that does not mean it. Masking would corrupt
 * that content, and passing it could leak the secret. Only an error's text is safe to alter.
 */
static bool may_have_corrupted(const struct reply_body *body)
{
    return body->is_altered && body->scrubber.has_masked_word && body->head.status < 400;
}

int reply_filter_step(struct reply_filter *filter, struct problem *problem)
{
    int result = filter->body.is_done ? 0 : step(filter, problem);
    if (may_have_corrupted(&filter->body))
        result = problem_set(problem, PROBLEM_WEAK_SECRET,
                             "the reply holds it; use a random secret of at least 16 bytes");
    if (result < 0) {
        filter->kind = KIND_FAILED;
        filter->body.is_done = false;
    }
    return result;
}

const struct http_head *reply_filter_take_head(struct reply_filter *filter)
{
    if (filter->kind == KIND_AWAITED || filter->kind == KIND_FAILED || filter->body.head_waits ||
        filter->head_was_taken)
        return NULL;
    filter->head_was_taken = true;
    return &filter->body.head;
}

struct queue *reply_filter_output(struct reply_filter *filter)
{
    return &filter->body.out;
}

bool reply_filter_is_done(const struct reply_filter *filter)
{
    return filter->body.is_done;
}

bool reply_filter_is_altered(const struct reply_filter *filter)
{
    return filter->body.is_altered;
}
