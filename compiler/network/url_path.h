/* Matching a request's path, so that no server's reading of it falls outside the pattern. */
#pragma once

#include "base/buffer.h"
#include "base/slice.h"

/*
 * Appends the path with "~" decoded and other escapes in upper case. An escaped letter stays
 * escaped, since a server may route before it decodes. False for a path that is in no scope: one
 * with a bad escape, a backslash, or a dot segment under any decoding.
 */
bool url_path_normalise(struct slice path, struct buffer *out);
/*
 * Both are normalised, and "*" matches any run of characters. Servers differ over ";", "//" and
 * most encoded separators, so those match only literally, or a pattern's one final "*".
 */
bool url_path_matches(const char *pattern, const char *path);
