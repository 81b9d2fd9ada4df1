/*
 * A client's connection, and the one request on it that is being served. Replying never frees it,
 * so a caller may go on using it until it returns to the event loop.
 */
#pragma once

#include <event2/bufferevent.h>
#include <event2/event.h>
#include <netinet/in.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "base/json.h"
#include "base/memory.h"
#include "runtime/http/body.h"

#define JSON_TYPE "application/json"
#define JSON_LINES_TYPE "application/jsonl"
#define BYTES_TYPE "application/octet-stream"
#define TAR_TYPE "application/x-tar"

enum {
    REPLY_PIECE_SIZE = 64 * 1024
};

enum http_conn_stage {
    HTTP_CONN_IDLE, /* or reading a head */
    HTTP_CONN_READING_BODY,
    HTTP_CONN_WAITING,
    HTTP_CONN_REPLYING,
    HTTP_CONN_LINGERING, /* so that the client can read a refusal while it still sends */
};

TAILQ_HEAD(http_conn_list, http_conn);

/* All of it is forgotten between requests. */
struct http_exchange {
    struct arena arena;
    struct slice head;
    const char *method, *target;
    const char *token; /* that the client sent; or NULL */
    bool is_old, keeps_alive;
    struct http_body framing;
    struct buffer body;
    size_t largest_body;
    bool streams_body, is_proxied;
    struct upload *upload; /* while a streamed body is coming; the input is then its own */

    /* The routes fill these. */
    const struct api *api;
    const struct route *route;
    struct tenant *tenant;
    bool is_for_one_sandbox; /* `token` is a secret of the sandbox `name`, and not a tenant's */
    const char *issuer;      /* the hash of the tenant's token that got it; NULL for the owner */
    const char *name, *exec_id, *path; /* from the target */
    json_t *parameters;
    const char *task_id; /* from the body, once that has been read */
    bool is_owed_answer; /* it has waited for a cell's end, so the cap on fetches spares it */
    bool holds_copy;     /* one of the tenant's MAX_COPIES */
    void *route_state;   /* in the arena, for a handler that takes several steps */
    size_t reserved;     /* of the tenant's bytes */

    /* While it waits for something. */
    struct http_conn_list *list;
    TAILQ_ENTRY(http_conn) in_list;
    int wait_kind;
    void (*on_hang_up)(void *owner, struct http_conn *http_conn);
    void (*queue_more)(void *owner); /* if set, the owner adds the reply to the output itself */
    void (*next_step)(struct http_conn *http_conn); /* see cells.h */
    void *owner;

    struct buffer headers; /* extra ones for the reply */
    int status, file;
    off_t sent, file_size;
    bool is_streamed, file_may_grow;
    struct download *download; /* while the reply comes from a pipe */
};

struct http_peer {
    bool is_local; /* on the Unix socket; it has credentials, and no address */
    struct ucred credentials;
    char address[INET6_ADDRSTRLEN];
};

struct http_conn {
    struct frontend *frontend;
    TAILQ_ENTRY(http_conn) in_frontend;
    struct bufferevent *stream;
    struct event *timer;
    enum http_conn_stage stage;
    struct http_peer peer;
    bool is_owner;    /* the peer is the service's own user, or root */
    bool is_on_clock; /* a request has begun to arrive */
    struct http_exchange now;
};

/* Takes the socket. */
void http_conn_accept(struct frontend *frontend, int socket, const struct sockaddr *address);
/* Goes on to send what is in the connection's output, and the file after it. */
void http_conn_send(struct http_conn *http_conn);
void http_conn_send_continue(struct http_conn *http_conn);
/* An empty chunk ends a body. The second adds to the connection's output. */
void http_conn_add_content(struct evbuffer *output, struct slice content, bool is_chunked);
void http_conn_queue_content(struct http_conn *http_conn, struct slice content, bool is_chunked);
struct slice http_conn_peek(struct http_conn *http_conn); /* at the input */
void http_conn_parse_head(const struct http_conn *http_conn, struct http_head *out);
/* A field of the request's head, in the exchange's arena; or NULL. */
const char *http_conn_field(struct http_conn *http_conn, const char *name);
int64_t http_conn_timeout_ms(const struct http_conn *http_conn);
/* How long the client may read none of this reply. It is never less than `client_timeout`. */
void http_conn_set_send_timeout(struct http_conn *http_conn, int64_t milliseconds);
void http_conn_refuse_problem(struct http_conn *http_conn, const struct problem *problem);
/* Frees it, so only a callback of the event loop may call this, as its last step. */
void http_conn_close(struct http_conn *http_conn);
/* Abandons the request with this refusal. If its reply has begun, it is as http_conn_close. */
void http_conn_cut(struct http_conn *http_conn, enum error_code code, const char *why);

/* Joins a list until it is replied to. `on_hang_up` may be NULL; it runs after the list is left. */
void http_conn_wait(struct http_conn *http_conn, struct http_conn_list *list, int wait_kind,
                    void (*on_hang_up)(void *owner, struct http_conn *http_conn), void *owner);
void http_conn_stop_waiting(struct http_conn *http_conn);
/* Stops the waiting, and runs `on_hang_up`. */
void http_conn_abandon(struct http_conn *http_conn);
struct http_conn *http_conn_first_waiting_for(const struct http_conn_list *list, int wait_kind);

/* Adds the head to the output. A negative length is unknown. */
void reply_begin(struct http_conn *http_conn, int status, const char *type, off_t length);
/* This, and each reply below that is built on it, cuts a reply short that has already begun. */
void reply_bytes(struct http_conn *http_conn, int status, const char *type,
                 const struct buffer *bytes);
void reply_empty(struct http_conn *http_conn); /* 204 */
void reply_json(struct http_conn *http_conn, int status, json_t *owned);
/* The status follows from the code. All but the last count the refusal for the audit log. */
PRINTF(3)
void reply_refusal(struct http_conn *http_conn, enum error_code code, const char *format, ...);
/* The same for an error; one without a code is an invalid request. */
void reply_refusal_of(struct http_conn *http_conn, const struct error *err);
void reply_with_error(struct http_conn *http_conn, const json_t *error); /* {code, message} */
/* These borrow the file, and send it from `now.sent` on. */
void reply_file(struct http_conn *http_conn, const char *type, int file);
/*
 * Sends what a growing file has gained; -1 for no file yet. The connection keeps waiting until it
 * is told to stop.
 */
void reply_stream(struct http_conn *http_conn, int file, bool may_grow);
/* Closes without the stream's end, so that a lost one is not taken for whole. */
void reply_cut_short(struct http_conn *http_conn);
