/* The opening handshake of a WebSocket, and the bounds of its frames (RFC 6455). */
#pragma once

#include "runtime/http/head.h"

enum {
    WEBSOCKET_ACCEPT_SIZE = 29, /* a SHA-1 hash in base64, and a NUL */
    MAX_WEBSOCKET_HEADER_SIZE = 14
};

/* Whether a request that asks for an upgrade asks for a WebSocket, and for nothing else. */
bool websocket_is_requested(const struct http_head *request);
/* The Sec-WebSocket-Accept that answers such a request. */
void websocket_expect(const struct http_head *request, char accept[WEBSOCKET_ACCEPT_SIZE]);
/* A 101 alone proves nothing: an endpoint that relays a status may go on reading requests. */
bool websocket_is_accepted(const struct http_head *reply, const char *accept);

/* Where a client is among its frames. It starts zeroed. */
struct websocket_frames {
    unsigned char header[MAX_WEBSOCKET_HEADER_SIZE];
    size_t header_length;
    uint64_t payload_left;
};

/*
 * Appends a client's bytes to `out`, but each frame's header only once it is whole. Returns false
 * at a frame that is not masked, as any ASCII text would be. So an HTTP request never passes.
 */
bool websocket_pass_frames(struct websocket_frames *frames, struct slice bytes, struct buffer *out);
