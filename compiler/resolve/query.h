/* A question about a policy, as `expect` lines and `policy explain` spell it. */
#pragma once

#include "compiler/network/endpoint.h"
#include "compiler/seccomp/table.h"

enum query_kind {
    QUERY_READ,
    QUERY_WRITE,
    QUERY_EXEC,
    QUERY_CONNECT,
    QUERY_REQUEST,
    QUERY_CREDENTIAL, /* a request, and whether it gets one */
    QUERY_LISTEN,
    QUERY_SYSCALL,
    QUERY_CLIPBOARD,
    QUERY_PROJECT
};

struct query {
    enum query_kind kind;
    /* A file's is absolute, under "~", or relative to the workspace. A request's starts with "/".
     */
    const char *path;
    struct endpoint to; /* connect and request; listen has only the port */
    const char *method;
    const char *url_query; /* with its "?", or empty */
    bool is_plain_http;
    int syscall_number;
    uint64_t arguments[6];
    unsigned argument_count; /* the rest are 0 */
};

/* From words such as {"read", "/etc/hosts"} or {"syscall", "socket", "AF_INET"}. */
int query_parse(struct arena *arena, string_list words, struct query *out, struct error *err);
/* The words that parse to it. */
string_list query_words(struct arena *arena, const struct query *query);
/* Appends it as it follows `expect allow` in a policy: read "/etc/hosts". */
void query_format(struct arena *arena, const struct query *query, struct buffer *out);
