/*
 * A client's first bytes: which protocol they are, and which server a TLS hello names.
 *
 * OpenSSL must read the same server name, and more bytes must never change a verdict.
 */
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>

#include "base/text.h"
#include "programs/proxy/net/sniff.h"
#include "tests/fuzz/fuzz.h"

enum {
    RECORD_HEADER = 5,
    MAX_RECORD_SIZE = 16 * 1024
};

static SSL_CTX *judge;

static SSL *open_session(SSL_CTX *context)
{
    SSL *session = SSL_new(context);
    SSL_set_bio(session, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    return session;
}

/* A server that reads a name must read the one that the proxy judged. */
static int compare_names(SSL *session, int *alert, void *unused)
{
    (void)alert, (void)unused;
    enum {
        NAME_OFFSET = 5
    };
    const char *ours = SSL_get_app_data(session);
    const unsigned char *extension;
    size_t length;
    char theirs[HOST_SIZE] = "";
    if (SSL_client_hello_get0_ext(session, TLSEXT_TYPE_server_name, &extension, &length))
        REQUIRE(length > NAME_OFFSET && host_normalise((const char *)extension + NAME_OFFSET,
                                                       length - NAME_OFFSET, theirs));
    REQUIRE(text_equal(ours, theirs));
    return SSL_CLIENT_HELLO_ERROR;
}

static void ask_openssl(struct slice hello, char *name)
{
    SSL *session = open_session(judge);
    SSL_set_app_data(session, name);
    BIO_write(SSL_get_rbio(session), hello.at, (int)hello.length);
    SSL_accept(session);
    SSL_free(session);
    ERR_clear_error();
}

static void check_name(const char *name)
{
    char again[HOST_SIZE];
    REQUIRE(host_normalise(name, strlen(name), again) && text_equal(name, again));
    REQUIRE(is_printable(slice_of(name)) && !strpbrk(name, " \t\n/@\"\\"));
}

static void read_protocol(struct slice input)
{
    char name[HOST_SIZE], early_name[HOST_SIZE];
    enum sniff verdict = sniff_protocol(input, name);
    for (struct slice rest = input; rest.length;) {
        take_piece(&rest, 1 + input.length / 4);
        size_t length = input.length - rest.length;
        AUTO_FREE char *start = exact_copy((struct slice){input.at, length});
        enum sniff early = sniff_protocol((struct slice){start, length}, early_name);
        REQUIRE(early <= SNIFF_INCOMPLETE || early == verdict);
        REQUIRE(early != SNIFF_TLS || text_equal(name, early_name));
    }
    if (verdict != SNIFF_TLS)
        return;
    REQUIRE(!sniff_hello_offers(input, "h2") || memchr(input.at, 'h', input.length));
    if (*name)
        check_name(name);
    ask_openssl(input, name);
}

static void append_records(struct buffer *out, struct slice message, size_t largest)
{
    while (message.length) {
        struct slice record = take_piece(&message, largest);
        const char header[] = {22, 3, 1, (char)(record.length >> 8), (char)record.length};
        buffer_append(out, header, sizeof header);
        buffer_append(out, record.at, record.length);
    }
}

/* How a hello is cut into records changes nothing, short of the cap. */
static void read_handshake(struct slice message)
{
    AUTO_BUFFER struct buffer whole = {0};
    AUTO_BUFFER struct buffer cut = {0};
    char name[HOST_SIZE], other[HOST_SIZE];
    append_records(&whole, message, MAX_RECORD_SIZE);
    append_records(&cut, message, 40);
    enum sniff verdict = sniff_protocol(bytes_of(&whole), name);
    if (cut.length < MAX_RECORD_SIZE)
        REQUIRE(sniff_protocol(bytes_of(&cut), other) == verdict && text_equal(name, other));
}

static void read_host(struct slice text)
{
    char name[HOST_SIZE];
    struct address address;
    if (!host_normalise(text.at, text.length, name))
        return;
    check_name(name);
    if (address_parse(name, &address))
        address_classify(&address);
}

part *const parts[] = {read_protocol, read_handshake, read_host, NULL};

static void seed_hello(int version, const char *name)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL_CTX_set_max_proto_version(context, version);
    SSL *session = open_session(context);
    if (name)
        SSL_set_tlsext_host_name(session, name);
    SSL_connect(session);
    char *bytes;
    size_t length = (size_t)BIO_get_mem_data(SSL_get_wbio(session), &bytes);
    REQUIRE(length > RECORD_HEADER);
    seed(read_protocol, (struct slice){bytes, length});
    seed(read_handshake, slice_from((struct slice){bytes, length}, RECORD_HEADER));
    SSL_free(session);
    SSL_CTX_free(context);
}

void prepare(void)
{
    static const char *const hosts[] = {"Example.ORG.", "0x7f.1", "[::ffff:192.0.2.1]",
                                        "[64:ff9b::c000:201]", NULL};
    judge = SSL_CTX_new(TLS_server_method());
    SSL_CTX_set_client_hello_cb(judge, compare_names, NULL);
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        seed_hello(i % 2 ? TLS1_2_VERSION : TLS1_3_VERSION, hosts[i]);
        seed(read_host, slice_of(hosts[i] ? hosts[i] : "2130706433"));
    }
    seed(read_protocol, BYTES("\r\nGET / HTTP/1.1\r\n"));
    seed(read_protocol, BYTES("PRI * HTTP/2.0\r\n"));
}
