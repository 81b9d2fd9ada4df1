#include "programs/proxy/reply/compressed.h"

#include <sys/param.h>

#include "programs/proxy/net/caps.h"

static bool is_event_stream(const struct http_head *reply)
{
    const struct slice *field = http_field(reply, "content-type");
    struct slice type = field ? *field : slice_of("");
    return slice_skip(&type, "text/event-stream");
}

static bool is_text(const struct http_head *reply)
{
    const struct slice *field = http_field(reply, "content-type");
    struct slice type = field ? *field : slice_of("");
    return slice_contains(type, "json") || slice_contains(type, "xml") ||
           slice_skip(&type, "text/");
}

bool reply_is_file(const struct http_head *reply)
{
    const struct slice *tag = http_field(reply, "etag");
    bool has_strong_tag = tag && tag->length && tag->at[0] == '"';
    return !is_event_stream(reply) &&
           (!is_text(reply) || has_strong_tag || http_field(reply, "last-modified"));
}

static void describe_decoded(struct http_head *head)
{
    head_remove(head, "content-encoding");
    head_remove(head, "repr-digest");
    head_remove(head, "digest");
    head_forget_digests(head);
    head_forget_length(head);
}

void compressed_begin(struct compressed_body *compressed, struct reply_body *body,
                      enum coding coding)
{
    *compressed = (struct compressed_body){
        .decoder = {coding},
        .decoded.is_sensitive = true,
        .is_counted = body->head.has_length && !is_event_stream(&body->head),
        .is_file = reply_is_file(&body->head),
        .held.is_sensitive = true,
    };
    compressed->is_verbatim = body->head_waits = compressed->is_counted || compressed->is_file;
    if (!compressed->is_verbatim)
        describe_decoded(&body->head);
}

/* Nothing has gone yet, so the body is decoded again from its start, this time for the client. */
static void start_over_decoded(struct compressed_body *compressed, struct reply_body *body)
{
    queue_move(&compressed->held, &body->in);
    queue_free(&body->in);
    body->in = compressed->held;
    compressed->held = (struct queue){0};
    decoder_free(&compressed->decoder);
    scrubber_end(&body->scrubber);
    queue_drop(&body->scrubber.scrubbed, body->scrubber.scrubbed.length);
    describe_decoded(&body->head);
    head_remove(&body->head, "etag");
    compressed->is_verbatim = body->head_waits = false;
}

/* What was held goes a step's worth at a time, so that it does not pile up in the client's queue.
 */
static void release(struct compressed_body *compressed, struct reply_body *body)
{
    size_t length = MIN(compressed->due - compressed->released, MAX_READ_SIZE);
    queue_add(&body->out, (struct slice){queue_view(&compressed->held).at, length});
    queue_drop(&compressed->held, length);
    compressed->released += length;
    body->head_waits = false;
    body->is_done = compressed->is_all_clean && !compressed->held.length;
}

/* A block is clean once the scrubber has settled its last byte, which can take the next block. */
static void clear_blocks(struct compressed_body *compressed, uint64_t settled)
{
    const struct decoder *decoder = &compressed->decoder;
    if (compressed->waits_for > settled)
        return;
    compressed->cleared = decoder->through <= settled ? decoder->explained : compressed->waiting;
    compressed->waiting = decoder->explained;
    compressed->waits_for = decoder->through;
}

static int pass_verbatim(struct compressed_body *compressed, struct reply_body *body,
                         struct slice taken, struct problem *problem)
{
    struct queue *held = &compressed->held, *unsettled = &body->scrubber.scrubbed;
    queue_add(held, taken);
    queue_drop(&body->in, taken.length);
    /* The input can hold a secret that the content does not, as a format's name or comment. */
    if (body->scrubber.has_masked || compressed->decoder.input.has_masked) {
        body->is_altered = true;
        body->is_done = false;
        if (!body->head_waits)
            return problem_set(problem, PROBLEM_ENCODED_REPLY,
                               "it holds a secret, and its start was already sent");
        start_over_decoded(compressed, body);
        return 1;
    }
    queue_drop(unsettled, scrubber_settled(&body->scrubber).length);
    clear_blocks(compressed, compressed->decoder.given - unsettled->length);
    bool has_paused = !body->in.length && !compressed->decoder.has_more;
    bool may_wait = body->head_waits && held->length <= MAX_HELD_WHOLE &&
                    (compressed->is_counted || !has_paused || body->has_ended);
    if (body->is_done) {
        compressed->is_all_clean = true;
        compressed->due = compressed->decoder.taken;
        release(compressed, body);
    } else if (!may_wait && compressed->cleared > compressed->released) {
        if (!compressed->is_file)
            head_forget_length(&body->head);
        compressed->due = compressed->cleared;
        release(compressed, body);
    }
    if (held->length > MAX_HELD_BLOCK)
        return problem_set(problem, PROBLEM_ENCODED_REPLY, "it has a block of over 4 MiB");
    if (!reply_memory_claim(&compressed->memory, held->capacity))
        return reply_memory_problem(problem);
    return 1;
}

int compressed_step(struct compressed_body *compressed, struct reply_body *body,
                    struct problem *problem)
{
    struct decoder *decoder = &compressed->decoder;
    if (compressed->released < compressed->due) {
        release(compressed, body);
        return 1;
    }
    struct slice taken = reply_body_next(body), rest = taken;
    bool had_more = decoder->has_more, is_last = body->has_ended && taken.length == body->in.length;
    if (decoder_run(decoder, body, &rest, !is_last, &compressed->decoded, problem) < 0)
        return -1;
    taken.length -= rest.length;
    if (!taken.length && !had_more && !body->has_ended)
        return 0;
    scrubber_feed(&body->scrubber, queue_view(&compressed->decoded));
    queue_drop(&compressed->decoded, compressed->decoded.length);
    if (body->has_ended && taken.length == body->in.length && !decoder->has_more) {
        if (!decoder->is_whole && decoder->taken)
            return problem_set(problem, PROBLEM_ENCODED_REPLY, "it ends early");
        scrubber_end(&body->scrubber);
        body->is_done = true;
    }
    if (compressed->is_verbatim)
        return pass_verbatim(compressed, body, taken, problem);
    queue_drop(&body->in, taken.length);
    reply_body_pass_settled(body);
    return 1;
}

void compressed_free(struct compressed_body *compressed)
{
    decoder_free(&compressed->decoder);
    queue_free(&compressed->decoded);
    queue_free(&compressed->held);
    reply_memory_claim(&compressed->memory, 0);
}
