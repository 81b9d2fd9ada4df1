/* One side of an HTTP/2 connection: an nghttp2 session that reads and fills a peer's queues. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "programs/proxy/net/peer.h"

/* A zeroed one is closed. */
struct http2_session {
    nghttp2_session *library;
    struct peer *peer;
    bool is_broken; /* the library gave up, and may only be freed */
};

enum http2_role {
    HTTP2_SERVER,
    HTTP2_CLIENT,
};

/* Queues the first SETTINGS. The owner returns each stream's credit itself. */
void http2_session_open(struct http2_session *session, enum http2_role role, struct peer *peer,
                        const nghttp2_session_callbacks *callbacks, void *owner);
/* Each runs callbacks, and says whether anything moved. */
bool http2_session_receive(struct http2_session *session);
bool http2_session_send(struct http2_session *session);
/* No further frame can come from the peer. */
bool http2_session_has_ended(const struct http2_session *session);
/* Runs no callback. */
void http2_session_close(struct http2_session *session);
