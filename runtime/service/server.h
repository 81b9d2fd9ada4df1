/* The service's first process, which keeps its privilege and reads no client's bytes. */
#pragma once

#include "runtime/service/config.h"

struct service_options {
    const char *socket, *listen; /* either may be NULL */
    const char *certificate, *key;
    const char *config; /* NULL: `sole` stands in */
    struct sole_tenant sole;
    void (*say)(const char *message);
    void (*on_ready)(const char *tcp_url, void *context); /* may be NULL */
    void *context;
};

/* Serves until a signal has drained it. Takes over SIGTERM, SIGINT, SIGHUP and SIGCHLD. */
int server_serve(struct arena *arena, const struct service_options *options, struct error *err);
/* Reads the configuration, the policies and the certificate as a start would, and serves nothing.
 */
int server_check(struct arena *arena, const struct service_options *options, struct error *err);
