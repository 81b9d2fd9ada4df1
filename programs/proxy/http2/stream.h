/*
 * One request and its reply: a stream from the task, and the stream to the server that it becomes.
 * A sender gets credit back only as its bytes are passed on, so each direction holds one window.
 */
#pragma once

#include <sys/queue.h>

#include "programs/proxy/http2/fields.h"
#include "programs/proxy/http2/session.h"
#include "programs/proxy/judge.h"
#include "programs/proxy/reply/filter.h"

struct http2_side {
    struct http2_session session;
    struct field_block block; /* blocks cannot interleave, so one is enough */
    bool is_in_block;
};

struct http2_relay {
    struct connection *connection;
    struct http2_side task, server;
    TAILQ_HEAD(, http2_stream) streams;
    uint64_t reset_debt_ms; /* the time by which the resets so far will have been paid for */
    bool has_met_server, has_passed_goaway, is_closing;
    bool awaits_server;    /* without ALPN, only its first SETTINGS show that it speaks HTTP/2 */
    bool has_faulted_task; /* the evidence says why its connection is being ended */
};

struct stream_end {
    int32_t id;
    bool is_open;
    bool is_reset;        /* by the proxy, as against the library */
    bool has_ended;       /* END_STREAM came from that side */
    struct queue content; /* what came from it, and has not been passed on */
};

struct http2_stream {
    struct http2_relay *relay;
    TAILQ_ENTRY(http2_stream) link;
    struct stream_end task, server;
    bool is_grpc, is_head;
    struct judged_request judged;

    struct reply_filter *filter; /* NULL unless the server's reply is being relayed */
    const struct http_head *waiting_head;
    struct queue trailers; /* as lines, and masked */
    struct queue own_body; /* of the proxy's own answer */
    unsigned interim_count;
    uint64_t filtered;
    bool has_heard_head, has_ended_filter, has_wide_window;
    bool has_queued_head, has_sent_head, has_sent_end;
    bool is_cut_short; /* by the server. The task gets what came first, and then `reset_code`. */
    uint32_t reset_code;
    bool is_lost;     /* it was cut short by the end of the server's connection */
    bool is_stranded; /* and the task has had all that came */
};

struct http2_stream *stream_new(struct http2_relay *relay, int32_t task_id);
void stream_free(struct http2_stream *stream);
/* Each does nothing to a side that is closed or reset already. */
void stream_reset_task(struct http2_stream *stream, uint32_t code);
void stream_reset_server(struct http2_stream *stream, uint32_t code);
/* Lets go of the server, and of whatever has not been passed on. */
void stream_abandon(struct http2_stream *stream, uint32_t code);
/* Tells the task of a problem that is already in the evidence. Other streams go on. */
void stream_report(struct http2_stream *stream, const struct problem *problem);
/* Records the problem first. */
void stream_fail(struct http2_stream *stream, const struct problem *problem);
void relay_record(struct http2_relay *relay, const struct problem *problem);
/* Counts a request that the task made a server begin in vain. */
void relay_count_reset(struct http2_relay *relay);

/* request.c: what the task sends. The head is in its side's block. */
void stream_take_request(struct http2_stream *stream, bool has_body);
void stream_take_request_content(struct http2_stream *stream, struct slice content);
void stream_end_request(struct http2_stream *stream);

/* reply.c: what the server sends. */
void stream_take_reply_block(struct http2_stream *stream);
void stream_take_reply_content(struct http2_stream *stream, struct slice content);
/* Moves the reply towards the task, and says whether anything changed. */
bool stream_step(struct http2_stream *stream);
/* Gives the task a final head. Unless that ends the stream, the content and trailers follow. */
void stream_answer(struct http2_stream *stream, const struct field_list *fields, bool is_all);
