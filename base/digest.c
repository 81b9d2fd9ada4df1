#include "base/digest.h"

#include <nettle/version.h>
#include <sodium.h>

void hash_finish(const struct nettle_hash *hash, void *state, unsigned char *out)
{
#if NETTLE_VERSION_MAJOR >= 4
    hash->digest(state, out);
#else
    hash->digest(state, hash->digest_size, out);
#endif
}

void digest_begin(struct digest *digest)
{
    sha256_init(&digest->state);
}

void digest_add(struct digest *digest, const void *bytes, size_t length)
{
    if (length > 0)
        sha256_update(&digest->state, length, bytes);
}

void digest_end_raw(struct digest *digest, unsigned char out[SHA256_DIGEST_SIZE])
{
    hash_finish(&nettle_sha256, &digest->state, out);
}

void digest_end(struct digest *digest, char out[SHA256_HEX_SIZE])
{
    unsigned char hash[SHA256_DIGEST_SIZE];
    digest_end_raw(digest, hash);
    sodium_bin2hex(out, SHA256_HEX_SIZE, hash, sizeof hash);
}

void sha256_hex(const void *bytes, size_t length, char out[SHA256_HEX_SIZE])
{
    struct digest digest;
    digest_begin(&digest);
    digest_add(&digest, bytes, length);
    digest_end(&digest, out);
}

void random_hex(char *out, size_t size)
{
    unsigned char bytes[SHA256_DIGEST_SIZE];
    randombytes_buf(bytes, size / 2);
    sodium_bin2hex(out, size, bytes, size / 2);
}
