#include "audit/format/key.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/fs/fd.h"
#include "base/fs/publish.h"
#include "base/text.h"

#define FILE_KIND "sealcell signing key "
#define FILE_VERSION FILE_KIND "v1\n"
#define FILE_START FILE_VERSION "PRIVATE+KEY+"

enum {
    ALGORITHM_ED25519 = 1,
    ALGORITHM_COSIGNATURE = 4, /* Ed25519, over a time and a checkpoint */
    ORIGIN_DIGITS = 32,
    ID_DIGITS = 2 * KEY_ID_SIZE,
    KEY_TEXT_SIZE = KEY_NAME_SIZE + 64
};

/* What the base64 part of a key's text holds: a public key, or a secret seed. */
struct key_material {
    unsigned char algorithm;
    unsigned char bytes[crypto_sign_SEEDBYTES];
};

struct signing_key {
    struct verifier_key verifier;
    unsigned char secret[crypto_sign_SECRETKEYBYTES];
    /* Working space, so that no form of the secret is ever on the heap. */
    struct key_material seed;
    char file[sizeof FILE_START + KEY_TEXT_SIZE];
};

static void derive_id(const struct verifier_key *key, unsigned char algorithm,
                      unsigned char id[KEY_ID_SIZE])
{
    const unsigned char separator[] = {'\n', algorithm};
    unsigned char hash[SHA256_DIGEST_SIZE];
    struct digest state;
    digest_begin(&state);
    digest_add(&state, key->name, strlen(key->name));
    digest_add(&state, separator, sizeof separator);
    digest_add(&state, key->public_key, sizeof key->public_key);
    digest_end_raw(&state, hash);
    memcpy(id, hash, KEY_ID_SIZE);
}

static bool id_matches(const struct verifier_key *key, unsigned char algorithm)
{
    unsigned char id[KEY_ID_SIZE];
    derive_id(key, algorithm, id);
    return memcmp(id, key->id, sizeof id) == 0;
}

static void format_key(const struct verifier_key *key, const struct key_material *material,
                       char out[KEY_TEXT_SIZE])
{
    char id[ID_DIGITS + 1];
    sodium_bin2hex(id, sizeof id, key->id, sizeof key->id);
    size_t used = (size_t)snprintf(out, KEY_TEXT_SIZE, "%s+%s+", key->name, id);
    sodium_bin2base64(out + used, KEY_TEXT_SIZE - used, (const unsigned char *)material,
                      sizeof *material, sodium_base64_VARIANT_ORIGINAL);
}

/* Fills the key's name and id. White space may follow the text. */
static bool parse_key(const char *text, unsigned char algorithm, struct verifier_key *key,
                      struct key_material *material)
{
    size_t name_length = strcspn(text, "+ \t\r\n");
    if (name_length == 0 || name_length >= sizeof key->name || text[name_length] != '+')
        return false;
    memcpy(key->name, text, name_length);
    key->name[name_length] = '\0';
    const char *id = text + name_length + 1;
    if (strspn(id, "0123456789abcdefABCDEF") != ID_DIGITS || id[ID_DIGITS] != '+')
        return false;
    const char *encoded = id + ID_DIGITS + 1;
    size_t length = 0;
    return sodium_hex2bin(key->id, sizeof key->id, id, ID_DIGITS, NULL, NULL, NULL) == 0 &&
           text_is_ascii(encoded, strlen(encoded)) &&
           sodium_base642bin((unsigned char *)material, sizeof *material, encoded, strlen(encoded),
                             " \t\r\n", &length, NULL, sodium_base64_VARIANT_ORIGINAL) == 0 &&
           length == sizeof *material && material->algorithm == algorithm;
}

void verifier_key_format(const struct verifier_key *key, struct buffer *out)
{
    char text[KEY_TEXT_SIZE];
    struct key_material material = {.algorithm = ALGORITHM_ED25519};
    memcpy(material.bytes, key->public_key, sizeof material.bytes);
    format_key(key, &material, text);
    buffer_puts(out, text);
}

static bool parse_public_key(const char *text, unsigned char algorithm, struct verifier_key *out)
{
    struct key_material material;
    if (!parse_key(text, algorithm, out, &material))
        return false;
    memcpy(out->public_key, material.bytes, sizeof out->public_key);
    return true;
}

int verifier_key_parse(const char *text, struct verifier_key *out, struct error *err)
{
    if (!parse_public_key(text, ALGORITHM_ED25519, out))
        return error_set(err, "not a verifier key: expected NAME+ID+KEY, as 'sealcell audit key' "
                              "prints it");
    if (!id_matches(out, ALGORITHM_ED25519))
        return error_set(err, "the verifier key's id does not match its name and public key");
    return 0;
}

int witness_key_parse(const char *text, struct verifier_key *out, struct error *err)
{
    if (!parse_public_key(text, ALGORITHM_COSIGNATURE, out))
        return error_set(err, "not a witness's key: expected NAME+ID+KEY for Ed25519 cosignatures "
                              "(type 0x04); other types, such as ML-DSA-44, are not supported");
    if (!id_matches(out, ALGORITHM_COSIGNATURE))
        return error_set(err, "the witness key's id does not match its name and public key");
    return 0;
}

int origin_check(const char *origin, struct error *err)
{
    size_t length = strlen(origin);
    bool is_valid = length > 0 && length < KEY_NAME_SIZE;
    for (const char *at = origin; *at; at++)
        is_valid &= *at > ' ' && *at <= '~' && *at != '+' && *at != '#';
    if (is_valid && !strstr(origin, "://"))
        return 0;
    return error_set(err,
                     "an origin is a URL without its scheme, such as example.org/sealcell/node-a: "
                     "1 to %d ASCII characters, with no space, '+' or '#'",
                     KEY_NAME_SIZE - 1);
}

