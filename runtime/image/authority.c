#include "runtime/image/authority.h"

#include <sodium.h>
#include <string.h>

#include "base/fs/fd.h"
#include "compiler/network/gateway.h"

#define PEM_BEGIN "-----BEGIN CERTIFICATE-----"

enum {
    MAX_TRUST_STORE_SIZE = 64 * 1024 * 1024,
    SEARCHED_BYTES = 1024 /* of each certificate; the issuer's name comes early */
};

static bool names_authority(const void *bytes, size_t length)
{
    return memmem(bytes, length, TASK_AUTHORITY_NAME, strlen(TASK_AUTHORITY_NAME)) != NULL;
}

int trust_store_has_task_authority(int file)
{
    AUTO_BUFFER struct buffer store = {0};
    if (fd_read_all(file, MAX_TRUST_STORE_SIZE, &store) < 0)
        return -1;
    const char *at = buffer_text(&store), *end = at + store.length;
    if (names_authority(at, store.length))
        return 1;
    while ((at = memmem(at, (size_t)(end - at), PEM_BEGIN, strlen(PEM_BEGIN)))) {
        unsigned char start[SEARCHED_BYTES] = {0};
        const char *stop;
        at += strlen(PEM_BEGIN);
        /* It fails on a longer certificate, once it has filled `start`. */
        (void)!sodium_base642bin(start, sizeof start, at, (size_t)(end - at), "\r\n", NULL, &stop,
                                 sodium_base64_VARIANT_ORIGINAL);
        if (names_authority(start, sizeof start))
            return 1;
    }
    return 0;
}
