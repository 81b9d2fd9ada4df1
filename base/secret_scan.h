/* Looking through text and files for a task's credentials, and for keys of well-known forms. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/memory.h"

#define SECRET_MARKER "[redacted]"

/* A zeroed one knows no credential. */
struct secret_scan {
    struct known_text *known;
    size_t longest;
    bool passes_keys; /* it looks only for what it knows */
    /* A key's heading without a body, or a token that is plainly an example, may leave. */
    bool passes_examples;
};

/* Keeps a copy in memory that a forked child and a core dump both see as zeros. */
int secret_scan_add(struct secret_scan *secret_scan, const char *bytes, size_t length,
                    struct error *err);
/* The same, with its base64, hex and percent-encoded forms, and the parts of a login. */
int secret_scan_add_spellings(struct secret_scan *secret_scan, const char *secret, size_t length,
                              struct error *err);
void secret_scan_free(struct secret_scan *secret_scan);

/* Why the bytes must be withheld, "credential" or "key"; NULL if they may leave. */
const char *secret_scan_bytes(const struct secret_scan *secret_scan, const char *bytes,
                              size_t length);
/*
 * Appends the bytes to `out` with SECRET_MARKER in place of each secret. Returns false, and appends
 * nothing, if they hold none. A credential of under 8 bytes counts only as a whole word.
 */
bool secret_scan_redact(const struct secret_scan *secret_scan, const char *bytes, size_t length,
                        struct buffer *out);
/* As secret_scan_bytes, for a file's first `size` bytes. Returns -1 and sets errno if it cannot be
 * read. */
int secret_scan_file(const struct secret_scan *secret_scan, int file, uint64_t size,
                     const char **reason);
