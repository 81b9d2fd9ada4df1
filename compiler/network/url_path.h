/* Matching a request's path, so that no server's reading of it falls outside the pattern. */
#pragma once

#include "base/buffer.h"
#include "base/slice.h"

/*
 * Appends the path with unreserved characters decoded and other escapes in upper case. False for
 * one that is in no scope: a bad escape, a backslash, or a dot segment under any decoding.
 */
bool url_path_normalise(struct slice path, struct buffer *out);
/*
 * Both are normalised, and "*" matches any run of characters. Servers differ over encoded
 * separators, ";" and "//", so those match only literally, or a pattern's one final "*".
 */
bool url_path_matches(const char *pattern, const char *path);
