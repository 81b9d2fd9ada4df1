/* Finding the content and the end of an HTTP/1.x body as its bytes arrive. */
#pragma once

#include "runtime/http/head.h"

enum body_stage {
    BODY_DONE,
    BODY_COUNTED,
    BODY_UNTIL_CLOSE,
    BODY_CHUNK_SIZE,
    BODY_CHUNK_DATA,
    BODY_CHUNK_END,
    BODY_TRAILERS,
};

struct http_body {
    enum body_stage stage;
    bool is_chunked;
    uint64_t remaining;
};

struct body_piece {
    struct slice content;
    struct slice trailers; /* with the empty line; only in a chunked body's last piece */
};

struct http_body http_request_body(const struct http_head *request);
struct http_body http_response_body(const struct http_head *response, bool answers_head);
/* Takes the next piece, which may be empty, off `rest`: 1, 0 if there is none yet, or -1. */
int http_body_take(struct http_body *body, struct slice *rest, struct body_piece *piece,
                   struct problem *problem);
/* Counts content that went by another way: at most `remaining`, in a stage that has content. */
void http_body_skip(struct http_body *body, size_t length);
