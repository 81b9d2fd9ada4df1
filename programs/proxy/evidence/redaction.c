#include "programs/proxy/evidence/redaction.h"

#include <ctype.h>

enum {
    SHORTEST_RANDOM_RUN = 20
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
