/* The opening handshake of a WebSocket (RFC 6455, section 4). */
#pragma once

#include "runtime/http/head.h"

enum {
    WEBSOCKET_ACCEPT_SIZE = 29 /* a SHA-1 hash in base64, and a NUL */
};

/* Whether a request that asks for an upgrade asks for a WebSocket, and for nothing else. */
bool websocket_is_requested(const struct http_head *request);
/* The Sec-WebSocket-Accept that answers such a request. */
void websocket_expect(const struct http_head *request, char accept[WEBSOCKET_ACCEPT_SIZE]);
/* A 101 alone proves nothing: an endpoint that relays a status may go on reading requests. */
bool websocket_is_accepted(const struct http_head *reply, const char *accept);
