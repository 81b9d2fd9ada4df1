/*
 * Whether an HTTP/1 connection to a guarded server may carry another request.
 *
 * A server that leaves some of a body unread takes the rest for the start of the next request. If
 * those bytes make a request line, the head that the proxy sends next, with its secret, becomes
 * that request's fields or body. Nothing tells the proxy how much a server has read. So it reuses
 * a connection only if the server had every reason to read the body, and no part of the body, from
 * any offset, looks like a request line.
 */
#pragma once

#include "programs/proxy/judge.h"

/* The last eight bytes of a word, in lower case, with the latest in the low byte. */
struct body_word {
    uint64_t tail;
    size_t length;
    bool starts_line;
};

/* A zeroed one allows reuse, and watches nothing. */
struct reuse {
    bool is_ruled_out;
    bool watches_body;
    bool is_within_line;
    struct body_word word, previous;
};

/* If this already rules reuse out, the request must say "Connection: close". */
void reuse_begin(struct reuse *reuse, const struct judged_request *judged,
                 const struct http_head *request);
/* Takes the body as it is sent, with the framing of its chunks. */
void reuse_watch_body(struct reuse *reuse, struct slice bytes);
/* Takes the final reply. It is early if some of the body, or a 100 Continue, was still due. */
void reuse_watch_reply(struct reuse *reuse, int status, bool is_early);
/*
 * Takes a reply that has no body, on a host that could return a secret. If a server sends one all
 * the same, it passes for the next reply's head, and so hides the next reply's coding.
 */
void reuse_watch_bodiless_reply(struct reuse *reuse, const struct http_head *reply);
/* Ask once the body has ended. */
bool reuse_is_safe(const struct reuse *reuse);
