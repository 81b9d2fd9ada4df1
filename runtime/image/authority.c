#include "runtime/image/authority.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <nettle/sha1.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/fs/fd.h"
#include "base/slice.h"
#include "compiler/network/gateway.h"

#define PEM_BEGIN "-----BEGIN CERTIFICATE-----"
#define PEM_END "-----END CERTIFICATE-----"

/*
 * A Java store (JKS) has a header that ends in the number of entries, the entries, and a checksum.
 * A certificate's entry has a tag, an alias, a date, a type, a length and the certificate.
 */
#define JKS_START "\xfe\xed\xfe\xed\0\0\0\2"
#define JKS_TYPE "\0\5X.509"
#define JKS_NEW_ENTRY                                                                              \
    "\0\0\0\2"                                                                                     \
    "\0\15sealcell-task"                                                                           \
    "\0\0\0\0\0\0\0\0" JKS_TYPE
/* The checksum begins with the usual password, in UTF-16, and a fixed phrase. */
#define JKS_SALT "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite"
#define LITERAL(bytes) bytes, sizeof(bytes) - 1

enum {
    MAX_TRUST_STORE_SIZE = 64 * 1024 * 1024,
    SEARCHED_BYTES = 1024, /* of each certificate; the issuer's name comes early */
    JKS_COUNT_OFFSET = 8,
    JKS_HEADER_SIZE = 12
};

static bool names_authority(const void *bytes, size_t length)
{
    return memmem(bytes, length, LITERAL(TASK_AUTHORITY_NAME)) != NULL;
}

/* The authority's block. This and find_in_jks give an empty slice at the end if there is none. */
static struct slice find_in_pem(const struct buffer *store)
{
    const char *at = buffer_text(store), *end = at + store->length;
    while ((at = memmem(at, (size_t)(end - at), LITERAL(PEM_BEGIN)))) {
        unsigned char start[SEARCHED_BYTES] = {0};
        const char *block = at, *stop;
        at += strlen(PEM_BEGIN);
        /* It fails on a longer certificate, once it has filled `start`. */
        (void)!sodium_base642bin(start, sizeof start, at, (size_t)(end - at), "\r\n", NULL, &stop,
                                 sodium_base64_VARIANT_ORIGINAL);
        if (!names_authority(start, sizeof start))
            continue;
        stop = memmem(at, (size_t)(end - at), LITERAL(PEM_END));
        return (struct slice){block, (size_t)((stop ? stop + strlen(PEM_END) : at) - block)};
    }
    return (struct slice){end, 0};
}

int trust_store_has_task_authority(int file)
{
    AUTO_BUFFER struct buffer store = {0};
    if (fd_read_all(file, MAX_TRUST_STORE_SIZE, &store) < 0)
        return -1;
    return names_authority(buffer_text(&store), store.length) || find_in_pem(&store).length > 0;
}

static void jks_checksum(const char *bytes, size_t length, unsigned char sum[SHA1_DIGEST_SIZE])
{
    struct sha1_ctx state;
    sha1_init(&state);
    sha1_update(&state, sizeof JKS_SALT - 1, (const uint8_t *)JKS_SALT);
    sha1_update(&state, length, (const uint8_t *)bytes);
    hash_finish(&nettle_sha1, &state, sum);
}

/* Takes the checksum off a Java store that has the usual password. False for any other file. */
static bool open_jks(struct buffer *store)
{
    unsigned char sum[SHA1_DIGEST_SIZE];
    if (store->length < JKS_HEADER_SIZE + sizeof sum ||
        memcmp(store->data, LITERAL(JKS_START)) != 0)
        return false;
    jks_checksum(store->data, store->length - sizeof sum, sum);
    if (memcmp(store->data + store->length - sizeof sum, sum, sizeof sum) != 0)
        return false;
    buffer_set_length(store, store->length - sizeof sum);
    return true;
}

static uint32_t read_number(const char *bytes)
{
    uint32_t number;
    memcpy(&number, bytes, sizeof number);
    return ntohl(number);
}

