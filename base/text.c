#include "base/text.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

enum {
    MAX_SUGGESTED_WORD_LENGTH = 48
};

bool text_equal(const char *left, const char *right)
{
    return left && right && strcmp(left, right) == 0;
}

bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_is_ascii(const char *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)bytes[i] > 0x7f)
            return false;
    return true;
}

size_t utf8_decode(const char *bytes, size_t length, uint32_t *character)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (length == 0)
        return 0;
    uint32_t lead = (unsigned char)bytes[0];
    if (lead < 0x80) {
        *character = lead;
        return 1;
    }
    size_t size = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    if (lead < 0xc0 || lead >= 0xf8 || size > length)
        return 0;
    uint32_t value = lead & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        value = value << 6 | (bytes[i] & 0x3f);
    }
    if (value < smallest[size] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
        return 0;
    *character = value;
    return size;
}

static size_t valid_prefix(const char *bytes, size_t length)
{
    size_t at = 0;
    uint32_t character;
    for (size_t size; (size = utf8_decode(bytes + at, length - at, &character)) > 0;)
        at += size;
    return at;
}

size_t utf8_character_start(const char *text, size_t offset)
{
    while (offset > 0 && (text[offset] & 0xc0) == 0x80)
        offset--;
    return offset;
}

size_t utf8_bom_length(const char *bytes, size_t length)
{
    static const char mark[] = "\xef\xbb\xbf";
    return length >= strlen(mark) && memcmp(bytes, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
}

bool utf8_is_valid(const char *bytes, size_t length)
{
    return valid_prefix(bytes, length) == length;
}

void utf8_append_repaired(struct buffer *out, const char *bytes, size_t length)
{
    for (size_t at = 0; at < length; at++) {
        size_t valid = valid_prefix(bytes + at, length - at);
        buffer_append(out, bytes + at, valid);
        at += valid;
        if (at < length)
            buffer_puts(out, "\xef\xbf\xbd");
    }
}

static bool reorders_or_breaks_lines(uint32_t character)
{
    return character == 0x061c || character == 0x200e || character == 0x200f ||
           (character >= 0x2028 && character <= 0x202e) ||
           (character >= 0x2066 && character <= 0x2069);
}

void text_append_printable(struct buffer *out, const char *bytes, size_t length)
{
    for (size_t at = 0; at < length;) {
        uint32_t character = 0;
        size_t size = utf8_decode(bytes + at, length - at, &character);
        if (character == '\n' || character == '\t')
            buffer_puts(out, character == '\n' ? "\\n" : "\\t");
        else if (character < 0x20 || character == 0x7f)
            buffer_printf(out, "\\x%02x", (unsigned char)bytes[at]);
        else if ((character >= 0x80 && character < 0xa0) || reorders_or_breaks_lines(character))
            buffer_printf(out, "\\u%04x", character);
        else
            buffer_append(out, bytes + at, size);
        at += size ? size : 1;
    }
}

void text_append_shell_word(struct buffer *out, const char *word)
{
    bool plain = *word != '\0';
    for (const char *at = word; *at; at++)
        plain = plain && (isalnum((unsigned char)*at) || strchr("%+,-./:=@_", *at));
    if (plain) {
        buffer_puts(out, word);
        return;
    }
    buffer_putc(out, '\'');
    while (*word) {
        size_t length = strcspn(word, "'");
        text_append_printable(out, word, length);
        for (word += length; *word == '\''; word++)
            buffer_puts(out, "'\\''");
    }
    buffer_putc(out, '\'');
}

static bool same_letter(char left, char right)
{
    return tolower((unsigned char)left) == tolower((unsigned char)right);
}

/* Edits needed to turn one word into the other; swapping two neighbours counts as one. */
static size_t edit_distance(const char *from, size_t from_length, const char *to, size_t to_length)
{
    size_t cost[MAX_SUGGESTED_WORD_LENGTH + 1][MAX_SUGGESTED_WORD_LENGTH + 1];
    for (size_t i = 0; i <= from_length; i++) {
        for (size_t j = 0; j <= to_length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            size_t best = cost[i - 1][j - 1] + !same_letter(from[i - 1], to[j - 1]);
            best = MIN(best, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && same_letter(from[i - 1], to[j - 2]) &&
                same_letter(from[i - 2], to[j - 1]))
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[from_length][to_length];
}

void suggestion_offer(struct suggestion *suggestion, const char *candidate)
{
    size_t typed_length = strlen(suggestion->typed);
    size_t candidate_length = strlen(candidate);
    if (MAX(typed_length, candidate_length) > MAX_SUGGESTED_WORD_LENGTH)
        return;
    size_t distance = edit_distance(suggestion->typed, typed_length, candidate, candidate_length);
    if (distance > (typed_length + 2) / 3)
        return;
    if (!suggestion->best || distance < suggestion->distance) {
        suggestion->best = candidate;
        suggestion->distance = distance;
    }
}
