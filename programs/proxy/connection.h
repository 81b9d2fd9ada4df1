/*
 * One of the task's connections. Whatever wakes it, it reads what it can, takes the step that its
 * phase calls for, and writes what it can, until nothing moves or its turn is over.
 */
#pragma once

#include "programs/proxy/dial.h"
#include "programs/proxy/judge.h"
#include "programs/proxy/reply/filter.h"
#include "programs/proxy/reuse.h"
#include "programs/proxy/taped_exchange.h"
#include "runtime/http/body.h"
#include "runtime/http/websocket.h"

enum phase {
    PHASE_SNIFF,     /* the client has yet to show its protocol */
    PHASE_TUNNEL,    /* bytes pass unread */
    PHASE_REQUEST,   /* awaiting a request's head, or the upstream for it */
    PHASE_EXCHANGE,  /* relaying the request's body and the response */
    PHASE_PLAYBACK,  /* the same, with a tape for the upstream */
    PHASE_NEGOTIATE, /* the client offers HTTP/2, and waits for the server */
    PHASE_HTTP2,     /* relaying streams */
    PHASE_CLOSING,   /* the client gets what is queued, then a clean end */
    PHASE_ABORTING,  /* the client gets what is queued, then a reset */
    PHASE_OVER,
};

enum alarm {
    ALARM_NONE,
    ALARM_SILENCE,
    ALARM_PAUSE,
    ALARM_HEAD,
    ALARM_IDLE,
    ALARM_LINGER,
};

struct exchange {
    struct http_body request;
    bool is_head, is_upgrade, is_old;
    bool awaits_continue;
    bool keeps_alive;    /* the client's connection, which may outlast the server's */
    bool asked_to_close; /* the proxy asked the server to, for the sake of `reuse` */
    struct reuse reuse;
    char websocket_accept[WEBSOCKET_ACCEPT_SIZE];

    /* The reply, as it comes from the server. */
    bool has_heard; /* some head came */
    bool has_final_head, has_switched, is_cut_short;
    struct http_body response;
    enum body_stage reply_framing; /* the stage at which its body began */
    struct queue trailers;

    /* The reply, as it goes to the client. */
    struct reply_filter *filter;
    bool is_answering, is_answered; /* its final head was queued; all of it was */
    bool sends_chunks;
};

struct connection {
    struct proxy *proxy;
    TAILQ_ENTRY(connection) link;
    struct waker waker;
    struct event *next_turn, *timer;
    enum alarm alarm;
    bool alarm_rang;

    enum phase phase;
    struct endpoint destination;
    struct peer client, upstream;
    struct dial dial;
    bool names_destinations; /* it came to the HTTP proxy's port, and has sent no CONNECT */
    bool came_to_loopback;
    bool is_intercepted;
    bool may_carry_secret; /* it is intercepted for a credential, and not just for a tape */
    size_t passed_early;   /* opening bytes that were sent on before their protocol was known */

    bool upstream_is_used; /* it has carried an exchange */
    bool has_served;
    struct exchange exchange;
    struct judged_request judged;
    struct taped_exchange taped_exchange;
    struct http2_relay *http2; /* or NULL */
};

/* Owns `fd`. The address and port are what the task connected to, in host byte order. */
void connection_accept(struct proxy *proxy, int fd, uint32_t address, uint16_t port);
void connections_reset_all(struct proxy *proxy);

/* For the phases. */

void connection_enter(struct connection *connection, enum phase phase);
/* Starts that timer, unless it is already the one that is set. Returns whether it has expired. */
bool connection_await(struct connection *connection, enum alarm alarm);
/* Whether a client that names this host means the connection's destination. */
bool connection_goes_to(const struct connection *connection, const char *host);
/* For the reply to one request. */
struct reply_filter *connection_new_filter(const struct connection *connection);
/* Tells an HTTP client of a problem that is already in the evidence, and ends the connection. */
void connection_report(struct connection *connection, const struct problem *problem);
/* The same, and resets the upstream. */
void connection_refuse(struct connection *connection, const struct problem *problem);
/* Records the problem first. */
void connection_fail(struct connection *connection, const struct problem *problem);
void connection_reset(struct connection *connection);
/* Closes the server's side, so that the next request dials afresh. */
void connection_drop_upstream(struct connection *connection);
/* Ends the HTTP/1 request that is under way, if there is one. */
void exchange_close(struct connection *connection);
/* Ends the client's TLS, whose whole hello is in its queue. */
void negotiate_begin(struct connection *connection);
/* The dial has reached a server that speaks HTTP/2, or it has failed, and each stream is told. */
struct http2_relay *http2_relay_new(struct connection *connection);
void http2_relay_free(struct http2_relay *relay); /* takes NULL */

/* Each phase's step says whether anything changed. */
bool sniff_step(struct connection *connection);
bool tunnel_step(struct connection *connection);
bool request_step(struct connection *connection);
bool exchange_step(struct connection *connection);
bool playback_step(struct connection *connection);
bool negotiate_step(struct connection *connection);
bool http2_step(struct connection *connection);
