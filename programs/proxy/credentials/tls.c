#include "programs/proxy/credentials/tls.h"

#include <openssl/x509v3.h>

/* ALPN lists: each name follows its length. */
static const unsigned char only_http_1_1[] = "\x08http/1.1", only_http_2[] = "\x02h2",
                           both_versions[] = "\x02h2\x08http/1.1";

static int choose_protocol(SSL *session, const unsigned char **chosen, unsigned char *length,
                           const unsigned char *offered, unsigned offered_length, void *unused)
{
    (void)unused;
    const unsigned char *wanted = SSL_get_app_data(session);
    return SSL_select_next_proto((unsigned char **)chosen, length, wanted, wanted[0] + 1U, offered,
                                 offered_length) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_NOACK;
}

static SSL_CTX *new_context(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);
    if (!context || (SSL_CTX_get_min_proto_version(context) < TLS1_2_VERSION &&
                     !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION))) {
        SSL_CTX_free(context);
        return NULL;
    }
    SSL_CTX_set_options(context,
                        SSL_OP_NO_RENEGOTIATION | SSL_OP_CLEANSE_PLAINTEXT | SSL_OP_NO_TICKET);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    return context;
}

static int prepare_to_intercept(struct tls *tls, struct arena *arena, string_list hosts,
                                certificate_list *bundle, struct error *err)
{
    LIST_EACH (certificate, *bundle)
        LIST_PUSH(arena, tls->unparsed_roots, *certificate);
    trust_read_dirs(arena, &tls->unparsed_roots);
    tls->has_roots = tls->unparsed_roots.count > 0;
    tls->to_task = new_context(TLS_server_method());
    tls->to_upstream = new_context(TLS_client_method());
    if (!tls->to_task || !tls->to_upstream ||
        !session_cache_attach(&tls->sessions, tls->to_upstream) ||
        SSL_CTX_set_alpn_protos(tls->to_upstream, only_http_1_1, sizeof only_http_1_1 - 1) != 0)
        return error_set(err, "cannot set up TLS");
    SSL_CTX_set_alpn_select_cb(tls->to_task, choose_protocol, NULL);
    SSL_CTX_set_num_tickets(tls->to_task, 0);
    SSL_CTX_set_verify(tls->to_upstream, SSL_VERIFY_PEER, NULL);
    if (authority_create(&tls->authority, hosts, err) < 0)
        return -1;
    int length = i2d_X509(tls->authority.certificate, NULL);
    if (length <= 0)
        return error_set(err, "cannot encode the task's authority");
    unsigned char *der = arena_alloc(arena, (size_t)length), *end = der;
    i2d_X509(tls->authority.certificate, &end);
    LIST_PUSH(arena, *bundle, (struct slice){(const char *)der, (size_t)length});
    return 0;
}

int tls_set_up(struct tls *tls, struct arena *arena, string_list intercepted, json_t *ready,
               struct error *err)
{
    const char *chosen = getenv("SSL_CERT_FILE");
    if (!intercepted.count && !(chosen && *chosen))
        return 0;
    certificate_list bundle = {0};
    AUTO_BUFFER struct buffer pem = {0};
    AUTO_BUFFER struct buffer java = {0};
    if (trust_read_bundle(arena, &bundle, err) < 0 ||
        (intercepted.count && prepare_to_intercept(tls, arena, intercepted, &bundle, err) < 0) ||
        trust_append_java_store(&bundle, &java, err) < 0)
        return -1;
    trust_append_pem(&bundle, &pem);
    json_object_set_new(ready, "pem_bundle", json_bytes(pem.data, pem.length));
    json_object_set_new(ready, "java_store", json_bytes(java.data, java.length));
    return 0;
}

SSL *tls_to_task(struct tls *tls, const char *host, bool is_http2)
{
    X509 *leaf = authority_leaf(&tls->authority, host);
    SSL *session = leaf ? SSL_new(tls->to_task) : NULL;
    if (!session || !SSL_use_cert_and_key(session, leaf, tls->authority.leaf_key, NULL, 1) ||
        !SSL_set_app_data(session, (void *)(is_http2 ? only_http_2 : only_http_1_1))) {
        SSL_free(session);
        return NULL;
    }
    SSL_set_accept_state(session);
    return session;
}

static void parse_roots(struct tls *tls)
{
    LIST_EACH (root, tls->unparsed_roots) {
        const unsigned char *der = (const unsigned char *)root->at;
        X509 *certificate = d2i_X509(NULL, &der, (long)root->length);
        if (certificate)
            X509_STORE_add_cert(SSL_CTX_get_cert_store(tls->to_upstream), certificate);
        X509_free(certificate);
    }
    tls->unparsed_roots.count = 0;
}

static bool expect_host(SSL *session, const char *host)
{
    struct address address;
    X509_VERIFY_PARAM *expected = SSL_get0_param(session);
    if (address_parse(host, &address))
        return X509_VERIFY_PARAM_set1_ip_asc(expected, host);
    X509_VERIFY_PARAM_set_hostflags(expected, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return X509_VERIFY_PARAM_set1_host(expected, host, 0) &&
           SSL_set_tlsext_host_name(session, host);
}

SSL *tls_to_upstream(struct tls *tls, const char *host)
{
    parse_roots(tls);
    SSL *session = SSL_new(tls->to_upstream);
    if (!session || !expect_host(session, host) ||
        !session_cache_resume(&tls->sessions, session, host)) {
        SSL_free(session);
        return NULL;
    }
    SSL_set_connect_state(session);
    return session;
}

void tls_offer_http2(SSL *session)
{
    if (session && SSL_set_alpn_protos(session, both_versions, sizeof both_versions - 1) != 0)
        abort();
}

bool tls_chose_http2(const SSL *session)
{
    const unsigned char *name;
    unsigned length;
    SSL_get0_alpn_selected(session, &name, &length);
    return slice_equals((struct slice){(const char *)name, length}, "h2");
}

const char *tls_failure(const struct tls *tls, const SSL *session)
{
    long result = session ? SSL_get_verify_result(session) : X509_V_OK;
    if (result == X509_V_OK)
        return "the handshake failed";
    if (!tls->has_roots)
        return "sealcell found no certificate authorities on this host: install ca-certificates, "
               "or set SSL_CERT_FILE";
    return X509_verify_cert_error_string(result);
}
