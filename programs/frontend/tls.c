#include <event2/bufferevent_ssl.h>
#include <openssl/err.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include "base/fs/fd.h"
#include "programs/frontend/frontend.h"

enum {
    MAX_PEM_SIZE = 1024 * 1024
};

int tls_prepare(struct error *err)
{
    return OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG, NULL)
               ? 0
               : error_set(err, "OpenSSL did not start");
}

static BIO *read_pem(int file)
{
    AUTO_BUFFER struct buffer text = {0};
    BIO *pem = BIO_new(BIO_s_secmem());
    if (pem && fd_read_all(file, MAX_PEM_SIZE, &text) == 0)
        BIO_write(pem, buffer_text(&text), (int)text.length);
    if (text.data)
        OPENSSL_cleanse(text.data, text.length);
    return pem;
}

static bool use_chain(SSL_CTX *context, int file)
{
    BIO *pem = read_pem(file);
    X509 *own = PEM_read_bio_X509(pem, NULL, NULL, NULL);
    bool is_used = own && SSL_CTX_use_certificate(context, own);
    X509_free(own);
    for (X509 *issuer; is_used && (issuer = PEM_read_bio_X509(pem, NULL, NULL, NULL));) {
        is_used = SSL_CTX_add1_chain_cert(context, issuer);
        X509_free(issuer);
    }
    BIO_free(pem);
    return is_used;
}

static bool use_key(SSL_CTX *context, int file)
{
    static char no_passphrase[] = "";
    BIO *pem = read_pem(file);
    EVP_PKEY *key = PEM_read_bio_PrivateKey(pem, NULL, NULL, no_passphrase);
    bool is_used =
        key && SSL_CTX_use_PrivateKey(context, key) && SSL_CTX_check_private_key(context);
    EVP_PKEY_free(key);
    BIO_free(pem);
    return is_used;
}

int tls_load(struct frontend *frontend, int certificate, int key, struct error *err)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    int result = 0;
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION))
        result = error_set(err, "OpenSSL cannot serve TLS 1.2 or later");
    else if (!use_chain(context, certificate))
        result = error_set(err, "--tls-cert holds no usable certificate in PEM");
    else if (!use_key(context, key))
        result = error_set(err, "--tls-key is not that certificate's key, in PEM and unencrypted");
    ERR_clear_error();
    SSL_CTX_free(result < 0 ? context : frontend->tls);
    if (result == 0) {
        SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
        frontend->tls = context;
    }
    return result;
}

struct bufferevent *tls_accept(struct frontend *frontend, int socket)
{
    SSL *session = SSL_new(frontend->tls);
    return session
               ? bufferevent_openssl_socket_new(frontend->base, socket, session,
                                                BUFFEREVENT_SSL_ACCEPTING, BEV_OPT_CLOSE_ON_FREE)
               : NULL;
}

void tls_end_output(struct bufferevent *stream)
{
    SSL *session = bufferevent_openssl_get_ssl(stream);
    if (session)
        SSL_shutdown(session);
    ERR_clear_error();
    shutdown(bufferevent_getfd(stream), SHUT_WR);
}
