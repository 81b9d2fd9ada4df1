/*
 * A checkpoint as a POSIX pax archive, with files that have holes in GNU's sparse format 1.0. It is
 * written straight from the store, so no file's mode or depth can keep it out.
 */
#pragma once

#include "runtime/checkpoint/manifest.h"

/* `file` is an empty regular file. Returns -1 with errno. */
int tar_write(struct objects *objects, const struct manifest *manifest, int file);
