/* SHA-256, and random identifiers. It is Nettle's, which uses the processor's own instructions. */
#pragma once

#include <nettle/nettle-meta.h>
#include <nettle/sha2.h>
#include <stddef.h>

#define SHA256_HEX_SIZE 65

void sha256_hex(const void *bytes, size_t length, char out[SHA256_HEX_SIZE]);

/* The same, a piece at a time. */
struct digest {
    struct sha256_ctx state;
};
void digest_begin(struct digest *digest);
void digest_add(struct digest *digest, const void *bytes, size_t length);
void digest_end(struct digest *digest, char out[SHA256_HEX_SIZE]);
void digest_end_raw(struct digest *digest, unsigned char out[SHA256_DIGEST_SIZE]);

/* Writes the whole digest of any of Nettle's hashes. Its own call differs between versions. */
void hash_finish(const struct nettle_hash *hash, void *state, unsigned char *out);

/* Fills `out` with size - 1 random hex digits and a NUL. `size` is odd and at most 65. */
void random_hex(char *out, size_t size);
