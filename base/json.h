/* Jansson's values, written in the canonical form of RFC 8785: the only form that is hashed. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

/* Canonical JSON has only doubles, so this is the largest integer that it holds exactly. */
#define JSON_MAX_INTEGER ((UINT64_C(1) << 53) - 1)

#define AUTO_JSON json_auto_t

void json_append_canonical(struct buffer *out, const json_t *value);
/* Appends well-formed UTF-8 as the inside of a canonical string, without the quotes. */
void json_append_escaped(struct buffer *out, const char *text, size_t length);

/* A string where the bytes are UTF-8, else {"base64": "..."}. Loses nothing. */
json_t *json_bytes(const char *bytes, size_t length);
json_t *json_text(const char *text); /* json_bytes of a C string; null for NULL */
/* Appends the bytes that json_bytes encoded; false for any other value. */
bool json_bytes_decode(const json_t *value, struct buffer *out);
/* Always a string, for messages: stray bytes become U+FFFD. null for NULL. */
json_t *json_message(const char *text);
json_t *json_base64(const void *bytes, size_t length);
json_t *json_from_error(const struct error *err);         /* {code, message} */
enum error_code json_get_error_code(const json_t *error); /* of such an object, which may be NULL */

/* A member's text, or NULL where it is missing or not a string. */
const char *json_get_string(const json_t *object, const char *key);
/* A member's number, or 0 where it is missing or not an integer. */
int64_t json_get_integer(const json_t *object, const char *key);
/* Requires an object with no member but those in `known`, which ends in NULL. */
int json_check_fields(const json_t *object, const char *const *known, struct error *err);

/* Counts the values in JSON text, for a cap: parsed, each takes far more memory than its text. */
size_t json_count_values(const char *bytes, size_t length);
