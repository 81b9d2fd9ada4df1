/* Why a connection or a request got nowhere. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

/* Each has its name in the evidence and in replies, its HTTP status, and its meaning. */
#define REFUSALS(X)                                                                                \
    X(NO_RULE, "no_rule", 403, "no network rule allows this destination")                          \
    X(DENIED, "denied", 403, "a `deny` rule covers this destination")                              \
    X(NO_METHOD_RULE, "no_method_rule", 403, "no method rule allows this request")                 \
    X(NOT_HTTP, "not_http", 403, "a host with only method rules takes only HTTP requests")         \
    X(NON_PUBLIC, "non_public_address", 403, "its address is not public, and no `at` names it")    \
    X(METADATA, "metadata_address", 403, "a cloud's metadata service is never reachable")          \
    X(UNKNOWN_ADDRESS, "unknown_address", 403, "no name was given this gateway address")           \
    X(SNI_MISMATCH, "sni_mismatch", 403, "the TLS server name is not the destination")             \
    X(HOST_MISMATCH, "host_mismatch", 403, "the request's host is not the destination")            \
    X(MALFORMED_TLS, "malformed_tls", 400, "the TLS hello is malformed or too large")              \
    X(MALFORMED_HTTP, "malformed_http", 400, "the request is malformed or ambiguous")              \
    X(HEAD_TOO_LARGE, "head_too_large", 431, "the request's head is too large")                    \
    X(SLOW_CLIENT, "slow_client", 408, "the request's head took too long to arrive")               \
    X(TOO_MANY_CONNECTIONS, "too_many_connections", 503, "the task has too many connections")      \
    X(TOO_MANY_NAMES, "too_many_names", 503, "the task has looked up too many names")              \
    X(TOO_MANY_HOSTS, "too_many_hosts", 503, "no more hosts can be recorded by name")              \
    X(TOO_MANY_STREAMS, "too_many_streams", 503, "the task has too many HTTP/2 streams")           \
    X(TOO_MANY_RESETS, "too_many_resets", 503, "the task cancelled too many HTTP/2 streams")       \
    X(NO_EVIDENCE, "no_evidence", 503, "the decision could not be recorded")                       \
    X(OUT_OF_SCOPE, "out_of_scope", 403, "the credential is not allowed for this request")         \
    X(PLAIN_HTTP, "plain_http", 403, "a credential never travels over plain HTTP")                 \
    X(REQUEST_BUDGET, "request_budget", 403, "the credential's `requests` budget is spent")        \
    X(SIZE_BUDGET, "size_budget", 403, "the credential's `size` budget is spent")                  \
    X(UPGRADE, "upgrade", 403, "the only upgrade that this host gets is to a WebSocket")           \
    X(TOO_MANY_FORMS, "too_many_basic_forms", 403, "too many different Basic values were sent")    \
    X(NOT_RECORDED, "not_recorded", 502, "this is a replay, and the recording lacks this request") \
    X(WEAK_SECRET, "weak_secret", 502, "a credential's secret is too like ordinary text to mask")  \
    X(PARTIAL_REPLY, "partial_reply", 502, "this part of a file cannot be checked for secrets")    \
    X(ENCODED_REPLY, "encoded_reply", 502, "this compressed reply cannot be checked for secrets")

/* These happen to allowed connections, and are counted as their `failures`. */
#define FAILURES(X)                                                                                \
    X(UNRESOLVED, "unresolved", 502, "the name could not be resolved")                             \
    X(UNREACHABLE, "unreachable", 502, "the server could not be reached")                          \
    X(TIMED_OUT, "timed_out", 504, "the server did not answer in time")                            \
    X(UNVERIFIED, "unverified", 502, "the server's TLS could not be verified")                     \
    X(CLIENT_TLS, "client_tls", 502, "the task's client broke off TLS with the proxy")             \
    X(UPSTREAM_PROXY, "company_proxy", 502, "the host's own proxy did not make the connection")    \
    X(NO_HTTP2, "no_http2", 502, "the client speaks only HTTP/2")                                  \
    X(BAD_REPLY, "bad_reply", 502, "the server's reply is missing, malformed or ambiguous")

#define PROBLEM_CONSTANT(name, word, status, meaning) PROBLEM_##name,
enum problem_kind {
    PROBLEM_NONE,
    REFUSALS(PROBLEM_CONSTANT) FAILURES(PROBLEM_CONSTANT)
};

struct problem {
    enum problem_kind kind;
    const char *detail;   /* static text, or NULL; never a peer's bytes */
    char allow_with[768]; /* the policy line that would allow it, or empty */
};

/* Returns -1. */
int problem_set(struct problem *problem, enum problem_kind kind, const char *detail);
/* A line that does not fit is left out. */
void problem_set_remedy(struct problem *problem, const struct buffer *line);
bool problem_is_refusal(enum problem_kind kind);
const char *problem_word(enum problem_kind kind);
const char *problem_meaning(enum problem_kind kind);
int problem_status(enum problem_kind kind);
/* The lines that a client is told. `subject` is the destination. */
void problem_append_text(const struct problem *problem, const char *subject, struct buffer *out);
/* A whole HTTP/1.1 response with those. */
void problem_append_reply(const struct problem *problem, const char *subject, bool with_body,
                          struct buffer *out);
