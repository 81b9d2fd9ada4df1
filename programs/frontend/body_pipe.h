/*
 * Bodies of any size, moved between a client and a pipe. Only a piece at a time is in memory, so a
 * slow end slows only its own connection.
 *
 * Each function needs a connection that is in http_conn_wait. The owner's `on_hang_up` runs if the
 * client goes, and also if its body is malformed or stalls; the client has then been told.
 */
#pragma once

#include "programs/frontend/http_conn.h"

enum {
    UNKNOWN_LENGTH = -1
};

struct upload_options {
    /* All of the body is in the pipe, which has been closed. Only the event loop calls this. */
    void (*on_whole)(void *owner, struct http_conn *http_conn);
    bool may_idle; /* `client_timeout` does not hold between its pieces, as for a command's input */
};

/*
 * A route with `streams_body` is served as soon as its head has come, and its body waits for this
 * call, which takes the pipe's writing end. `on_whole` never runs once the connection has stopped
 * waiting, or if the reader closes the pipe early. Either way the rest of the body is dropped, and
 * the connection closes after the reply.
 */
void upload_to_pipe(struct http_conn *http_conn, int pipe, struct upload_options options);
/*
 * The same for a socket to an HTTP server. `head` goes first, and a chunked body stays so. A body
 * that lasts until the connection closes must be a WebSocket's frames.
 */
void upload_to_server(struct http_conn *http_conn, int socket, const struct buffer *head);

/*
 * Takes the pipe's reading end, and sends the head at once. The connection keeps waiting until
 * reply_pipe_ended, and the client cannot take the reply for whole before that.
 */
void reply_from_pipe(struct http_conn *http_conn, int status, const char *type, int pipe,
                     int64_t length);
/*
 * Stops the waiting, so the owner may go. What is still in the pipe is sent, and then the reply's
 * end if it is whole; if not, the connection closes without that.
 */
void reply_pipe_ended(struct http_conn *http_conn, bool is_whole);

/* The rest is for the code that drives a connection. */
void upload_prepare(struct http_conn *http_conn, bool expects_continue);
void upload_continue(struct http_conn *http_conn);
void upload_drop(struct http_conn *http_conn); /* if there is one */
void download_queue_piece(struct http_conn *http_conn);
void download_drop(struct http_conn *http_conn); /* if there is one */
