/* The frontend's end of a call to a cell; see runtime/ipc/call.h. */
#pragma once

#include "programs/frontend/http_conn.h"
#include "runtime/ipc/call.h"

struct cell_handle;
struct call_conn;

/* Only the event loop runs these. All but `on_stream` end the call, which is then already freed. */
struct call_handlers {
    void (*on_answer)(void *owner, const struct buffer *answer);
    /* {code, message}. If the cell has ended, that is `cell_ended`. */
    void (*on_refusal)(void *owner, const json_t *error);
    /* Takes the descriptor. Any answer may come this way, if it is long. */
    void (*on_stream)(void *owner, const json_t *head, int fd);
    void (*on_stream_end)(void *owner, bool is_whole);
};

/*
 * For code that formats its own replies. `client` gives the call its `caller`, and is not kept.
 * `upload` is as for call_send. On a route with `queues_transfers` it must stay open until the call
 * ends, and there can be no body. Returns NULL with the refusal.
 */
struct call_conn *cell_call_start(struct cell_handle *cell, const struct http_conn *client,
                                  struct call_request request, int upload,
                                  const struct call_handlers *handlers, void *owner,
                                  struct error *err);
/* All of the streamed body is in its pipe. */
void cell_call_end_upload(struct call_conn *call);
void cell_call_hang_up(struct call_conn *call); /* it is gone then, and no handler runs */
/* Whether the refusal says that the cell has ended. It may be paused by then. */
bool cell_call_met_end(const json_t *error);

struct forwarded_call {
    const char *name;
    json_t *args;      /* it takes the reference; may be NULL */
    const char *type;  /* of the reply; NULL for JSON */
    int status;        /* 0 for 200 */
    bool sends_body;   /* the request's, which has been read */
    bool streams_body; /* for a route that has `streams_body` */
    bool body_may_idle;
    /* Runs before the reply's head, with the stream's head or NULL, to add headers. May be NULL. */
    void (*before_reply)(struct http_conn *http_conn, const json_t *head);
    /* The same for an answer that is not streamed. */
    void (*before_answer)(struct http_conn *http_conn, const struct buffer *answer);
    /* Replies in place of reply_with_error. May be NULL. */
    void (*reply_to_refusal)(struct http_conn *http_conn, const json_t *error);
};

/* For a route's handler: calls the cell that the route names, and replies with the answer. */
void cell_call_forward(struct http_conn *http_conn, struct forwarded_call forwarded);

/*
 * A call with a short answer, as one step of a request. If the cell ends first, the request is
 * served again from its start. Any other refusal is the reply.
 */
void cell_call_then(struct cell_handle *cell, struct http_conn *http_conn,
                    struct call_request request,
                    void (*next_step)(struct http_conn *http_conn, struct cell_handle *cell));

/* What cells.c keeps for each cell. */
struct cell_calls {
    struct tenant *tenant;
    int socket; /* the worker's; borrowed */
    TAILQ_HEAD(, call_conn) open;
    size_t transfer_count; /* without those that wait their turn */
};

/* In cells.c. The first returns NULL if it has replied, because no such cell is open. */
struct cell_handle *cells_find_open(struct http_conn *http_conn);
struct cell_calls *cells_calls_of(struct cell_handle *cell);
/* For cells.c, once the worker has gone: ends the calls that are left, with this refusal. */
void cell_calls_end_all(struct cell_calls *calls, const json_t *error);
