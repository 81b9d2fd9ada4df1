/* Key rotation: the record that hands a log to a new key, and the chain that such records form. */
#pragma once

#include "audit/format/checkpoint.h"
#include "base/json.h"
#include "base/memory.h"

#define ROTATION_TYPE "key_rotation"

enum {
    MAX_ROTATIONS = 10000
};

struct chained_key {
    struct verifier_key key;
    uint64_t first_size; /* it signs from this size on: its rotation record's seq + 1, or 0 */
};

/* A zeroed chain is that of a log that has had one key only. */
struct key_chain {
    struct arena arena;
    const char *origin;
    LIST(struct chained_key) keys;
};

#define AUTO_KEY_CHAIN __attribute__((cleanup(key_chain_free)))
void key_chain_free(struct key_chain *chain);

/*
 * Takes the next rotation record: both keys must have signed it, and it must retire the newest
 * key. One that the chain already has changes nothing. The caller shows that it is in the log.
 */
int key_chain_add(struct key_chain *chain, const char *line, size_t length, struct error *err);
/* Each key vouches for its neighbours, so to trust one is to trust them all. */
bool key_chain_has(const struct key_chain *chain, const struct verifier_key *trusted);
/* Whether no rotation has retired the key, nor shown it to be a stranger. */
bool key_chain_ends_with(const struct key_chain *chain, const struct verifier_key *key);
/* The only key that may sign a checkpoint of this size; NULL if `trusted` is not in the chain. */
const struct verifier_key *key_chain_signer(const struct key_chain *chain,
                                            const struct verifier_key *trusted, uint64_t size);
/* checkpoint_verify with that key. */
int key_chain_verify_checkpoint(const struct key_chain *chain, const struct verifier_key *trusted,
                                const char *note, struct checkpoint *out, struct error *err);

/* A new record, valid only at `seq` and after the record whose hash is `prev`. */
json_t *rotation_record(const char *origin, uint64_t seq, const struct hash *prev,
                        const struct signing_key *old_key, const struct signing_key *new_key);

/* Keys and signatures as members of a JSON object. */
json_t *key_to_json(const struct verifier_key *key);
bool key_from_json(const json_t *object, const char *member, struct verifier_key *out);
json_t *signature_to_json(const struct signing_key *key, const struct buffer *message);
bool signature_in_json_is_valid(const json_t *object, const char *member,
                                const struct verifier_key *key, const struct buffer *message);