/* The authority's length and certificate. */
static struct slice find_in_jks(const struct buffer *store)
{
    const char *at = store->data, *end = at + store->length;
    while ((at = memmem(at, (size_t)(end - at), LITERAL(JKS_TYPE)))) {
        at += sizeof JKS_TYPE - 1;
        size_t left = (size_t)(end - at);
        if (left < sizeof(uint32_t) || read_number(at) > left - sizeof(uint32_t))
            break;
        size_t length = sizeof(uint32_t) + read_number(at);
        if (names_authority(at, MIN(length, SEARCHED_BYTES)))
            return (struct slice){at, length};
        at += length;
    }
    return (struct slice){end, 0};
}

/* `out` gets `store` with `fresh` in place of `old`. `lead` goes first where it replaces nothing.
 */
static void splice_store(const struct buffer *store, struct slice old, struct slice lead,
                         struct slice fresh, struct buffer *out)
{
    size_t before = (size_t)(old.at - buffer_text(store));
    buffer_append(out, buffer_text(store), before);
    buffer_append(out, lead.at, old.length ? 0 : lead.length);
    buffer_append(out, fresh.at, fresh.length);
    buffer_append(out, old.at + old.length, store->length - before - old.length);
}

static void renew_pem(const struct buffer *store, struct slice fresh, struct buffer *out)
{
    const struct slice old = find_in_pem(store);
    bool is_mid_line = store->length > 0 && store->data[store->length - 1] != '\n';
    splice_store(store, old, slice_of(is_mid_line ? "\n" : ""), fresh, out);
    buffer_puts(out, old.length ? "" : "\n");
}

static void renew_jks(const struct buffer *store, struct slice fresh, struct buffer *out)
{
    unsigned char sum[SHA1_DIGEST_SIZE];
    const struct slice old = find_in_jks(store);
    splice_store(store, old, (struct slice){LITERAL(JKS_NEW_ENTRY)}, fresh, out);
    uint32_t count = htonl(read_number(store->data + JKS_COUNT_OFFSET) + (old.length == 0));
    memcpy(out->data + JKS_COUNT_OFFSET, &count, sizeof count);
    jks_checksum(out->data, out->length, sum);
    buffer_append(out, sum, sizeof sum);
}

/* The new end is written first, so that a full disk leaves the file as it was. */
static int write_over(int file, size_t old_size, const struct buffer *content)
{
    size_t shared = MIN(old_size, content->length);
    if (lseek(file, (off_t)shared, SEEK_SET) < 0 ||
        fd_write_all(file, content->data + shared, content->length - shared) < 0) {
        (void)!ftruncate(file, (off_t)old_size);
        return -1;
    }
    if (lseek(file, 0, SEEK_SET) < 0 || fd_write_all(file, content->data, shared) < 0)
        return -1;
    return ftruncate(file, (off_t)content->length);
}

/* In place, since the file may have other names, and the disk may have no room for a second one. */
static int rewrite(int file, const struct stat *status, const struct buffer *content)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    AUTO_FD int writable = fchmod(file, S_IWUSR) < 0 ? -1 : open(path, O_WRONLY | O_CLOEXEC);
    int result = writable < 0 ? -1 : write_over(writable, (size_t)status->st_size, content);
    if (fchmod(file, status->st_mode & ACCESSPERMS) < 0 ||
        futimens(file, (const struct timespec[]){status->st_atim, status->st_mtim}) < 0)
        return -1;
    return result;
}

int trust_store_renew_task_authority(int file, int generated)
{
    AUTO_BUFFER struct buffer store = {0};
    AUTO_BUFFER struct buffer fresh = {0};
    AUTO_BUFFER struct buffer renewed = {0};
    struct stat status;
    if (fstat(file, &status) < 0 || fd_read_all(file, MAX_TRUST_STORE_SIZE, &store) < 0 ||
        fd_read_all(generated, MAX_TRUST_STORE_SIZE, &fresh) < 0)
        return -1;
    bool is_java = open_jks(&fresh);
    const struct slice authority = is_java ? find_in_jks(&fresh) : find_in_pem(&fresh);
    if (authority.length == 0)
        return 0;
    if (is_java && !open_jks(&store)) {
        errno = EMEDIUMTYPE;
        return -1;
    }
    (is_java ? renew_jks : renew_pem)(&store, authority, &renewed);
    return rewrite(file, &status, &renewed);
}
