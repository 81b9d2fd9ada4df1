/*
 * One exchange on its way to a tape or from one. A tape holds a reply as the task was sent it, so
 * after scrubbing, and with the proxy's own refusals and failures too.
 */
#pragma once

#include "compiler/network/endpoint.h"
#include "programs/proxy/tape_io.h"
#include "runtime/http/head.h"

struct connection;

/* A zeroed one is closed. */
struct taped_exchange {
    bool is_open;
    struct buffer line; /* "METHOD URL" */
    struct digest body;
    bool has_whole_body;

    uint32_t number;
    size_t mark; /* where, in the client's queue, the bytes that are not yet taped begin */
    bool was_sent;

    const struct recorded_exchange *played;
    size_t next_frame;
};

/*
 * Whether this connection's requests are recorded or replayed. Those that the rules refuse are not,
 * since the rules refuse them the same way every time.
 */
bool taped_exchange_applies(const struct connection *connection);
/* Does nothing if it is open. `target` is NULL for a CONNECT. */
void taped_exchange_open(struct connection *connection, const struct http_head *request,
                         const struct request_target *target);
void taped_exchange_add_body(struct taped_exchange *taped_exchange, struct slice content);
/* While recording, after each step: tapes what was queued, and the ending if there was one. */
void taped_exchange_follow(struct connection *connection);
void taped_exchange_close(struct taped_exchange *taped_exchange);
/* Call it when bytes pass unread, or would have if the server had been reached. */
void taped_exchange_note_tunnel(struct connection *connection);

bool is_replaying(const struct connection *connection);
/* In a replay, these stand in for the upstream. The first says whether the tape had an answer. */
bool playback_answer_connect(struct connection *connection, const struct http_head *request);
void playback_answer(struct connection *connection, const struct http_head *request);
void playback_refuse_tunnel(struct connection *connection);
/* A client that waits for the server to speak first would wait for ever. */
void playback_watch_silence(struct connection *connection);
