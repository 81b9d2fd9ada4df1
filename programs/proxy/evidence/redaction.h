/* Keeping secrets out of the evidence, which quotes what the task sent. */
#pragma once

#include "base/secret_scan.h"
#include "base/slice.h"

/*
 * Appends the text with SECRET_MARKER in place of each of `secrets`, each token of a well-known
 * form, and each long random-looking word, even if it is percent-encoded. Returns whether there
 * was any.
 */
bool redaction_append(const struct secret_scan *secrets, struct slice text, struct buffer *out);
/*
 * A UUID or a long hex word may name a commit or a resource, or may be a key. So from `start`
 * on, each keeps its first 8 characters, which tell them apart, and `marker` replaces the rest.
 * Returns whether there was any.
 */
bool redaction_shorten_ids(struct buffer *text, size_t start, const char *marker);
