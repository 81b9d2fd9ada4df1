#include "audit/receipt/statement.h"

#include <string.h>

#include "audit/receipt/check.h"
#include "base/digest.h"
#include "base/memory.h"
#include "base/text.h"

#define PAYLOAD_TYPE "application/vnd.in-toto+json"
#define STATEMENT_TYPE "https://in-toto.io/Statement/v1"
#define PREDICATE_TYPE "urn:sealcell:receipt:v1"

enum {
    MAX_SIGNATURES = 16 /* each one costs a pass over the payload */
};

static json_t *subject(const char *name, const char *sha256)
{
    return json_pack("{s:o, s:{s:o}}", "name", json_message(name), "digest", "sha256",
                     json_message(sha256));
}

/* A statement needs a subject, so a task without artifacts has the record that created it. */
static json_t *list_subjects(const json_t *receipt, const struct receipt_verdict *verdict)
{
    json_t *subjects = json_array();
    AUTO_BUFFER struct buffer name = {0};
    for (size_t i = 0; i < json_array_size(verdict->artifacts); i++) {
        const json_t *artifact = json_array_get(verdict->artifacts, i);
        if (json_object_get(artifact, "link"))
            continue;
        buffer_set_length(&name, 0);
        json_bytes_decode(json_object_get(artifact, "path"), &name);
        json_array_append_new(subjects,
                              subject(buffer_text(&name), json_get_string(artifact, "sha256")));
    }
    if (json_array_size(subjects) > 0)
        return subjects;
    char digest[SHA256_HEX_SIZE];
    const char *line =
        json_get_string(json_array_get(json_object_get(receipt, "records"), 0), "line");
    sha256_hex(line, strlen(line), digest);
    buffer_printf(&name, "task:%s/%s", verdict->tenant.data, verdict->task.data);
    json_array_append_new(subjects, subject(name.data, digest));
    return subjects;
}

/* What DSSE signs. No checkpoint starts this way, since a log's name has no space. */
static void encode_for_signing(const struct buffer *payload, struct buffer *out)
{
    buffer_printf(out, "DSSEv1 %zu %s %zu ", strlen(PAYLOAD_TYPE), PAYLOAD_TYPE, payload->length);
    buffer_append(out, buffer_text(payload), payload->length);
}

json_t *statement_sign(json_t *receipt, const struct receipt_verdict *verdict,
                       const struct signing_key *key)
{
    AUTO_JSON *statement = json_pack("{s:s, s:o, s:s, s:O}", "_type", STATEMENT_TYPE, "subject",
                                     list_subjects(receipt, verdict), "predicateType",
                                     PREDICATE_TYPE, "predicate", receipt);
    AUTO_BUFFER struct buffer payload = {0};
    AUTO_BUFFER struct buffer message = {0};
    AUTO_BUFFER struct buffer key_text = {0};
    unsigned char signature[crypto_sign_BYTES];
    json_append_canonical(&payload, statement);
    encode_for_signing(&payload, &message);
    signing_key_sign(key, message.data, message.length, signature);
    verifier_key_format(signing_key_verifier(key), &key_text);
    return json_pack("{s:s, s:o, s:[{s:o, s:o}]}", "payloadType", PAYLOAD_TYPE, "payload",
                     json_base64(payload.data, payload.length), "signatures", "keyid",
                     json_message(key_text.data), "sig", json_base64(signature, sizeof signature));
}

bool statement_is_envelope(const json_t *file)
{
    return json_object_get(file, "payloadType") != NULL;
}

/* DSSE allows either alphabet. */
static bool decode_base64(const char *text, struct buffer *out)
{
    static const int variants[] = {
        sodium_base64_VARIANT_ORIGINAL, sodium_base64_VARIANT_ORIGINAL_NO_PADDING,
        sodium_base64_VARIANT_URLSAFE, sodium_base64_VARIANT_URLSAFE_NO_PADDING};
    for (size_t i = 0; text && i < COUNT_OF(variants); i++) {
        size_t room = strlen(text), length = 0;
        if (text_is_ascii(text, room) &&
            sodium_base642bin((unsigned char *)buffer_reserve(out, room), room, text, room, NULL,
                              &length, NULL, variants[i]) == 0) {
            buffer_set_length(out, length);
            return true;
        }
    }
    return false;
}

static bool is_signed_by(const json_t *signatures, const struct buffer *payload,
                         const struct verifier_key *key)
{
    AUTO_BUFFER struct buffer message = {0};
    encode_for_signing(payload, &message);
    for (size_t i = 0; i < json_array_size(signatures); i++) {
        AUTO_BUFFER struct buffer signature = {0};
        if (decode_base64(json_get_string(json_array_get(signatures, i), "sig"), &signature) &&
            signature.length == crypto_sign_BYTES &&
            crypto_sign_verify_detached((unsigned char *)signature.data,
                                        (unsigned char *)message.data, message.length,
                                        key->public_key) == 0)
            return true;
    }
    return false;
}

static int read_payload(const json_t *envelope, struct buffer *payload, json_t **statement,
                        struct receipt_verdict *verdict, struct error *err)
{
    if (!text_equal(json_get_string(envelope, "payloadType"), PAYLOAD_TYPE) ||
        !decode_base64(json_get_string(envelope, "payload"), payload) ||
        json_array_size(json_object_get(envelope, "signatures")) > MAX_SIGNATURES)
        return receipt_damage(verdict, "format", NO_RECORD,
                              "not an envelope of an in-toto statement with up to %d signatures",
                              MAX_SIGNATURES);
    return receipt_parse(buffer_text(payload), payload->length, statement, verdict, err);
}

int statement_read(const json_t *envelope, json_t **out, struct receipt_verdict *verdict,
                   struct error *err)
{
    AUTO_BUFFER struct buffer payload = {0};
    return read_payload(envelope, &payload, out, verdict, err);
}

int statement_check(json_t *envelope, const struct verifier_key *key,
                    struct receipt_verdict *verdict, struct error *err)
{
    AUTO_BUFFER struct buffer payload = {0};
    AUTO_JSON *statement = NULL;
    const json_t *signatures = json_object_get(envelope, "signatures");
    /* The payload is read first because its rotations say which key must have signed it. */
    if (read_payload(envelope, &payload, &statement, verdict, err) < 0)
        return -1;
    if (!text_equal(json_get_string(statement, "_type"), STATEMENT_TYPE) ||
        !text_equal(json_get_string(statement, "predicateType"), PREDICATE_TYPE))
        return receipt_damage(verdict, "format", NO_RECORD,
                              "the envelope holds no statement of type " PREDICATE_TYPE);
    json_t *receipt = json_object_get(statement, "predicate");
    if (receipt_check(receipt, key, verdict, err) < 0)
        return -1;
    if (!is_signed_by(signatures, &payload, &verdict->signer))
        return receipt_damage(verdict, "signature", NO_RECORD,
                              "the envelope was changed, or is not signed by the log's key");
    AUTO_JSON *subjects = list_subjects(receipt, verdict);
    if (!json_equal(subjects, json_object_get(statement, "subject")))
        return receipt_damage(verdict, "subject", NO_RECORD,
                              "the statement's subjects are not those that the records name");
    return 0;
}
