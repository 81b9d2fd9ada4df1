/*
 * Text that a user saved: UTF-8 with or without a byte-order mark, or UTF-16 with one, which is
 * what PowerShell's `>` writes. It comes out as UTF-8, with its line ends unchanged. Ill-formed
 * UTF-16 becomes the byte 0xff, which no reader of UTF-8 accepts, so the error names its place.
 */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

/* Turns a whole file's bytes into UTF-8 without a byte-order mark, in place. */
void text_file_decode(struct buffer *file);

enum text_encoding {
    TEXT_UNDETECTED,
    TEXT_UTF8,
    TEXT_UTF16_LE,
    TEXT_UTF16_BE
};

/* Decodes a file of any size in bounded memory. Set `fd`, and zero the rest. */
struct text_reader {
    int fd;
    enum text_encoding encoding;
    struct buffer undecoded;
};

void text_reader_free(struct text_reader *reader); /* leaves the descriptor open */
/*
 * Replaces `chunk` with the next part: 1, 0 at the end, or -1 with errno. Byte-order marks stay,
 * as UTF-8, since only the caller knows where each of several joined files starts.
 */
int text_reader_next(struct text_reader *reader, struct buffer *chunk);
