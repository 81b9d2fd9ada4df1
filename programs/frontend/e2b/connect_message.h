/*
 * Connect RPC's messages, in its JSON form. In a stream each has an envelope: a byte of flags and a
 * four-byte big-endian length. A reply's last envelope holds the call's outcome.
 */
#pragma once

#include "base/json.h"
#include "base/slice.h"

enum {
    CONNECT_ENVELOPE_SIZE = 5,
    MAX_CONNECT_MESSAGE_SIZE = 16 * 1024 * 1024 - CONNECT_ENVELOPE_SIZE,
    MAX_CONNECT_VALUES = 200000
};

/*
 * Takes a client's next message from `rest`. Returns 1, 0 while it needs more bytes, or -1. It
 * judges an envelope as soon as that has come.
 */
int connect_take_message(struct slice *rest, struct slice *message, struct error *err);
json_t *connect_parse_message(struct slice message, struct error *err); /* an object, or NULL */

/* Appends a message in its envelope. It takes the reference. */
void connect_append_message(struct buffer *out, json_t *owned);
/* The same for JSON text, which the caller appends between these two. */
size_t connect_begin_message(struct buffer *out);
void connect_end_message(struct buffer *out, size_t begun);
/* Ends a reply, with Connect's {code, message}, or NULL for success. It takes the reference. */
void connect_append_outcome(struct buffer *out, json_t *owned_error);

/*
 * Fields, as protobuf's JSON mapping has them. `name` is in lowerCamelCase, and the field may also
 * be spelt in snake_case. One that is absent or null leaves `out` as it was, and so does a NULL
 * message. What they give is borrowed from the message.
 */
json_t *connect_field(const json_t *message, const char *name); /* NULL if absent or null */
int connect_get_text(const json_t *message, const char *name, const char **out, struct error *err);
int connect_get_bool(const json_t *message, const char *name, bool *out, struct error *err);
int connect_get_uint32(const json_t *message, const char *name, uint32_t *out, struct error *err);
int connect_get_object(const json_t *message, const char *name, json_t **out, struct error *err);
/* Appends the bytes, which may be in either alphabet of base64, with or without padding. */
int connect_get_bytes(const json_t *message, const char *name, struct buffer *out,
                      struct error *err);
/* Refuses a field that is not in `known`, which ends in NULL, unless it has its default value. */
int connect_check_fields(const json_t *message, const char *const *known, struct error *err);
