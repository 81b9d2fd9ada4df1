#include "audit/format/rotation.h"

#include <inttypes.h>
#include <string.h>

#include "audit/format/record.h"
#include "base/clock.h"
#include "base/text.h"

json_t *key_to_json(const struct verifier_key *key)
{
    AUTO_BUFFER struct buffer text = {0};
    verifier_key_format(key, &text);
    return json_message(text.data);
}

bool key_from_json(const json_t *object, const char *member, struct verifier_key *out)
{
    struct error ignored;
    const char *text = record_name(object, member);
    return text && verifier_key_parse(text, out, &ignored) == 0;
}

json_t *signature_to_json(const struct signing_key *key, const struct buffer *message)
{
    unsigned char signature[crypto_sign_BYTES];
    signing_key_sign(key, message->data, message->length, signature);
    return json_base64(signature, sizeof signature);
}

bool signature_in_json_is_valid(const json_t *object, const char *member,
                                const struct verifier_key *key, const struct buffer *message)
{
    unsigned char signature[crypto_sign_BYTES];
    size_t length = 0;
    const char *text = record_name(object, member);
    return text && text_is_ascii(text, strlen(text)) &&
           sodium_base642bin(signature, sizeof signature, text, strlen(text), NULL, &length, NULL,
                             sodium_base64_VARIANT_ORIGINAL) == 0 &&
           length == sizeof signature &&
           crypto_sign_verify_detached(signature, (const unsigned char *)message->data,
                                       message->length, key->public_key) == 0;
}

/* Its second line is not a number, so the signed text cannot be mistaken for a checkpoint. */
static void append_signed_part(struct buffer *out, const json_t *record)
{
    AUTO_JSON *bare = json_deep_copy(record);
    json_object_del(bare, "old_signature");
    json_object_del(bare, "new_signature");
    buffer_puts(out, "sealcell key rotation v1\n");
    json_append_canonical(out, bare);
}

json_t *rotation_record(const char *origin, uint64_t seq, const struct hash *prev,
                        const struct signing_key *old_key, const struct signing_key *new_key)
{
    AUTO_BUFFER struct buffer message = {0};
    char now[TIMESTAMP_SIZE];
    char prev_text[SHA256_HEX_SIZE];
    clock_timestamp(now);
    record_format_hash(prev, prev_text);
    json_t *record =
        json_pack("{s:i, s:I, s:s, s:s, s:s, s:o, s:o, s:o}", "v", RECORD_VERSION, "seq",
                  (json_int_t)seq, "prev", prev_text, "time", now, "type", ROTATION_TYPE, "origin",
                  json_message(origin), "old_key", key_to_json(signing_key_verifier(old_key)),
                  "new_key", key_to_json(signing_key_verifier(new_key)));
    append_signed_part(&message, record);
    json_object_set_new(record, "old_signature", signature_to_json(old_key, &message));
    json_object_set_new(record, "new_signature", signature_to_json(new_key, &message));
    return record;
}

void key_chain_free(struct key_chain *chain)
{
    arena_free(&chain->arena);
    *chain = (struct key_chain){0};
}

static const struct chained_key *find(const struct key_chain *chain, const struct verifier_key *key)
{
    LIST_EACH (link, chain->keys)
        if (verifier_key_equal(&link->key, key))
            return link;
    return NULL;
}

static int extend(struct key_chain *chain, const char *origin, const struct verifier_key *old_key,
                  const struct chained_key *next, struct error *err)
{
    if (chain->keys.count == 0) {
        chain->origin = arena_strdup(&chain->arena, origin);
        LIST_PUSH(&chain->arena, chain->keys, {*old_key, 0});
    }
    const struct chained_key *newest = &chain->keys.items[chain->keys.count - 1];
    const struct chained_key *known = find(chain, &next->key);
    if (!text_equal(origin, chain->origin))
        return error_set(err, "the key rotation is of another log, %s", origin);
    if (known && known->first_size == next->first_size &&
        verifier_key_equal(&known[-1].key, old_key))
        return 0;
    if (known)
        return error_set(err, "the key rotation brings back a key that the log has had");
    if (!verifier_key_equal(&newest->key, old_key) || next->first_size <= newest->first_size)
        return error_set(err, "the key rotation does not retire the key that was in use");
    if (chain->keys.count > MAX_ROTATIONS)
        return error_set(err, "the log has more than the cap of %d key rotations", MAX_ROTATIONS);
    LIST_PUSH(&chain->arena, chain->keys, *next);
    return 0;
}

int key_chain_add(struct key_chain *chain, const char *line, size_t length, struct error *err)
{
    AUTO_JSON *record = record_parse_small(line, length);
    AUTO_BUFFER struct buffer message = {0};
    struct verifier_key old_key;
    struct chained_key next;
    uint64_t seq = 0;
    const char *origin = record_name(record, "origin");
    if (!text_equal(record_name(record, "type"), ROTATION_TYPE) || !origin ||
        !record_count(record, "seq", &seq) || !key_from_json(record, "old_key", &old_key) ||
        !key_from_json(record, "new_key", &next.key))
        return error_set(err, "it is not a key rotation with an origin, an old key and a new key");
    append_signed_part(&message, record);
    if (!signature_in_json_is_valid(record, "old_signature", &old_key, &message))
        return error_set(err, "the key rotation is not signed by the old key");
    if (!signature_in_json_is_valid(record, "new_signature", &next.key, &message))
        return error_set(err, "the key rotation is not signed by the new key");
    next.first_size = seq + 1;
    return extend(chain, origin, &old_key, &next, err);
}

bool key_chain_has(const struct key_chain *chain, const struct verifier_key *trusted)
{
    return chain->keys.count == 0 || find(chain, trusted);
}

bool key_chain_ends_with(const struct key_chain *chain, const struct verifier_key *key)
{
    return chain->keys.count == 0 ||
           verifier_key_equal(&chain->keys.items[chain->keys.count - 1].key, key);
}

const struct verifier_key *key_chain_signer(const struct key_chain *chain,
                                            const struct verifier_key *trusted, uint64_t size)
{
    if (!key_chain_has(chain, trusted))
        return NULL;
    for (size_t i = chain->keys.count; i-- > 0;)
        if (chain->keys.items[i].first_size <= size)
            return &chain->keys.items[i].key;
    return trusted;
}

int key_chain_verify_checkpoint(const struct key_chain *chain, const struct verifier_key *trusted,
                                const char *note, struct checkpoint *out, struct error *err)
{
    if (checkpoint_parse(note, out, err) < 0)
        return -1;
    const struct verifier_key *signer = key_chain_signer(chain, trusted, out->size);
    if (!signer)
        return error_set(err, "the trusted key is not one of this log's keys");
    if (chain->origin && !text_equal(chain->origin, out->origin))
        return error_set(err, "it is of the log %s, not %s", out->origin, chain->origin);
    if (checkpoint_verify(note, signer, out, err) == 0)
        return 0;
    if (chain->keys.count == 0)
        return -1;
    return error_set(err, "it is not signed by the key that the log had at size %" PRIu64,
                     out->size);
}
