/* UTF-8, and showing other people's text safely. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"

bool text_equal(const char *left, const char *right); /* NULL equals nothing */
bool text_starts_with(const char *text, const char *prefix);
/* Check this before libsodium decodes base64: some releases take any other byte for a digit. */
bool text_is_ascii(const char *bytes, size_t length);

/* The length of the character at `bytes`, or 0 where they are not well-formed UTF-8. */
size_t utf8_decode(const char *bytes, size_t length, uint32_t *character);
/* Where the character that holds this offset begins. */
size_t utf8_character_start(const char *text, size_t offset);
bool utf8_is_valid(const char *bytes, size_t length);
/* The length of the byte-order mark that starts `bytes`, or 0. For files, see fs/text_file.h. */
size_t utf8_bom_length(const char *bytes, size_t length);
/* Appends the bytes with U+FFFD in place of each that is not UTF-8. */
void utf8_append_repaired(struct buffer *out, const char *bytes, size_t length);

/* Appends text for a terminal: controls, direction overrides and stray bytes become escapes. */
void text_append_printable(struct buffer *out, const char *bytes, size_t length);
/* The same, in single quotes where a shell would need them. */
void text_append_shell_word(struct buffer *out, const char *word);

/* Finds the known word that a mistyped one most likely meant: offer each, then read `best`. */
struct suggestion {
    const char *typed;
    const char *best; /* NULL while nothing is close */
    size_t distance;
};
void suggestion_offer(struct suggestion *suggestion, const char *candidate);
