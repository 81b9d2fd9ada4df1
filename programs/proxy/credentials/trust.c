#include "programs/proxy/credentials/trust.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/text.h"

enum {
    MAX_BUNDLE_SIZE = 16 * 1024 * 1024,
    PEM_LINE_BYTES = 48,
    JKS_VERSION = 2,
    JKS_TRUSTED_CERTIFICATE = 2,
};
#define JKS_MAGIC 0xfeedfeedU

/* Keeps only certificates: the file may also hold a private key, which the task must not get. */
static int read_certificates(struct arena *arena, int dir, const char *path, certificate_list *list,
                             struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    if (file_read(dir, path, MAX_BUNDLE_SIZE, &text, err) < 0)
        return -1;
    BIO *source = BIO_new_mem_buf(buffer_text(&text), (int)text.length);
    char *label, *headers;
    unsigned char *der;
    long length;
    while (source && PEM_read_bio(source, &label, &headers, &der, &length)) {
        if (text_equal(label, PEM_STRING_X509))
            LIST_PUSH(
                arena, *list,
                (struct slice){memcpy(arena_alloc(arena, (size_t)length), der, (size_t)length),
                               (size_t)length});
        OPENSSL_free(label);
        OPENSSL_free(headers);
        OPENSSL_clear_free(der, (size_t)length);
    }
    bool reached_the_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
    ERR_clear_error();
    BIO_free(source);
    return reached_the_end ? 0 : error_set(err, "%s has a damaged PEM block", path);
}

/* As in OpenSSL, only files named by a hash count, and what cannot be read is not trusted. */
static void read_dir(struct arena *arena, const char *path, certificate_list *list)
{
    AUTO_DIR struct dir_reader reader = {0};
    if (dir_open(&reader, AT_FDCWD, path) < 0)
        return;
    struct error ignored;
    while (dir_next(&reader) > 0)
        if (strspn(reader.name, "0123456789abcdef") == 8 &&
            fnmatch("????????.[0-9]*", reader.name, 0) == 0)
            read_certificates(arena, reader.fd, reader.name, list, &ignored);
}

static int read_system(struct arena *arena, certificate_list *list, struct error *err)
{
    const char *const bundles[] = {
        X509_get_default_cert_file(),
        "/etc/ssl/certs/ca-certificates.crt",
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
        "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/ssl/ca-bundle.pem",
    };
    /* An empty bundle counts too: its owner may have chosen to trust nobody. */
    for (size_t i = 0; i < COUNT_OF(bundles); i++)
        if (access(bundles[i], F_OK) == 0)
            return read_certificates(arena, AT_FDCWD, bundles[i], list, err);
    const char *const dirs[] = {X509_get_default_cert_dir(), "/etc/ssl/certs"};
    size_t before = list->count;
    for (size_t i = 0; i < COUNT_OF(dirs) && list->count == before; i++)
        read_dir(arena, dirs[i], list);
    return 0;
}

int trust_read_bundle(struct arena *arena, certificate_list *list, struct error *err)
{
    const char *chosen = getenv("SSL_CERT_FILE");
    if (chosen && *chosen) {
        if (read_certificates(arena, AT_FDCWD, chosen, list, err) < 0)
            return error_context(err, "SSL_CERT_FILE");
        return list->count ? 0 : error_set(err, "SSL_CERT_FILE: %s holds no certificate", chosen);
    }
    return read_system(arena, list, err);
}

void trust_read_dirs(struct arena *arena, certificate_list *list)
{
    const char *dirs = getenv("SSL_CERT_DIR");
    for (struct slice rest = slice_of(dirs ? dirs : ""); rest.length;) {
        struct slice path = slice_split(&rest, ':');
        read_dir(arena, arena_strndup(arena, path.at, path.length), list);
    }
}

void trust_append_pem(const certificate_list *list, struct buffer *out)
{
    LIST_EACH (certificate, *list) {
        buffer_puts(out, "-----BEGIN CERTIFICATE-----\n");
        for (struct slice rest = *certificate; rest.length;) {
            size_t taken = rest.length < PEM_LINE_BYTES ? rest.length : PEM_LINE_BYTES;
            unsigned char line[PEM_LINE_BYTES / 3 * 4 + 1];
            buffer_append(
                out, line,
                (size_t)EVP_EncodeBlock(line, (const unsigned char *)rest.at, (int)taken));
            buffer_putc(out, '\n');
            rest = slice_from(rest, taken);
        }
        buffer_puts(out, "-----END CERTIFICATE-----\n");
    }
}

static void append_number(struct buffer *out, uint64_t value, int width)
{
    while (width--)
        buffer_putc(out, (char)(value >> 8 * width));
}

static void append_java_text(struct buffer *out, const char *text)
{
    append_number(out, strlen(text), 2);
    buffer_puts(out, text);
}

int trust_append_java_store(const certificate_list *list, struct buffer *out, struct error *err)
{
    /* The format's checksum covers the password in UTF-16, a fixed phrase, and the store. */
    AUTO_BUFFER struct buffer summed = {0};
    for (const char *letter = "changeit"; *letter; letter++)
        append_number(&summed, (uint64_t)*letter, 2);
    buffer_puts(&summed, "Mighty Aphrodite");
    size_t start = summed.length;
    append_number(&summed, JKS_MAGIC, 4);
    append_number(&summed, JKS_VERSION, 4);
    append_number(&summed, list->count, 4);
    for (size_t i = 0; i < list->count; i++) {
        char alias[32];
        snprintf(alias, sizeof alias, "trusted-%zu", i);
        append_number(&summed, JKS_TRUSTED_CERTIFICATE, 4);
        append_java_text(&summed, alias);
        append_number(&summed, (uint64_t)time(NULL) * 1000, 8);
        append_java_text(&summed, "X.509");
        append_number(&summed, list->items[i].length, 4);
        buffer_append(&summed, list->items[i].at, list->items[i].length);
    }
    unsigned char checksum[SHA_DIGEST_LENGTH];
    if (!EVP_Digest(summed.data, summed.length, checksum, NULL, EVP_sha1(), NULL))
        return error_set(err, "cannot make a Java trust store, as OpenSSL has no SHA-1");
    buffer_append(out, summed.data + start, summed.length - start);
    buffer_append(out, checksum, sizeof checksum);
    return 0;
}
