/*
 * A checkpoint as a POSIX pax archive, with files that have holes in GNU's sparse format 1.0. It is
 * written straight from the store, so no file's mode or depth can keep it out.
 */
#pragma once

#include "runtime/checkpoint/manifest.h"

/* `file` is an empty regular file. Returns -1 with errno. */
int tar_write(struct objects *objects, const struct manifest *manifest, int file);

/*
 * The parts of such an archive, for members that come from elsewhere. Each has a header, made from
 * the entry's path, mode, size and time; then its content, and the padding for that size.
 */
void tar_append_header(struct buffer *out, const struct manifest_entry *entry, const char *link);
void tar_append_padding(struct buffer *out, uint64_t size);
void tar_append_end(struct buffer *out);
