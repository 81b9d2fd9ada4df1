/* A stream's bytes, kept for the result. Large ones go to an unnamed file, so memory stays flat. */
#pragma once

#include <stdio.h>

#include "base/buffer.h"
#include "base/digest.h"

enum {
    CAPTURE_KEPT_IN_MEMORY = 256 * 1024
};

struct capture {
    const char *spill_dir;
    int spill; /* holds the first `spilled` bytes, or -1 */
    size_t spilled;
    struct buffer recent; /* the rest */
};

#define CAPTURE_IN(dir) ((struct capture){.spill_dir = (dir), .spill = -1})
void capture_free(struct capture *capture);

/* Returns -1 and sets errno, having kept none of these bytes, if they could not be stored. */
int capture_append(struct capture *capture, const char *bytes, size_t length);
size_t capture_length(const struct capture *capture);
/* Keeps only the start, in memory, and gives back the room that the rest took on the disk. */
void capture_drop_spill(struct capture *capture);
/* Returns a file that holds it all, and that the capture still owns; or -1, and sets errno. */
int capture_as_file(struct capture *capture);
void capture_digest(const struct capture *capture, char out[SHA256_HEX_SIZE]);
/* Prints `"name":"text"`, and `,"name_base64":"..."` too where the bytes are not UTF-8. */
void capture_print_json(const struct capture *capture, const char *name, FILE *out);
