#include "base/secret_scan.h"

#include <ctype.h>
#include <errno.h>
#include <sodium.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define SMALL "abcdefghijklmnopqrstuvwxyz"
#define LETTERS CAPITALS SMALL
#define URL_SAFE LETTERS "_-"
#define BASE64 LETTERS "+/"

enum {
    SHORTEST_PART = 8, /* a shorter one would also match ordinary text */
    SHORTEST_KEY_LINE = 40,
    WINDOW_STEP = 128 * 1024,
    MAX_FORM_LENGTH = 2048,
    MAX_KEY_HEADERS_LENGTH = 1024, /* from a key's heading to the end of its first line of base64 */
    MAX_JUDGED_TOKEN_LENGTH = 128,
    FILLER_LENGTH = 8, /* of one letter, as in "xxxxxxxx" */
    MAX_ARMOUR_LABEL_LENGTH = 64
};

struct known_text {
    struct known_text *next;
    size_t length;
    bool is_base64; /* so the letters on either side may hold a part of the secret */
    char bytes[];
};

/* What a key file of these kinds begins with. The first is a signed note's, as the log's key is. */
static const char *const key_headings[] = {"PRIVATE+KEY+", "PuTTY-User-Key-File-1",
                                           "PuTTY-User-Key-File-2", "PuTTY-User-Key-File-3"};

/* These keep ordinary text, such as "task-ant-colony-..." or "EURASIA...", from matching. */
enum {
    EXACT_LENGTH = 1,
    STARTS_A_WORD = 2,
    HAS_CAPITAL_OR_DIGIT = 4
};

static const struct token_form {
    const char *prefix, *alphabet;
    size_t length; /* after the prefix, at least */
    unsigned rules;
} token_forms[] = {
    {"AGE-SECRET-KEY-1", CAPITALS, 58},
    {"AKIA", CAPITALS, 16, EXACT_LENGTH | STARTS_A_WORD},
    {"ASIA", CAPITALS, 16, EXACT_LENGTH | STARTS_A_WORD},
    {"AIza", URL_SAFE, 35, EXACT_LENGTH | STARTS_A_WORD},
    {"ghp_", LETTERS, 36},
    {"gho_", LETTERS, 36},
    {"ghu_", LETTERS, 36},
    {"ghs_", LETTERS, 36},
    {"ghr_", LETTERS, 36},
    {"github_pat_", URL_SAFE, 60, HAS_CAPITAL_OR_DIGIT},
    {"glpat-", URL_SAFE, 20, HAS_CAPITAL_OR_DIGIT},
    {"xoxb-", URL_SAFE, 24, HAS_CAPITAL_OR_DIGIT},
    {"xoxp-", URL_SAFE, 24, HAS_CAPITAL_OR_DIGIT},
    {"sk-ant-", URL_SAFE, 40, STARTS_A_WORD | HAS_CAPITAL_OR_DIGIT},
    {"sk-proj-", URL_SAFE, 40, STARTS_A_WORD | HAS_CAPITAL_OR_DIGIT},
    {"sk_live_", LETTERS, 24, STARTS_A_WORD},
    {"rk_live_", LETTERS, 24, STARTS_A_WORD},
    {"npm_", LETTERS, 36, EXACT_LENGTH},
    {"hf_", LETTERS, 34, EXACT_LENGTH},
    {"pypi-AgE", URL_SAFE, 50},
};

static bool knows(const struct secret_scan *secret_scan, const char *bytes, size_t length)
{
    for (const struct known_text *known = secret_scan->known; known; known = known->next)
        if (known->length == length && memcmp(known->bytes, bytes, length) == 0)
            return true;
    return false;
}

