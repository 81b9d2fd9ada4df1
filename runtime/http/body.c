#include "runtime/http/body.h"

enum {
    MAX_SIZE_DIGITS = 16
};

struct http_body http_request_body(const struct http_head *request)
{
    if (request->is_chunked)
        return (struct http_body){BODY_CHUNK_SIZE, .is_chunked = true};
    return (struct http_body){request->content_length ? BODY_COUNTED : BODY_DONE,
                              .remaining = request->content_length};
}

struct http_body http_response_body(const struct http_head *response, bool answers_head)
{
    if (answers_head || response->status < 200 || response->status == 204 ||
        response->status == 304)
        return (struct http_body){BODY_DONE};
    if (!response->is_chunked && !response->has_length)
        return (struct http_body){BODY_UNTIL_CLOSE};
    return http_request_body(response);
}

static int bad_chunk(struct problem *problem)
{
    return problem_set(problem, PROBLEM_MALFORMED_HTTP, "a bad chunk");
}

static int take_size(struct http_body *body, struct slice *rest, struct problem *problem)
{
    bool is_cut = rest->length >= MAX_CHUNK_LINE_LENGTH;
    struct slice window = {rest->at, is_cut ? MAX_CHUNK_LINE_LENGTH : rest->length}, line;
    int taken = http_take_line(&window, &line, problem);
    if (taken <= 0)
        return taken < 0 || is_cut ? bad_chunk(problem) : 0;
    size_t digits = 0;
    body->remaining = 0;
    while (digits < line.length && digits < MAX_SIZE_DIGITS && hex_value(line.at[digits]) >= 0)
        body->remaining = body->remaining * 16 + (uint64_t)hex_value(line.at[digits++]);
    struct slice extension = slice_trim(slice_from(line, digits));
    if (digits == 0 || body->remaining > INT64_MAX || (extension.length && extension.at[0] != ';'))
        return bad_chunk(problem);
    *rest = slice_from(*rest, line.length + 2);
    body->stage = body->remaining ? BODY_CHUNK_DATA : BODY_TRAILERS;
    return 1;
}

static int take_chunk_end(struct http_body *body, struct slice *rest, struct problem *problem)
{
    if (!slice_skip(rest, "\r\n"))
        return slice_equals(*rest, "\r") ? 0 : bad_chunk(problem);
    body->stage = BODY_CHUNK_SIZE;
    return 1;
}

static int take_trailers(struct http_body *body, struct slice *rest, struct body_piece *piece,
                         struct problem *problem)
{
    struct http_head trailers;
    int result = http_parse_trailers(*rest, &trailers, problem);
    if (result <= 0)
        return result;
    piece->trailers = (struct slice){rest->at, trailers.length};
    *rest = slice_from(*rest, trailers.length);
    body->stage = BODY_DONE;
    return 1;
}

void http_body_skip(struct http_body *body, size_t length)
{
    body->remaining -= length;
    if (body->remaining == 0)
        body->stage = body->is_chunked ? BODY_CHUNK_END : BODY_DONE;
}

static int take_content(struct http_body *body, struct slice *rest, struct body_piece *piece)
{
    piece->content = *rest;
    if (body->stage != BODY_UNTIL_CLOSE) {
        if (piece->content.length > body->remaining)
            piece->content.length = (size_t)body->remaining;
        http_body_skip(body, piece->content.length);
    }
    *rest = slice_from(*rest, piece->content.length);
    return 1;
}

int http_body_take(struct http_body *body, struct slice *rest, struct body_piece *piece,
                   struct problem *problem)
{
    *piece = (struct body_piece){0};
    if (rest->length == 0)
        return 0;
    switch (body->stage) {
    case BODY_DONE:
        return 0;
    case BODY_CHUNK_SIZE:
        return take_size(body, rest, problem);
    case BODY_CHUNK_END:
        return take_chunk_end(body, rest, problem);
    case BODY_TRAILERS:
        return take_trailers(body, rest, piece, problem);
    default:
        return take_content(body, rest, piece);
    }
}
