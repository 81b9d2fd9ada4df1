/* E2B's control plane. */
#pragma once

#include "programs/frontend/e2b/e2b.h"

#define E2B_DEFAULT_TEMPLATE "base"

/* bodies.c */
/* The request's JSON object, which has no members but `fields`. Returns NULL with the refusal. */
json_t *e2b_read_body(const struct http_conn *http_conn, const char *const *fields,
                      struct error *err);
/* Its `timeout` in seconds, or `fallback`. */
int e2b_read_timeout(const struct http_conn *http_conn, const json_t *body, int64_t fallback,
                     int64_t *out, struct error *err);
/* Refuses a member that is true, since a pause keeps only files. */
int e2b_refuse_memory(const json_t *body, const char *name, struct error *err);
/* Makes the request one for POST /v1/cells, in its body and its parameters. */
int e2b_translate_creation(struct http_conn *http_conn, struct error *err);
void e2b_refuse(struct http_conn *http_conn, const struct error *err);

/* describe.c. `cell` is a cell's description, running or paused. Each returns a new object. */
bool e2b_is_sandbox(const json_t *cell);
json_t *e2b_describe_access(struct http_conn *http_conn, const json_t *cell);

route_handler e2b_create, e2b_kill;
