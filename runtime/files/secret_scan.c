#include "runtime/files/secret_scan.h"

#include <errno.h>
#include <sodium.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/files/walk.h"

#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define LETTERS CAPITALS "abcdefghijklmnopqrstuvwxyz"
#define URL_SAFE LETTERS "_-"

enum {
    SHORTEST_PART = 8, /* a shorter one would also match ordinary text */
    MAX_FORM_LENGTH = 256,
    MAX_ARMOUR_LABEL_LENGTH = 64
};

struct known_text {
    struct known_text *next;
    size_t length;
    char bytes[];
};

/* A prefix that ordinary text can hold counts only with exactly the right number after it. */
static const struct token_form {
    const char *prefix, *alphabet;
    size_t length;
    bool is_exact;
} token_forms[] = {
    {"PRIVATE+KEY+", URL_SAFE, 1}, /* a signed note's key, as the audit log's is */
    {"PuTTY-User-Key-File-", "123", 1},
    {"AGE-SECRET-KEY-1", CAPITALS, 58},
    {"AKIA", CAPITALS, 16, true},
    {"ASIA", CAPITALS, 16, true},
    {"AIza", URL_SAFE, 35, true},
    {"ghp_", LETTERS, 36},
    {"gho_", LETTERS, 36},
    {"ghu_", LETTERS, 36},
    {"ghs_", LETTERS, 36},
    {"ghr_", LETTERS, 36},
    {"github_pat_", URL_SAFE, 60},
    {"glpat-", URL_SAFE, 20},
    {"xoxb-", URL_SAFE, 24},
    {"xoxp-", URL_SAFE, 24},
    {"sk-ant-", URL_SAFE, 40},
    {"sk-proj-", URL_SAFE, 40},
    {"sk_live_", LETTERS, 24},
    {"rk_live_", LETTERS, 24},
    {"npm_", LETTERS, 36, true},
    {"hf_", LETTERS, 34, true},
    {"pypi-AgE", URL_SAFE, 50},
};

int secret_scan_add(struct secret_scan *secret_scan, const char *bytes, size_t length,
                    struct error *err)
{
    size_t size = sizeof(struct known_text) + length;
    struct known_text *known =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (known == MAP_FAILED)
        return error_errno(err, "cannot allocate guarded memory");
    if (madvise(known, size, MADV_WIPEONFORK) < 0 || madvise(known, size, MADV_DONTDUMP) < 0) {
        error_errno(err, "cannot guard memory");
        munmap(known, size);
        return -1;
    }
    mlock(known, size);
    *known = (struct known_text){secret_scan->known, length};
    memcpy(known->bytes, bytes, length);
    secret_scan->known = known;
    secret_scan->longest = length > secret_scan->longest ? length : secret_scan->longest;
    return 0;
}

static int add_part(struct secret_scan *secret_scan, const char *bytes, size_t length,
                    struct error *err)
{
    return length < SHORTEST_PART ? 0 : secret_scan_add(secret_scan, bytes, length, err);
}

static int add_password(struct secret_scan *secret_scan, const char *login, size_t length,
                        struct error *err)
{
    const char *colon = memchr(login, ':', length);
    return colon ? add_part(secret_scan, colon + 1, length - (size_t)(colon + 1 - login), err) : 0;
}

int secret_scan_add_spellings(struct secret_scan *secret_scan, const char *secret, size_t length,
                              struct error *err)
{
    size_t room = sodium_base64_encoded_len(length, sodium_base64_VARIANT_ORIGINAL);
    AUTO_FREE char *text = must_alloc(room);
    int result = secret_scan_add(secret_scan, secret, length, err) |
                 add_password(secret_scan, secret, length, err);
    /* Inside longer base64, the secret's whole three-byte groups have one of three encodings. */
    for (size_t skipped = 0; skipped < 3 && length >= SHORTEST_PART; skipped++) {
        sodium_bin2base64(text, room, (const unsigned char *)secret + skipped,
                          (length - skipped) / 3 * 3, sodium_base64_VARIANT_ORIGINAL);
        result |= add_part(secret_scan, text, strlen(text), err);
    }
    size_t decoded;
    if (sodium_base642bin((unsigned char *)text, room, secret, length, "=", &decoded, NULL,
                          sodium_base64_VARIANT_ORIGINAL_NO_PADDING) == 0 &&
        memchr(text, ':', decoded))
        result |= add_part(secret_scan, text, decoded, err) |
                  add_password(secret_scan, text, decoded, err);
    explicit_bzero(text, room);
    return result;
}

void secret_scan_free(struct secret_scan *secret_scan)
{
    while (secret_scan->known) {
        struct known_text *known = secret_scan->known;
        size_t size = sizeof *known + known->length;
        secret_scan->known = known->next;
        explicit_bzero(known, size);
        munmap(known, size);
    }
}

/* Moves `at` to just past the next `text`. */
static bool seek_past(const char **at, const char *end, const char *text)
{
    const char *found = memmem(*at, (size_t)(end - *at), text, strlen(text));
    if (found)
        *at = found + strlen(text);
    return found;
}

static size_t count_run(const char *at, const char *end, const char *alphabet, size_t max)
{
    size_t count = 0;
    while (count < max && at + count < end && at[count] && strchr(alphabet, at[count]))
        count++;
    return count;
}

static bool holds_token(const struct token_form *form, const char *at, const char *end)
{
    while (seek_past(&at, end, form->prefix)) {
        size_t run = count_run(at, end, form->alphabet, form->length + 1);
        if (run == form->length || (run > form->length && !form->is_exact))
            return true;
    }
    return false;
}

/* PEM, OpenSSH, SSH2 and PGP all open with a label that says so. */
static bool holds_private_armour(const char *at, const char *end)
{
    while (seek_past(&at, end, "BEGIN ")) {
        const char *label = at;
        size_t length = count_run(at, end, CAPITALS " ", MAX_ARMOUR_LABEL_LENGTH);
        if (at + length < end && at[length] == '-' && seek_past(&label, at + length, "PRIVATE KEY"))
            return true;
    }
    return false;
}

const char *secret_scan_bytes(const struct secret_scan *secret_scan, const char *bytes,
                              size_t length)
{
    for (const struct known_text *known = secret_scan->known; known; known = known->next)
        if (memmem(bytes, length, known->bytes, known->length))
            return "credential";
    if (secret_scan->passes_keys)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(token_forms); i++)
        if (holds_token(&token_forms[i], bytes, bytes + length))
            return "key";
    return holds_private_armour(bytes, bytes + length) ? "key" : NULL;
}

/* The windows overlap, so that each thing sought lies whole in one of them. */
int secret_scan_file(const struct secret_scan *secret_scan, int file, uint64_t size,
                     const char **reason)
{
    size_t room = FILE_CHUNK + MAX_FORM_LENGTH + secret_scan->longest;
    AUTO_FREE char *window = must_resize(NULL, room, 1);
    *reason = NULL;
    for (uint64_t at = 0; at < size && !*reason; at += FILE_CHUNK) {
        size_t wanted = size - at < room ? (size_t)(size - at) : room;
        errno = ESTALE;
        if (pread(file, window, wanted, (off_t)at) != (ssize_t)wanted)
            return -1;
        *reason = secret_scan_bytes(secret_scan, window, wanted);
        explicit_bzero(window, *reason ? wanted : 0);
    }
    return 0;
}
