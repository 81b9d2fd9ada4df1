/*
 * The E2B API, as a translation to cells. A sandbox is a cell whose workspace is its home.
 *
 * The control plane's requests carry a tenant's token as X-API-Key. Those that E2B's daemon, envd,
 * would serve carry a sandbox's id and access token. Either way a handler finds `now.tenant` set,
 * and `now.name` is the sandbox's id.
 *
 * reply_refusal and reply_with_error answer in the form that the request's route calls for.
 */
#pragma once

#include "programs/frontend/cells.h"
#include "programs/frontend/route.h"

/* The SDKs choose features by it. It also promises files' metadata, which gets 501. */
#define E2B_ENVD_VERSION "0.6.4"
#define E2B_STREAM_TYPE "application/connect+json"

/* Connect's error codes. Each has an HTTP status too, which is the `code` outside an RPC. */
enum e2b_code {
    E2B_INVALID_ARGUMENT,
    E2B_UNAUTHENTICATED,
    E2B_PERMISSION_DENIED,
    E2B_NOT_FOUND,
    E2B_ALREADY_EXISTS,
    E2B_FAILED_PRECONDITION,
    E2B_RESOURCE_EXHAUSTED,
    E2B_OUT_OF_SPACE, /* 507; resource_exhausted in an RPC */
    E2B_DEADLINE_EXCEEDED,
    E2B_UNIMPLEMENTED,
    E2B_UNAVAILABLE,
    E2B_SANDBOX_GONE, /* 502; unavailable in an RPC */
    E2B_INTERNAL,
};

/* errors.c */
/*
 * For a code that none of ours maps to. It does not count a refusal for the log. A streaming RPC
 * whose reply has not begun gets 200, and the error as its last message.
 */
PRINTF(3)
void e2b_reply_error(struct http_conn *http_conn, enum e2b_code code, const char *format, ...);
/* Connect's {code, message} for one of our errors, for the end of a stream. A new object. */
json_t *e2b_rpc_error(const struct http_conn *http_conn, const json_t *error);
void e2b_reply_with_error(struct http_conn *http_conn, int status, const json_t *error);

/* access.c */
enum e2b_secret {
    E2B_ACCESS_TOKEN,
    E2B_TRAFFIC_TOKEN,
    E2B_HOST_LABEL /* a part of its ports' host names that nobody can guess */
};
/* For a client of the control plane. It works until that client's API key is withdrawn. */
const char *e2b_issue_secret(struct http_conn *http_conn, const char *id, enum e2b_secret kind);
/* The access and traffic tokens that the request's sandbox has, under any of its tenant's keys. */
string_list e2b_list_tokens(struct http_conn *http_conn);
bool e2b_relies_on_signature(struct http_conn *http_conn);
/* An API key is a tenant's token, with or without the "e2b_" that some SDKs insist on. */
const char *e2b_token_in_key(const struct frontend *frontend, const char *key);
/* Sets `now.name`. Returns NULL if it has replied. */
struct tenant *e2b_identify_sandbox_client(struct http_conn *http_conn);
/* The request's sandbox. Returns NULL if it has replied, because that is not running. */
struct cell_handle *e2b_find_running(struct http_conn *http_conn);
/* The tenant whose sandbox `id` has this secret, or NULL. The sandbox may be long gone. */
struct tenant *e2b_find_holder(struct http_conn *http_conn, const char *id, enum e2b_secret kind,
                               const char *secret);
