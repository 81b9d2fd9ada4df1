#include "programs/proxy/credentials/sessions.h"

#include <stdio.h>

#include "base/text.h"

static void free_host(void *connection, void *host, CRYPTO_EX_DATA *data, int index, long number,
                      void *pointer)
{
    (void)connection, (void)data, (void)index, (void)number, (void)pointer;
    OPENSSL_free(host);
}

/*
 * The cache and a connection never share a session, since OpenSSL spoils that of a connection that
 * ends without close_notify.
 */
static int keep_copy(SSL *connection, SSL_SESSION *session)
{
    struct session_cache *cache = SSL_CTX_get_app_data(SSL_get_SSL_CTX(connection));
    const char *host = SSL_get_ex_data(connection, cache->host_index);
    struct cached_session *entry = &cache->entries[cache->next++ % MAX_SESSIONS];
    SSL_SESSION_free(entry->session);
    entry->session = SSL_SESSION_dup(session);
    snprintf(entry->host, sizeof entry->host, "%s", host);
    return 0;
}

bool session_cache_attach(struct session_cache *cache, SSL_CTX *context)
{
    cache->host_index = SSL_get_ex_new_index(0, NULL, NULL, NULL, free_host);
    SSL_CTX_clear_options(context, SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
    SSL_CTX_sess_set_new_cb(context, keep_copy);
    return cache->host_index >= 0 && SSL_CTX_set_app_data(context, cache);
}

static struct cached_session *find_newest(struct session_cache *cache, const char *host)
{
    for (size_t age = 1; age <= MAX_SESSIONS && age <= cache->next; age++) {
        struct cached_session *entry = &cache->entries[(cache->next - age) % MAX_SESSIONS];
        if (entry->session && text_equal(entry->host, host))
            return entry;
    }
    return NULL;
}

bool session_cache_resume(struct session_cache *cache, SSL *connection, const char *host)
{
    char *name = OPENSSL_strdup(host);
    if (!name || !SSL_set_ex_data(connection, cache->host_index, name)) {
        OPENSSL_free(name);
        return false;
    }
    struct cached_session *entry = find_newest(cache, host);
    if (!entry)
        return true;
    SSL_SESSION *session = entry->session;
    /* A ticket of TLS 1.3 is for one use (RFC 8446, appendix C.4). */
    bool is_for_one_use = SSL_SESSION_get_protocol_version(session) >= TLS1_3_VERSION;
    entry->session = is_for_one_use ? NULL : SSL_SESSION_dup(session);
    bool is_set = SSL_set_session(connection, session);
    SSL_SESSION_free(session);
    return is_set;
}