int secret_scan_add(struct secret_scan *secret_scan, const char *bytes, size_t length,
                    struct error *err)
{
    if (knows(secret_scan, bytes, length))
        return 0;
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

/* Inside longer base64, the secret's whole three-byte groups have one of three encodings. */
static int add_base64(struct secret_scan *secret_scan, const char *secret, size_t length,
                      int variant, char *text, size_t room, struct error *err)
{
    for (size_t skipped = 0; skipped < 3; skipped++) {
        const struct known_text *newest = secret_scan->known;
        sodium_bin2base64(text, room, (const unsigned char *)secret + skipped,
                          (length - skipped) / 3 * 3, variant);
        if (add_part(secret_scan, text, strlen(text), err) < 0)
            return -1;
        if (secret_scan->known != newest)
            secret_scan->known->is_base64 = true;
    }
    return 0;
}

static size_t percent_encode(const char *secret, size_t length, char *out)
{
    char *at = out;
    for (size_t i = 0; i < length; i++)
        if (strchr(URL_SAFE ".~", secret[i]))
            *at++ = secret[i];
        else
            at += snprintf(at, sizeof "%00", "%%%02X", (unsigned char)secret[i]);
    return (size_t)(at - out);
}

int secret_scan_add_spellings(struct secret_scan *secret_scan, const char *secret, size_t length,
                              struct error *err)
{
    size_t room = 3 * length + 1;
    AUTO_FREE char *text = must_alloc(room);
    int result = secret_scan_add(secret_scan, secret, length, err) |
                 add_password(secret_scan, secret, length, err);
    if (length >= SHORTEST_PART) {
        result |= add_base64(secret_scan, secret, length, sodium_base64_VARIANT_ORIGINAL, text,
                             room, err);
        result |=
            add_base64(secret_scan, secret, length, sodium_base64_VARIANT_URLSAFE, text, room, err);
        result |= add_part(secret_scan, text, percent_encode(secret, length, text), err);
        sodium_bin2hex(text, room, (const unsigned char *)secret, length);
        result |= add_part(secret_scan, text, 2 * length, err);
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

/* An escape, such as "\n" or "%20", ends the word before it. */
static bool starts_a_word(const char *start, const char *at)
{
    return at == start || !isalnum((unsigned char)at[-1]) || (at - start >= 2 && at[-2] == '\\') ||
           (at - start >= 3 && at[-3] == '%');
}

/* Returns the next token of the text that begins at `start`, and moves `at` past it; or NULL. */
static const char *next_token(const struct token_form *form, const char *start, const char **at,
                              const char *end)
{
    while (seek_past(at, end, form->prefix)) {
        const char *token = *at - strlen(form->prefix);
        size_t run = count_run(*at, end, form->alphabet, form->length + 1);
        if (run < form->length || (run > form->length && form->rules & EXACT_LENGTH) ||
            (form->rules & STARTS_A_WORD && !starts_a_word(start, token)) ||
            (form->rules & HAS_CAPITAL_OR_DIGIT && count_run(*at, end, SMALL "_-", run) == run))
            continue;
        *at += count_run(*at, end, form->alphabet, SIZE_MAX);
        return token;
    }
    return NULL;
}

/* PEM, OpenSSH, SSH2 and PGP all open with a label that says so. */
static bool seek_past_private_label(const char **at, const char *end)
{
    while (seek_past(at, end, "BEGIN ")) {
        const char *label = *at;
        const char *after = label + count_run(label, end, CAPITALS " ", MAX_ARMOUR_LABEL_LENGTH);
        if (after < end && *after == '-' && seek_past(&label, after, "PRIVATE KEY")) {
            *at = after + count_run(after, end, "-", SIZE_MAX);
            return true;
        }
    }
    return false;
}

/* Each is long enough that a random token has it less than once in 100,000. */
static bool has_example_word(const char *from, const char *to)
{
    static const char *const words[] = {"example",  "your-",    "your_",    "placeholder",
                                        "redacted", "abcdefgh", "123456789"};
    for (const char *at = from; at < to; at++)
        for (size_t i = 0; i < COUNT_OF(words); i++)
            if ((size_t)(to - at) >= strlen(words[i]) &&
                strncasecmp(at, words[i], strlen(words[i])) == 0)
                return true;
    return false;
}

static const char *at_most(const char *from, const char *to, ptrdiff_t length)
{
    return to - from > length ? from + length : to;
}

static bool is_example_token(const char *from, const char *to)
{
    to = at_most(from, to, MAX_JUDGED_TOKEN_LENGTH);
    for (const char *at = from; to - at >= FILLER_LENGTH; at++)
        if (memcmp(at, at + 1, FILLER_LENGTH - 1) == 0)
            return true;
    return has_example_word(from, to);
}

/* The least base64 that a key has. Hex, paths and identifiers lack its mix of cases. */
struct key_body {
    size_t length, of_each_case;
};

static const struct key_body armoured_body = {60, 10}, headed_body = {44, 4};

/* Line ends and escapes do not break a run: a key may be wrapped, in a string or in a URL. */
static bool has_body(const char *from, const char *to, struct key_body least)
{
    size_t length = 0, capitals = 0, smalls = 0;
    const char *run = from;
    for (const char *at = from; at < to; at++) {
        unsigned char letter = (unsigned char)*at;
        if (letter == '\n' || letter == '\r' || letter == '\\' || letter == '%')
            continue;
        if (!isalnum(letter) && letter != '+' && letter != '/') {
            length = capitals = smalls = 0;
            run = at;
            continue;
        }
        capitals += isupper(letter) != 0;
        smalls += islower(letter) != 0;
        if (++length < least.length || capitals < least.of_each_case || smalls < least.of_each_case)
            continue;
        if (!has_example_word(run, at))
            return true;
        length = capitals = smalls = 0;
        run = at;
    }
    return false;
}

/* `next` starts another heading, which ends the search, so that the work stays linear. */
static bool body_follows(const char *at, const char *end, const char *next, struct key_body least)
{
    end = at_most(at, end, MAX_KEY_HEADERS_LENGTH);
    const char *const stops[] = {next, "-END ", "- END "};
    for (size_t i = 0; i < COUNT_OF(stops); i++) {
        const char *stop = memmem(at, (size_t)(end - at), stops[i], strlen(stops[i]));
        end = stop ? stop : end;
    }
    return has_body(at, end, least);
}

static bool holds_key(const char *start, const char *end, bool passes_examples)
{
    for (size_t i = 0; i < COUNT_OF(token_forms); i++)
        for (const char *at = start, *token;
             (token = next_token(&token_forms[i], start, &at, end));)
            if (!passes_examples || !is_example_token(token, at))
                return true;
    for (size_t i = 0; i < COUNT_OF(key_headings); i++)
        for (const char *at = start; seek_past(&at, end, key_headings[i]);)
            if (!passes_examples || body_follows(at, end, key_headings[i], headed_body))
                return true;
    for (const char *at = start; seek_past_private_label(&at, end);)
        if (!passes_examples || body_follows(at, end, "BEGIN ", armoured_body))
            return true;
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
    return holds_key(bytes, bytes + length, secret_scan->passes_examples) ? "key" : NULL;
}

/* A text, and which of its bytes are secret. Secrets may overlap. */
struct marked_text {
    const char *start, *end;
    bool *is_secret;
};

static void mark(const struct marked_text *text, const char *from, const char *to)
{
    memset(text->is_secret + (from - text->start), true, (size_t)(to - from));
}

static void mark_known(const struct marked_text *text, const struct known_text *known)
{
    const char *at = text->start;
    const char *from;
    while ((from = memmem(at, (size_t)(text->end - at), known->bytes, known->length))) {
        const char *to = from + known->length;
        if (known->is_base64) {
            while (from > at && count_run(from - 1, from, BASE64 "_-", 1))
                from--;
            to += count_run(to, text->end, BASE64 "_-=", SIZE_MAX);
        }
        bool is_word = starts_a_word(text->start, from) && !count_run(to, text->end, LETTERS, 1);
        if (known->length >= SHORTEST_PART || is_word)
            mark(text, from, to);
        at = to;
    }
}

/* Without a line of base64 after it, a key's heading is only being mentioned. */
static void mark_key_body(const struct marked_text *text, const char *from, const char *to)
{
    for (const char *at = from; at < to; at++) {
        size_t run = count_run(at, to, BASE64, SHORTEST_KEY_LINE);
        if (run == SHORTEST_KEY_LINE) {
            mark(text, from, to);
            return;
        }
        at += run;
    }
}

static void mark_keys(const struct marked_text *text)
{
    const char *at;
    for (size_t i = 0; i < COUNT_OF(token_forms); i++) {
        at = text->start;
        for (const char *token; (token = next_token(&token_forms[i], text->start, &at, text->end));)
            mark(text, token, at);
    }
    for (size_t i = 0; i < COUNT_OF(key_headings); i++) {
        at = text->start;
        if (seek_past(&at, text->end, key_headings[i]))
            mark_key_body(text, at, text->end);
    }
    for (at = text->start; seek_past_private_label(&at, text->end);) {
        const char *body = at;
        const char *closing =
            memmem(at, (size_t)(text->end - at), "-----END ", strlen("-----END "));
        at = closing ? closing : text->end;
        mark_key_body(text, body, at);
    }
}

bool secret_scan_redact(const struct secret_scan *secret_scan, const char *bytes, size_t length,
                        struct buffer *out)
{
    if (length == 0 || !secret_scan_bytes(secret_scan, bytes, length))
        return false;
    AUTO_FREE bool *is_secret = must_alloc(length);
    struct marked_text text = {bytes, bytes + length, is_secret};
    for (const struct known_text *known = secret_scan->known; known; known = known->next)
        mark_known(&text, known);
    if (!secret_scan->passes_keys)
        mark_keys(&text);
    if (!memchr(is_secret, true, length))
        return false;
    for (size_t i = 0; i < length; i++)
        if (!is_secret[i])
            buffer_putc(out, bytes[i]);
        else if (i == 0 || !is_secret[i - 1])
            buffer_puts(out, SECRET_MARKER);
    return true;
}

/* The windows overlap, so that each thing sought lies whole in one of them. */
int secret_scan_file(const struct secret_scan *secret_scan, int file, uint64_t size,
                     const char **reason)
{
    size_t room = WINDOW_STEP + MAX_FORM_LENGTH + secret_scan->longest;
    AUTO_FREE char *window = must_resize(NULL, room, 1);
    *reason = NULL;
    for (uint64_t at = 0; at < size && !*reason; at += WINDOW_STEP) {
        size_t wanted = size - at < room ? (size_t)(size - at) : room;
        errno = ESTALE;
        if (pread(file, window, wanted, (off_t)at) != (ssize_t)wanted)
            return -1;
        *reason = secret_scan_bytes(secret_scan, window, wanted);
        explicit_bzero(window, *reason ? wanted : 0);
    }
    return 0;
}