bool verifier_key_equal(const struct verifier_key *left, const struct verifier_key *right)
{
    return text_equal(left->name, right->name) &&
           memcmp(left->public_key, right->public_key, sizeof left->public_key) == 0;
}

void signing_key_free(struct signing_key **key)
{
    if (!*key)
        return;
    sodium_memzero(*key, sizeof **key);
    munmap(*key, sizeof **key);
    *key = NULL;
}

static struct signing_key *allocate(struct error *err)
{
    if (sodium_init() < 0) {
        error_set(err, "cannot start libsodium");
        return NULL;
    }
    struct signing_key *key =
        mmap(NULL, sizeof *key, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (key != MAP_FAILED && madvise(key, sizeof *key, MADV_WIPEONFORK) == 0 &&
        madvise(key, sizeof *key, MADV_DONTDUMP) == 0)
        return key;
    error_errno(err, "cannot get private memory for the signing key");
    if (key != MAP_FAILED)
        munmap(key, sizeof *key);
    return NULL;
}

static void format_file(struct signing_key *key)
{
    format_key(&key->verifier, &key->seed, mempcpy(key->file, FILE_START, strlen(FILE_START)));
}

static void generate(struct signing_key *key, const char *name)
{
    char unique[ORIGIN_DIGITS + 1];
    random_hex(unique, sizeof unique);
    snprintf(key->verifier.name, sizeof key->verifier.name, "%s%s", name ? name : "sealcell/",
             name ? "" : unique);
    key->seed.algorithm = ALGORITHM_ED25519;
    randombytes_buf(key->seed.bytes, sizeof key->seed.bytes);
    crypto_sign_seed_keypair(key->verifier.public_key, key->secret, key->seed.bytes);
    derive_id(&key->verifier, ALGORITHM_ED25519, key->verifier.id);
    format_file(key);
}

/* There is no temporary file, which a crash would leave behind with the secret in it. */
int signing_key_save(const struct signing_key *key, const char *path, struct error *err)
{
    AUTO_PENDING_FILE struct pending_file file = PENDING_FILE_NONE;
    if (publish_begin(&file, AT_FDCWD, path, (struct publish_options){.sync_file = true}) < 0 ||
        fd_write_all(file.fd, key->file, strlen(key->file)) < 0 ||
        fd_write_all(file.fd, "\n", 1) < 0 || publish_commit(&file) < 0)
        return error_errno(err, "cannot write the signing key %s", path);
    return 0;
}

int signing_key_create(const char *path, const char *name, struct signing_key **out,
                       struct error *err)
{
    *out = allocate(err);
    if (!*out)
        return -1;
    generate(*out, name);
    if (signing_key_save(*out, path, err) == 0)
        return 0;
    signing_key_free(out);
    return -1;
}

static int parse_file(struct signing_key *key, const char *path, struct error *err)
{
    if (text_starts_with(key->file, FILE_KIND) && !text_starts_with(key->file, FILE_VERSION))
        return error_set(err, "the signing key %s is in a format that this release does not know",
                         path);
    if (!text_starts_with(key->file, FILE_START) ||
        !parse_key(key->file + strlen(FILE_START), ALGORITHM_ED25519, &key->verifier, &key->seed) ||
        crypto_sign_seed_keypair(key->verifier.public_key, key->secret, key->seed.bytes) != 0 ||
        !id_matches(&key->verifier, ALGORITHM_ED25519))
        return error_set(err, "the signing key %s is damaged", path);
    format_file(key);
    return 0;
}

static int load(struct signing_key *key, const char *path, struct error *err)
{
    struct stat status;
    AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0 || read(fd, key->file, sizeof key->file - 1) < 0)
        return error_errno(err, "cannot read the signing key %s", path);
    if (status.st_mode & (S_IRWXG | S_IRWXO))
        return error_set(err, "the signing key %s is open to other users (mode %03o, not 600)",
                         path, status.st_mode & ACCESSPERMS);
    return parse_file(key, path, err);
}

int signing_key_load(const char *path, struct signing_key **out, struct error *err)
{
    *out = allocate(err);
    if (*out && load(*out, path, err) == 0)
        return 0;
    signing_key_free(out);
    return -1;
}

/* In place, since text_file_decode would leave copies of the secret on the heap. */
static void drop_editors_marks(char *text)
{
    for (const char *from = text + utf8_bom_length(text, strlen(text)); *from; from++)
        if (*from != '\r')
            *text++ = *from;
    *text = '\0';
}

static int import(struct signing_key *key, const char *path, struct error *err)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    ssize_t got = fd < 0 ? -1 : 1;
    for (size_t used = 0; got > 0; used += (size_t)got)
        got = read(fd, key->file + used, sizeof key->file - 1 - used);
    if (got < 0)
        return error_errno(err, "cannot read the signing key %s", path);
    drop_editors_marks(key->file);
    if (!text_starts_with(key->file, FILE_KIND))
        return error_set(
            err,
            "%s is not a signing key: expected the UTF-8 file that 'sealcell audit keygen' writes",
            path);
    return parse_file(key, path, err);
}

int signing_key_import(const char *path, struct signing_key **out, struct error *err)
{
    *out = allocate(err);
    if (*out && import(*out, path, err) == 0)
        return 0;
    signing_key_free(out);
    return -1;
}

const struct verifier_key *signing_key_verifier(const struct signing_key *key)
{
    return &key->verifier;
}

void signing_key_sign(const struct signing_key *key, const void *bytes, size_t length,
                      unsigned char signature[crypto_sign_BYTES])
{
    crypto_sign_detached(signature, NULL, bytes, length, key->secret);
}
