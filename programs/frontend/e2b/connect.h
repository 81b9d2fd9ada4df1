/* Connect RPC over a client's connection, with calls to a cell behind it. */
#pragma once

#include "programs/frontend/e2b/connect_message.h"
#include "programs/frontend/e2b/e2b.h"

enum connect_form {
    CONNECT_UNARY,
    CONNECT_STREAMING
};

/* For a route with `takes_body`: its one message. Returns NULL if it has replied. */
json_t *connect_read_request(struct http_conn *http_conn, enum connect_form form);
/* Only the checks of the head, for a request that is itself a stream. False if it has replied. */
bool connect_check_head(struct http_conn *http_conn, enum connect_form form);
uint64_t connect_timeout_ms(struct http_conn *http_conn); /* of a checked head; 0 for none */
/* A new timer, which is pending if the request has a timeout. */
struct event *connect_start_deadline(struct http_conn *http_conn, event_callback_fn on_due,
                                     void *owner);
void connect_refuse_late(struct http_conn *http_conn); /* Connect-Timeout-Ms has passed */
/* New errors, for a stream's outcome. */
json_t *connect_deadline_passed(void);
json_t *connect_sandbox_ended(void);

enum connect_step {
    CONNECT_GOES_ON,
    CONNECT_ENDS /* the translator has appended the outcome */
};

/* A method that is one call to a cell. Keep it in static storage. */
struct connect_method {
    const char *call;
    /*
     * Unary: makes a new reply of the call's answer. Without it, the reply is {}. It returns NULL
     * if it has replied itself, or has gone on to another connect_relay.
     */
    json_t *(*translate_answer)(void *state, json_t *answer);
    /* Streaming: the call streams lines, and this appends any messages for one. */
    enum connect_step (*translate_line)(void *state, struct slice line, struct buffer *out);
    const char *keepalive; /* streaming: the message for a silent interval, as JSON text */
    /* Replies to a refusal of the call, in place of reply_with_error. May be NULL. */
    void (*reply_to_refusal)(void *state, struct http_conn *http_conn, const json_t *error);
};

/*
 * Calls the request's sandbox and replies, within Connect-Timeout-Ms. It takes the reference to
 * `args`. `body` may be NULL, and `state` should be in the request's arena. A stream that the cell
 * cuts ends with connect_sandbox_ended.
 */
void connect_relay(struct http_conn *http_conn, const struct connect_method *method, json_t *args,
                   const struct buffer *body, void *state);
