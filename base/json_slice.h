/* Reading canonical JSON where it lies, which is many times quicker than building a tree. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/json.h"

/* The text of one value. Each function takes a missing value, whose `at` is NULL. */
struct json_slice {
    const char *at;
    size_t length;
};

/* Sets `value` to the member named `key`, or to a missing one. */
struct json_wanted {
    const char *key; /* with nothing that needs an escape */
    struct json_slice *value;
};

/*
 * True if the text is one object in the form of RFC 8785. `wanted` is filled
 * on the way. The functions below are for parts of a text that has passed.
 */
bool json_scan_object(const char *text, size_t length, const struct json_wanted *wanted,
                      size_t wanted_count);

void json_slice_members(struct json_slice object, const struct json_wanted *wanted,
                        size_t wanted_count);
struct json_slice json_slice_member(struct json_slice object, const char *key);
/* Moves `item`, which starts out missing, to the array's next one. */
bool json_slice_next(struct json_slice array, struct json_slice *item);

/* Compares with JSON text, such as "true" or "\"gone\"". */
bool json_slice_is(struct json_slice value, const char *text);
bool json_slice_is_array(struct json_slice value);
/* Reads a whole number from 0 to JSON_MAX_INTEGER. */
bool json_slice_count(struct json_slice value, uint64_t *out);
/* Replaces the buffer's content with a string's. False for another type. */
bool json_slice_text(struct json_slice value, struct buffer *out);

/* Reads any JSON that canonical form can hold. A new reference, or NULL. */
json_t *json_load_canonical(const char *text, size_t length);
