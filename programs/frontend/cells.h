/* The cells that have a sandbox, for the routes that start and end one. */
#pragma once

#include "programs/frontend/cell_call.h"
#include "programs/frontend/frontend.h"

struct cell_handle *cells_find(const struct http_conn *http_conn); /* the route's, or NULL */
struct cell_handle *cells_find_named(const struct tenant *tenant, const char *id);
/* The tenant's cells in turn, starting from NULL. */
struct cell_handle *cells_next(const struct tenant *tenant, const struct cell_handle *previous);
const char *cells_id(const struct cell_handle *cell);
json_t *cells_describe(const struct cell_handle *cell); /* a new object */
bool cells_is_open(const struct cell_handle *cell);     /* it has started, and has not ended */

int cells_check_room(const struct tenant *tenant, int64_t count, struct error *err);
/* Counts so many against the tenant's quotas, or refuses the request. */
bool cells_may_open(struct http_conn *http_conn, int64_t count);

/* It runs once, from the event loop, with the cell's description or else the error. */
typedef void cell_start_callback(void *owner, const char *id, json_t *description,
                                 const json_t *error);
/* Takes over the submission, unless no worker can be had: then it returns NULL. */
struct cell_handle *cells_start(struct tenant *tenant, const char *role,
                                struct submission *submission, const struct buffer *request,
                                cell_start_callback *on_start, void *owner);
/* Replies 200 with its description, now or once it is open; or with why it did not open. */
void cells_reply_when_open(struct cell_handle *cell, struct http_conn *http_conn);

/*
 * Runs `next_step` once the cell is open, or else replies with why it did not open. If `owns_it`,
 * a client that hangs up first cancels the cell.
 */
void cells_wait_until_open(struct cell_handle *cell, struct http_conn *http_conn, bool owns_it,
                           route_handler *next_step);
/* For a cell that is ending: runs `next_step` once its worker has gone. */
void cells_wait_until_ended(struct cell_handle *cell, struct http_conn *http_conn,
                            route_handler *next_step);
/* Closes it, and runs `next_step` once its worker has gone. It may have been paused instead. */
void cells_close_then(struct cell_handle *cell, struct http_conn *http_conn,
                      route_handler *next_step);

/* `next_step` gets {cells}, with the paused ones. With NULL, that is the reply. */
void cells_list_then(struct http_conn *http_conn, fetch_step *next_step);

/* In cell_pausing.c. `changes` is JSON text, or empty. Returns NULL if it has replied. */
struct cell_handle *cells_start_paused(struct http_conn *http_conn, const struct buffer *changes);
/* As cells_fork, but `reply` gets the array of forks. */
void cells_fork_then(struct http_conn *http_conn, void (*reply)(struct http_conn *, json_t *forks));

/* The request is served again once the cell's worker has gone, and all that it stored is final. */
void cells_serve_after_end(struct cell_handle *cell, struct http_conn *http_conn);
/* The same if the cell is known to be ending. Returns whether it is. */
bool cells_defer_if_ending(struct cell_handle *cell, struct http_conn *http_conn);
