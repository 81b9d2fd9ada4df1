/* Ed25519 keys, named and written as signed notes (C2SP signed-note) have them. */
#pragma once

#include <sodium.h>
#include <stdbool.h>

#include "base/buffer.h"
#include "base/memory.h"

enum {
    KEY_NAME_SIZE = 256,
    KEY_ID_SIZE = 4
};

struct verifier_key {
    char name[KEY_NAME_SIZE];
    unsigned char id[KEY_ID_SIZE];
    unsigned char public_key[crypto_sign_PUBLICKEYBYTES];
};

typedef LIST(struct verifier_key) verifier_key_list;

/* name+hex(id)+base64(0x01, public key) */
void verifier_key_format(const struct verifier_key *key, struct buffer *out);
int verifier_key_parse(const char *text, struct verifier_key *out, struct error *err);
/* The same text with type 0x04: a key for C2SP tlog-cosignature. */
int witness_key_parse(const char *text, struct verifier_key *out, struct error *err);
/* For a name that the operator chooses for a new log. */
int origin_check(const char *origin, struct error *err);
bool verifier_key_equal(const struct verifier_key *left, const struct verifier_key *right);

/* Lives in memory that a forked child and a core dump both see as zeros. */
struct signing_key;

#define AUTO_SIGNING_KEY __attribute__((cleanup(signing_key_free)))
void signing_key_free(struct signing_key **key);

/* Writes a new file, mode 0600, synced. */
int signing_key_save(const struct signing_key *key, const char *path, struct error *err);
/* Makes a key and saves it. A NULL name stands for a new log's origin, chosen at random. */
int signing_key_create(const char *path, const char *name, struct signing_key **out,
                       struct error *err);
int signing_key_load(const char *path, struct signing_key **out, struct error *err);
/* Loads a key that the user hands in: of any mode, from a pipe, or as an editor saved it. */
int signing_key_import(const char *path, struct signing_key **out, struct error *err);
const struct verifier_key *signing_key_verifier(const struct signing_key *key);
void signing_key_sign(const struct signing_key *key, const void *bytes, size_t length,
                      unsigned char signature[crypto_sign_BYTES]);
