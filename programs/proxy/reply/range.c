/*
 * A ranged GET asks for no compression. Several ranges come back as multipart/byteranges, in order
 * and with overlaps joined, and the bytes between them count toward the `size` budget. A Range that
 * is malformed, repeated, not in bytes, not on a GET or past MAX_RANGES is removed, so the server
 * sends everything. A part that is compressed, was not requested or lacks its surrounding bytes is
 * refused as partial_reply.
 */
#include "programs/proxy/reply/range.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define UNKNOWN UINT64_MAX

/* What a Content-Range says. */
struct content_range {
    uint64_t start, end, total;
};

static bool parse_range(struct slice text, struct byte_range *range)
{
    if (!slice_contains(text, "-"))
        return false;
    struct slice first = slice_split(&text, '-');
    *range = (struct byte_range){.end = UNKNOWN, .is_suffix = !first.length};
    if (range->is_suffix)
        return slice_to_number(text, &range->end);
    if (!slice_to_number(first, &range->start))
        return false;
    return !text.length || (slice_to_number(text, &range->end) && range->end++ >= range->start);
}

static size_t parse_ranges(struct slice text, struct byte_range ranges[MAX_RANGES])
{
    size_t count = 0;
    if (!slice_skip(&text, "bytes="))
        return 0;
    while (text.length)
        if (count == MAX_RANGES ||
            !parse_range(slice_trim(slice_split(&text, ',')), &ranges[count++]))
            return 0;
    return count;
}

static struct byte_range span_of(const struct ranged_body *ranged)
{
    uint64_t start = UNKNOWN, end = 0, suffix = 0;
    for (const struct byte_range *range = ranged->ranges; range < ranged->ranges + ranged->count;
         range++) {
        if (range->is_suffix)
            suffix = MAX(suffix, range->end);
        else
            start = MIN(start, range->start);
        end = range->is_suffix ? UNKNOWN : MAX(end, range->end);
    }
    if (start == UNKNOWN)
        return (struct byte_range){.end = suffix + ranged->margin, .is_suffix = true};
    /* Beside other ranges, a suffix could begin anywhere. */
    return (struct byte_range){suffix ? 0 : start - MIN(start, ranged->margin),
                               end == UNKNOWN ? UNKNOWN : end + ranged->margin};
}

static const char *format_span(struct arena *arena, struct byte_range span)
{
    if (span.is_suffix)
        return arena_printf(arena, "bytes=-%" PRIu64, span.end);
    if (span.end == UNKNOWN)
        return arena_printf(arena, "bytes=%" PRIu64 "-", span.start);
    return arena_printf(arena, "bytes=%" PRIu64 "-%" PRIu64, span.start, span.end - 1);
}

void range_widen(struct ranged_body *ranged, struct reply_body *body, struct http_head *request)
{
    /* Azure prefers its own field, which also says where a PUT writes. Apache once read a third. */
    bool is_get = ranged->answers_get = slice_equals(request->method, "GET");
    const char *name = is_get && http_field(request, "x-ms-range") ? "x-ms-range" : "Range";
    if (is_get && head_count(request, name) == 1)
        ranged->count = parse_ranges(*http_field(request, name), ranged->ranges);
    head_remove(request, name);
    head_remove(request, "range");
    head_remove(request, "request-range");
    if (!ranged->count)
        return;
    ranged->margin = scrub_set_reach(body->scrubber.set);
    ranged->span = span_of(ranged);
    head_set(request, name, format_span(&body->arena, ranged->span));
}

static bool parse_extent(struct slice text, struct content_range *extent)
{
    extent->total = UNKNOWN;
    return slice_skip(&text, "bytes ") &&
           slice_to_number(slice_trim(slice_split(&text, '-')), &extent->start) &&
           slice_to_number(slice_split(&text, '/'), &extent->end) &&
           (slice_equals(text, "*") || slice_to_number(text, &extent->total)) &&
           extent->end++ >= extent->start && extent->end <= extent->total;
}

static bool field_begins(const struct http_head *head, const char *name, const char *prefix)
{
    for (size_t i = 0; i < head->field_count; i++) {
        struct slice value = head->fields[i].value;
        if (slice_is(head->fields[i].name, name) && slice_skip(&value, prefix))
            return true;
    }
    return false;
}

