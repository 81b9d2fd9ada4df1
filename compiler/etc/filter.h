/*
 * Some files in /etc are generated, or are often edited, and programs go wrong without them. A
 * filter keeps the lines of such a file that are known to hold no secret.
 */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/digest.h"

/* NULL for most paths. */
const struct etc_filter *etc_filter_for(const char *path);
/*
 * Only ever leaves bytes out, so the same length means the same content. Returns whether all that
 * it left out was comments.
 */
bool etc_filter_apply(const struct etc_filter *filter, const struct buffer *file,
                      struct buffer *kept);

/* For the key of what was made with these filters. */
void etc_filters_add_to_digest(struct digest *digest);

/* A shell's extended pattern, in which `*` also matches a slash. */
bool glob_matches(const char *pattern, const char *text);
