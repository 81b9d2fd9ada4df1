#include "programs/proxy/evidence/redaction.h"

#include <ctype.h>

enum {
    SHORTEST_RANDOM_RUN = 20,
    KEPT_OF_ID = 8
};

static bool is_word_byte(char byte)
{
    return isalnum((unsigned char)byte) || byte == '-' || byte == '_';
}

/*
 * Webhooks and signed links carry their key in the path. Names, versions and digests in hex do not
 * mix both cases with digits over such a length.
 */
static bool looks_random(struct slice word)
{
    size_t run = 0, longest = 0, digits = 0, capitals = 0, smalls = 0;
    for (size_t i = 0; i < word.length; i++) {
        unsigned char byte = (unsigned char)word.at[i];
        run = isalnum(byte) ? run + 1 : 0;
        longest = run > longest ? run : longest;
        digits += isdigit(byte) != 0;
        capitals += isupper(byte) != 0;
        smalls += islower(byte) != 0;
    }
    /* base64url has a hyphen or an underscore now and then, and about as many of each case. */
    bool is_base64 = word.length >= SHORTEST_RANDOM_RUN && capitals * 4 >= word.length &&
                     smalls * 4 >= word.length;
    return is_base64 || (longest >= SHORTEST_RANDOM_RUN && digits && capitals && smalls);
}

static bool append_literally(const struct secret_scan *secrets, struct slice text,
                             struct buffer *out)
{
    AUTO_BUFFER struct buffer marked = {0};
    bool found = secret_scan_redact(secrets, text.at, text.length, &marked);
    if (found)
        text = (struct slice){marked.data, marked.length};
    while (text.length > 0) {
        struct slice word = {text.at, 1};
        while (is_word_byte(*word.at) && word.length < text.length &&
               is_word_byte(text.at[word.length]))
            word.length++;
        bool is_random = looks_random(word);
        if (is_random)
            buffer_puts(out, SECRET_MARKER);
        else
            buffer_append(out, word.at, word.length);
        found |= is_random;
        text = slice_from(text, word.length);
    }
    return found;
}

bool redaction_append(const struct secret_scan *secrets, struct slice text, struct buffer *out)
{
    if (!slice_contains(text, "%"))
        return append_literally(secrets, text, out);
    /* A secret may hold a percent sign itself, so the text is searched as it is and as decoded. */
    AUTO_BUFFER struct buffer encoded = {0};
    AUTO_BUFFER struct buffer decoded = {0};
    AUTO_BUFFER struct buffer redacted = {0};
    bool found = secret_scan_redact(secrets, text.at, text.length, &encoded);
    if (!found)
        buffer_append(&encoded, text.at, text.length);
    buffer_append(&decoded, encoded.data, encoded.length);
    buffer_set_length(&decoded, percent_decode(decoded.data, decoded.length));
    if (!append_literally(secrets, (struct slice){decoded.data, decoded.length}, &redacted))
        return append_literally(secrets, (struct slice){encoded.data, encoded.length}, out) ||
               found;
    for (size_t i = 0; i < redacted.length; i++) {
        unsigned char byte = (unsigned char)redacted.data[i];
        buffer_printf(out, isprint(byte) && byte != '%' ? "%c" : "%%%02X", byte);
    }
    return true;
}

static size_t length_of_uuid(struct slice text)
{
    static const char form[] = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
    for (size_t i = 0; form[i]; i++)
        if (i == text.length || (form[i] == '-' ? text.at[i] != '-' : hex_value(text.at[i]) < 0))
            return 0;
    return sizeof form - 1;
}

/* A long run of letters and digits is an id if it is hex, or has digits in several places. */
static size_t length_of_id(struct slice text)
{
    size_t length = 0, numbers = 0;
    bool is_hex = true, follows_digit = false;
    for (; length < text.length && isalnum((unsigned char)text.at[length]); length++) {
        bool is_digit = isdigit((unsigned char)text.at[length]);
        numbers += is_digit && !follows_digit;
        follows_digit = is_digit;
        is_hex &= hex_value(text.at[length]) >= 0;
    }
    return length >= SHORTEST_RANDOM_RUN && (is_hex || numbers >= 3) ? length : 0;
}

bool redaction_shorten_ids(struct buffer *text, size_t start, const char *marker)
{
    AUTO_BUFFER struct buffer original = {0};
    buffer_append(&original, buffer_text(text) + start, text->length - start);
    buffer_set_length(text, start);
    struct slice path = {buffer_text(&original), original.length};
    bool found = false, starts_run = true;
    while (path.length) {
        size_t id = length_of_uuid(path);
        if (!id && starts_run)
            id = length_of_id(path);
        size_t kept = id ? KEPT_OF_ID : slice_percent_escape(path) < 0 ? 1 : sizeof "%00" - 1;
        buffer_append(text, path.at, kept);
        buffer_puts(text, id ? marker : "");
        found |= id > 0;
        starts_run = id || !isalnum((unsigned char)path.at[0]);
        path = slice_from(path, id ? id : kept);
    }
    return found;
}