static bool find_extent(const struct ranged_body *ranged, const struct http_head *reply,
                        struct content_range *extent)
{
    const struct slice *field = http_field(reply, "content-range");
    if (field)
        return head_count(reply, "content-range") == 1 && parse_extent(*field, extent) &&
               (!reply->has_length || reply->content_length == extent->end - extent->start);
    /* A server that does not say can only be taken at its word if it was asked for the start. */
    *extent = (struct content_range){0, reply->content_length, reply->content_length};
    return ranged->count == 1 && !ranged->span.is_suffix && ranged->span.start == 0 &&
           reply->has_length && reply->content_length <= ranged->span.end;
}

static int compare_starts(const void *left, const void *right)
{
    const struct byte_range *first = left, *second = right;
    return (first->start > second->start) - (first->start < second->start);
}

/* Leaves the ranges in order, apart, and inside what can be checked. False if one cannot be. */
static bool fit_ranges(struct ranged_body *ranged, struct content_range extent)
{
    uint64_t start = extent.start ? extent.start + ranged->margin : 0;
    uint64_t end = extent.end - (extent.end < extent.total ? MIN(ranged->margin, extent.end) : 0);
    size_t count = 0;
    for (size_t i = 0; i < ranged->count; i++) {
        struct byte_range range = ranged->ranges[i];
        if (range.is_suffix && extent.total == UNKNOWN)
            return false;
        if (range.is_suffix)
            range = (struct byte_range){extent.total - MIN(range.end, extent.total), extent.total};
        if (range.start >= extent.total)
            continue;
        if (range.start < start || range.start >= end)
            return false;
        ranged->ranges[count++] = (struct byte_range){range.start, MIN(range.end, end)};
    }
    qsort(ranged->ranges, count, sizeof *ranged->ranges, compare_starts);
    ranged->count = 0;
    for (size_t i = 0; i < count; i++) {
        struct byte_range *last = ranged->count ? &ranged->ranges[ranged->count - 1] : NULL;
        if (last && ranged->ranges[i].start < last->end)
            last->end = MAX(last->end, ranged->ranges[i].end);
        else
            ranged->ranges[ranged->count++] = ranged->ranges[i];
    }
    return true;
}

static const char *format_extent(struct arena *arena, struct byte_range range, uint64_t total)
{
    return arena_printf(arena, "bytes %" PRIu64 "-%" PRIu64 "/%s", range.start, range.end - 1,
                        total == UNKNOWN ? "*" : arena_printf(arena, "%" PRIu64, total));
}

static void describe_parts(struct ranged_body *ranged, struct reply_body *body, uint64_t total)
{
    struct arena *arena = &body->arena;
    unsigned char random[16];
    char boundary[2 * sizeof random + 1];
    randombytes_buf(random, sizeof random);
    sodium_bin2hex(boundary, sizeof boundary, random, sizeof random);
    const struct slice *type = http_field(&body->head, "content-type");
    const char *type_line =
        type ? arena_printf(arena, "Content-Type: %.*s\r\n", (int)MIN(type->length, 256), type->at)
             : "";
    ranged->closing = arena_printf(arena, "\r\n--%s--\r\n", boundary);
    uint64_t length = strlen(ranged->closing);
    for (size_t i = 0; i < ranged->count; i++) {
        struct byte_range range = ranged->ranges[i];
        ranged->part_heads[i] =
            arena_printf(arena, "%s--%s\r\n%sContent-Range: %s\r\n\r\n", i ? "\r\n" : "", boundary,
                         type_line, format_extent(arena, range, total));
        length += strlen(ranged->part_heads[i]) + range.end - range.start;
    }
    head_remove(&body->head, "content-range");
    head_set(&body->head, "Content-Type",
             arena_printf(arena, "multipart/byteranges; boundary=%s", boundary));
    head_set_length(body, length);
}

