#include "audit/format/checkpoint.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define SIGNATURE_MARK "\xe2\x80\x94 "              /* an em dash and a space */
#define MAX_COSIGNATURE_TIME UINT64_C(253402300799) /* the last second that RFC 3339 can write */

enum {
    MAX_SIZE_DIGITS = 18
};

struct signature {
    unsigned char key_id[KEY_ID_SIZE];
    unsigned char bytes[crypto_sign_BYTES];
};

struct cosignature {
    unsigned char key_id[KEY_ID_SIZE];
    unsigned char time[sizeof(uint64_t)]; /* big-endian */
    unsigned char bytes[crypto_sign_BYTES];
};

static void append_base64_line(struct buffer *out, const void *bytes, size_t length)
{
    size_t size = sodium_base64_encoded_len(length, sodium_base64_VARIANT_ORIGINAL);
    sodium_bin2base64(buffer_reserve(out, size), size, bytes, length,
                      sodium_base64_VARIANT_ORIGINAL);
    buffer_set_length(out, out->length + size - 1);
    buffer_putc(out, '\n');
}

static bool decode_base64_line(const char *line, void *out, size_t size)
{
    size_t length = 0;
    return text_is_ascii(line, strcspn(line, "\n")) &&
           sodium_base642bin(out, size, line, strcspn(line, "\n"), NULL, &length, NULL,
                             sodium_base64_VARIANT_ORIGINAL) == 0 &&
           length == size;
}

void checkpoint_sign(const struct signing_key *key, const char *origin,
                     const struct merkle_tree *tree, struct buffer *note)
{
    const struct verifier_key *verifier = signing_key_verifier(key);
    struct hash root = merkle_root(tree);
    size_t start = note->length;
    buffer_printf(note, "%s\n%" PRIu64 "\n", origin, tree->size);
    append_base64_line(note, &root, sizeof root);

    struct signature signature;
    memcpy(signature.key_id, verifier->id, KEY_ID_SIZE);
    signing_key_sign(key, note->data + start, note->length - start, signature.bytes);
    buffer_printf(note, "\n" SIGNATURE_MARK "%s ", verifier->name);
    append_base64_line(note, &signature, sizeof signature);
}

static const char *next_line(const char *line)
{
    const char *end = strchrnul(line, '\n');
    return *end ? end + 1 : end;
}

/* C2SP signed-note asks this of every line, even a signature that we ignore. */
static bool is_note_text(const char *note)
{
    for (const char *at = note; *at; at++)
        if ((unsigned char)*at < ' ' && *at != '\n')
            return false;
    return utf8_is_valid(note, strlen(note));
}

int checkpoint_parse(const char *note, struct checkpoint *out, struct error *err)
{
    if (!is_note_text(note))
        return error_set(err, "not a checkpoint: it is not UTF-8 text without control characters");
    size_t origin_length = strcspn(note, "\n");
    if (origin_length == 0 || origin_length >= sizeof out->origin)
        return error_set(err, "not a checkpoint: line 1 is not the name of a log");
    memcpy(out->origin, note, origin_length);
    out->origin[origin_length] = '\0';

    const char *size = next_line(note);
    size_t digits = strspn(size, "0123456789");
    if (digits == 0 || digits > MAX_SIZE_DIGITS || size[digits] != '\n' ||
        (digits > 1 && *size == '0'))
        return error_set(err, "not a checkpoint: line 2 is not a number of records");
    out->size = strtoull(size, NULL, 10);

    if (!decode_base64_line(next_line(size), &out->root, sizeof out->root))
        return error_set(err, "not a checkpoint: line 3 is not a SHA-256 hash in base64");
    const char *gap = strstr(note, "\n\n");
    if (!gap || !gap[2])
        return error_set(err, "not a checkpoint: it has no signature");
    for (const char *line = gap + 2; *line; line = next_line(line))
        if (!text_starts_with(line, SIGNATURE_MARK) || !strchr(line, '\n'))
            return error_set(err, "not a checkpoint: a line after the blank one is no signature");
    return 0;
}

static bool is_signature_of(const char *line, const struct verifier_key *key, struct signature *out)
{
    const char *name = line + strlen(SIGNATURE_MARK);
    size_t length = strlen(key->name);
    return text_starts_with(name, key->name) && name[length] == ' ' &&
           decode_base64_line(name + length + 1, out, sizeof *out) &&
           memcmp(out->key_id, key->id, KEY_ID_SIZE) == 0;
}

int checkpoint_verify(const char *note, const struct verifier_key *key, struct checkpoint *out,
                      struct error *err)
{
    if (checkpoint_parse(note, out, err) < 0)
        return -1;
    const char *blank_line = strstr(note, "\n\n") + 1;
    for (const char *line = blank_line + 1; *line; line = next_line(line)) {
        struct signature signature;
        if (!is_signature_of(line, key, &signature))
            continue;
        if (crypto_sign_verify_detached(signature.bytes, (const unsigned char *)note,
                                        (size_t)(blank_line - note), key->public_key) != 0)
            return error_set(err, "its signature is wrong");
        return 0;
    }
    return error_set(err, "it is not signed by the trusted key");
}

/* The line's base64, if the line has the key's name and id. */
static const char *encoded_by(const char *line, const struct verifier_key *key)
{
    enum {
        ID_CHARACTERS = 8
    };
    const char *name = line + strlen(SIGNATURE_MARK);
    size_t length = strlen(key->name);
    if (!text_starts_with(name, key->name) || name[length] != ' ')
        return NULL;
    const char *encoded = name + length + 1;
    char start[ID_CHARACTERS + 1] = "";
    unsigned char bytes[ID_CHARACTERS / 4 * 3];
    memcpy(start, encoded, strnlen(encoded, ID_CHARACTERS));
    return decode_base64_line(start, bytes, sizeof bytes) &&
                   memcmp(bytes, key->id, KEY_ID_SIZE) == 0
               ? encoded
               : NULL;
}

static bool read_cosignature(const char *note, const char *encoded, const struct verifier_key *key,
                             int64_t *time)
{
    AUTO_BUFFER struct buffer message = {0};
    struct cosignature cosignature;
    uint64_t seconds = 0;
    if (!decode_base64_line(encoded, &cosignature, sizeof cosignature))
        return false;
    memcpy(&seconds, cosignature.time, sizeof seconds);
    seconds = be64toh(seconds);
    *time = (int64_t)seconds;
    buffer_printf(&message, "cosignature/v1\ntime %" PRIu64 "\n", seconds);
    buffer_append(&message, note, (size_t)(strstr(note, "\n\n") + 1 - note));
    return seconds > 0 && seconds <= MAX_COSIGNATURE_TIME &&
           crypto_sign_verify_detached(cosignature.bytes, (const unsigned char *)message.data,
                                       message.length, key->public_key) == 0;
}

int checkpoint_find_cosignature(const char *note, const struct verifier_key *witness,
                                struct cosignature_line *out, struct error *err)
{
    *out = (struct cosignature_line){0};
    for (const char *line = strstr(note, "\n\n") + 2; *line; line = next_line(line)) {
        const char *encoded = encoded_by(line, witness);
        int64_t time = 0;
        if (!encoded)
            continue;
        if (!read_cosignature(note, encoded, witness, &time))
            return error_set(err, "the cosignature of %s is wrong", witness->name);
        if (!out->text || time < out->time)
            *out = (struct cosignature_line){line, (size_t)(next_line(line) - line), time};
    }
    return out->text != NULL;
}
