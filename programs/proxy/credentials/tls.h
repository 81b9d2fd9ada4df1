/* The two sides of an intercepted connection. */
#pragma once

#include <openssl/ssl.h>

#include "programs/proxy/credentials/authority.h"
#include "programs/proxy/credentials/sessions.h"
#include "programs/proxy/credentials/trust.h"

struct tls {
    struct authority authority;
    SSL_CTX *to_task, *to_upstream;
    struct session_cache sessions;
    certificate_list unparsed_roots; /* emptied into `to_upstream` on first use */
    bool has_roots;
};

/* Does nothing unless the task needs trust stores of its own; it adds those to `ready`. */
int tls_set_up(struct tls *tls, struct arena *arena, string_list intercepted, json_t *ready,
               struct error *err);
/* Each returns NULL on failure. */
SSL *tls_to_task(struct tls *tls, const char *host, bool is_http2);
SSL *tls_to_upstream(struct tls *tls, const char *host);
/* An upstream is offered only HTTP/1.1, unless this is called before the handshake. Takes NULL. */
void tls_offer_http2(SSL *session);
bool tls_chose_http2(const SSL *session);
/* Static text that says why a handshake with an upstream failed. */
const char *tls_failure(const struct tls *tls, const SSL *session);
