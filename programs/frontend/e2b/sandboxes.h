/* E2B's control plane. */
#pragma once

#include "programs/frontend/e2b/e2b.h"

#define E2B_DEFAULT_TEMPLATE "base"

enum {
    E2B_DEFAULT_TIMEOUT = 300 /* seconds */
};

/* bodies.c */
/* The request's JSON object, which has no members but `fields`. Returns NULL with the refusal. */
json_t *e2b_read_body(const struct http_conn *http_conn, const char *const *fields,
                      struct error *err);
/*
 * Its `timeout`, in seconds. With a `policy`, the default is cut to what the tenant may have. Some
 * SDKs send the default unasked, so that holds for the same number too.
 */
int e2b_read_timeout(const struct http_conn *http_conn, const json_t *body, const json_t *policy,
                     int64_t *out, struct error *err);
/* Leaves `flag` as it is if the member is missing. */
int e2b_read_flag(const json_t *object, const char *name, bool *flag, struct error *err);
/* Refuses the flag `name` if the client's user has set it, to have a pause keep memory. */
int e2b_check_memory(struct http_conn *http_conn, const json_t *body, const char *name,
                     struct error *err);
/* Makes the request one for POST /v1/cells, in its body and its parameters. */
int e2b_translate_creation(struct http_conn *http_conn, struct error *err);

/* describe.c. `cell` is a cell's description, running or paused. */
bool e2b_is_sandbox(const json_t *cell);
bool e2b_is_paused(const json_t *cell);
const json_t *e2b_policy_of(const struct tenant *tenant, const json_t *cell); /* may be NULL */
/* Each returns a new object: what a client needs to call it; a list's item; and both. */
json_t *e2b_describe_access(struct http_conn *http_conn, const json_t *cell);
json_t *e2b_describe_listed(const struct tenant *tenant, const json_t *cell);
json_t *e2b_describe_in_full(struct http_conn *http_conn, const json_t *cell);

/* sandboxes.c. For `struct api`: a sandbox with auto-resume is started before it is called. */
bool e2b_wake(struct http_conn *http_conn);
route_handler e2b_create, e2b_info, e2b_kill, e2b_connect, e2b_set_timeout, e2b_pause, e2b_resume,
    e2b_fork;

route_handler e2b_list, e2b_list_running; /* in list.c */