static void describe_ranges(struct ranged_body *ranged, struct reply_body *body,
                            struct content_range extent)
{
    struct http_head *head = &body->head;
    const struct byte_range *first = ranged->ranges;
    /* A checksum of the wider span would give away the bytes at its edge, one at a time. */
    if (extent.start || extent.end != extent.total || ranged->count != 1 || first->start ||
        first->end != extent.total)
        head_forget_digests(head);
    if (ranged->count == 0) {
        head_set_status(body, 416, "Range Not Satisfiable");
        head_set(head, "Content-Range",
                 arena_printf(&body->arena, "bytes */%" PRIu64, extent.total));
        head_set_length(body, 0);
        return;
    }
    if (head->status != 206)
        head_set_status(body, 206, "Partial Content");
    if (ranged->count > 1) {
        describe_parts(ranged, body, extent.total);
        return;
    }
    if (http_field(head, "content-range"))
        head_set(head, "Content-Range", format_extent(&body->arena, *first, extent.total));
    head_set_length(body, first->end - first->start);
}

static int refuse(struct problem *problem, const char *detail)
{
    return problem_set(problem, PROBLEM_PARTIAL_REPLY, detail);
}

int range_begin(struct ranged_body *ranged, struct reply_body *body, const struct http_head *reply,
                bool is_compressed, struct problem *problem)
{
    bool counts_bytes = field_begins(reply, "content-range", "bytes");
    if (field_begins(reply, "content-type", "multipart/byteranges"))
        return refuse(problem, "the server sent several ranges unasked");
    /* Some servers send a range with status 200. After an upload, the field is about the request.
     */
    if (reply->status != 206 && !(reply->status == 200 && counts_bytes && ranged->answers_get))
        return 0;
    /* Some APIs answer 206 for a page of rows. */
    if (!ranged->count && !counts_bytes && http_field(reply, "content-range"))
        return 0;
    struct content_range extent;
    if (!find_extent(ranged, reply, &extent) || reply->field_count > MAX_FIELDS - 3)
        return refuse(problem, "its Content-Range is missing or wrong");
    bool is_whole = extent.start == 0 && extent.end == extent.total;
    if (is_whole && is_compressed) {
        head_set_status(body, 200, "OK");
        head_remove(&body->head, "content-range");
    }
    if (is_whole && (is_compressed || !ranged->count))
        return 0;
    if (is_compressed)
        return refuse(problem, "part of a compressed body cannot be decoded");
    if (!ranged->count || !fit_ranges(ranged, extent))
        return refuse(problem, "the server sent another range than it was asked for");
    describe_ranges(ranged, body, extent);
    ranged->position = extent.start;
    ranged->end = extent.end;
    ranged->original.is_sensitive = true;
    return 1;
}

static void pass_ranges(struct ranged_body *ranged, struct reply_body *body, struct slice settled)
{
    uint64_t limit = ranged->position + settled.length;
    while (ranged->current < ranged->count && ranged->ranges[ranged->current].start < limit) {
        struct byte_range range = ranged->ranges[ranged->current];
        if (ranged->closing && range.start >= ranged->position)
            queue_puts(&body->out, ranged->part_heads[ranged->current]);
        size_t offset = MAX(range.start, ranged->position) - ranged->position;
        struct slice piece = {settled.at + offset,
                              MIN(range.end, limit) - ranged->position - offset};
        body->is_altered |=
            memcmp(piece.at, queue_view(&ranged->original).at + offset, piece.length) != 0;
        queue_add(&body->out, piece);
        if (range.end > limit)
            break;
        if (++ranged->current == ranged->count && ranged->closing)
            queue_puts(&body->out, ranged->closing);
    }
    ranged->position = limit;
}

int range_step(struct ranged_body *ranged, struct reply_body *body, struct problem *problem)
{
    struct slice next = reply_body_next(body);
    if (!next.length && !body->has_ended)
        return 0;
    scrubber_feed(&body->scrubber, next);
    queue_add(&ranged->original, next);
    queue_drop(&body->in, next.length);
    uint64_t reached = ranged->position + ranged->original.length;
    bool is_last = body->has_ended && !body->in.length;
    if (reached > ranged->end || (is_last && reached < ranged->end))
        return refuse(problem, "its length is not that of its Content-Range");
    if (is_last)
        scrubber_end(&body->scrubber);
    struct slice settled = scrubber_settled(&body->scrubber);
    pass_ranges(ranged, body, settled);
    queue_drop(&body->scrubber.scrubbed, settled.length);
    queue_drop(&ranged->original, settled.length);
    body->is_done = is_last;
    return 1;
}

void range_free(struct ranged_body *ranged)
{
    queue_free(&ranged->original);
}
