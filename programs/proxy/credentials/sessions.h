/* The TLS sessions that servers offered, so that a new connection skips the full handshake. */
#pragma once

#include <openssl/ssl.h>
#include <stdbool.h>

#include "compiler/network/endpoint.h"

enum {
    MAX_SESSIONS = 64
};

/* A zeroed one is empty. A new session takes the place of the oldest. */
struct session_cache {
    struct cached_session {
        char host[HOST_SIZE];
        SSL_SESSION *session; /* or NULL */
    } entries[MAX_SESSIONS];
    size_t next;
    int host_index; /* of each connection's host, among OpenSSL's application data */
};

/* The cache must outlast the client context. Both return false on failure. */
bool session_cache_attach(struct session_cache *cache, SSL_CTX *context);
/* Call it before the handshake. Resuming skips verification, so only `host`'s sessions are used. */
bool session_cache_resume(struct session_cache *cache, SSL *connection, const char *host);
