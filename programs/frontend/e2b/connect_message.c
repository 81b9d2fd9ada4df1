#include "programs/frontend/e2b/connect_message.h"

#include <ctype.h>
#include <endian.h>
#include <nettle/base64.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    ENVELOPE_COMPRESSED = 1,
    ENVELOPE_LAST = 2,
    FIELD_NAME_SIZE = 64
};

int connect_take_message(struct slice *rest, struct slice *message, struct error *err)
{
    uint32_t length;
    if (rest->length < CONNECT_ENVELOPE_SIZE)
        return 0;
    unsigned char flags = (unsigned char)rest->at[0];
    memcpy(&length, rest->at + 1, sizeof length);
    length = be32toh(length);
    if (flags == ENVELOPE_COMPRESSED)
        return error_coded(err, ERROR_UNSUPPORTED, "compressed messages are not supported");
    if (flags != 0)
        return error_coded(err, ERROR_INVALID_REQUEST,
                           "a message's envelope has the flags 0x%02x, and a request has none",
                           flags);
    if (length > MAX_CONNECT_MESSAGE_SIZE)
        return error_coded(err, ERROR_TOO_LARGE, "a message is over the cap of %d bytes",
                           MAX_CONNECT_MESSAGE_SIZE);
    if (rest->length - CONNECT_ENVELOPE_SIZE < length)
        return 0;
    *message = (struct slice){rest->at + CONNECT_ENVELOPE_SIZE, length};
    *rest = slice_from(*rest, CONNECT_ENVELOPE_SIZE + length);
    return 1;
}

/* Jansson's own description is left out, since it quotes the text, which may be a secret. */
json_t *connect_parse_message(struct slice message, struct error *err)
{
    json_error_t fault;
    if (json_count_values(message.at, message.length) > MAX_CONNECT_VALUES) {
        error_coded(err, ERROR_TOO_LARGE, "a message holds at most %d values", MAX_CONNECT_VALUES);
        return NULL;
    }
    json_t *value = json_loadb(message.at, message.length,
                               JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY, &fault);
    if (json_is_object(value))
        return value;
    if (value)
        error_coded(err, ERROR_INVALID_REQUEST, "a message must be a JSON object");
    else if (json_error_code(&fault) == json_error_duplicate_key)
        error_coded(err, ERROR_INVALID_REQUEST, "the message repeats a field, at byte %d",
                    fault.position);
    else
        error_coded(err, ERROR_INVALID_REQUEST, "the message is not valid JSON, at byte %d",
                    fault.position);
    json_decref(value);
    return NULL;
}

size_t connect_begin_message(struct buffer *out)
{
    size_t begun = out->length;
    buffer_append(out, (char[CONNECT_ENVELOPE_SIZE]){0}, CONNECT_ENVELOPE_SIZE);
    return begun;
}

void connect_end_message(struct buffer *out, size_t begun)
{
    uint32_t length = htobe32((uint32_t)(out->length - begun - CONNECT_ENVELOPE_SIZE));
    memcpy(out->data + begun + 1, &length, sizeof length);
}

void connect_append_message(struct buffer *out, json_t *owned)
{
    size_t begun = connect_begin_message(out);
    json_append_canonical(out, owned);
    connect_end_message(out, begun);
    json_decref(owned);
}

void connect_append_outcome(struct buffer *out, json_t *owned_error)
{
    size_t begun = out->length;
    connect_append_message(out, json_pack("{s:o*}", "error", owned_error));
    out->data[begun] = ENVELOPE_LAST;
}

static const char *in_snake_case(const char *name, char out[FIELD_NAME_SIZE])
{
    size_t length = 0;
    for (; *name && length < FIELD_NAME_SIZE - 2; name++) {
        if (isupper((unsigned char)*name))
            out[length++] = '_';
        out[length++] = (char)tolower((unsigned char)*name);
    }
    out[length] = '\0';
    return out;
}

json_t *connect_field(const json_t *message, const char *name)
{
    char other[FIELD_NAME_SIZE];
    json_t *value = json_object_get(message, name);
    if (!value)
        value = json_object_get(message, in_snake_case(name, other));
    return json_is_null(value) ? NULL : value;
}

static int refuse_field(const char *name, const char *wanted, struct error *err)
{
    return error_coded(err, ERROR_INVALID_REQUEST, "%s: must be %s", name, wanted);
}

int connect_get_text(const json_t *message, const char *name, const char **out, struct error *err)
{
    const json_t *value = connect_field(message, name);
    if (!value)
        return 0;
    if (!json_is_string(value) || strlen(json_string_value(value)) != json_string_length(value))
        return refuse_field(name, "a string without a NUL character", err);
    *out = json_string_value(value);
    return 0;
}

int connect_get_bool(const json_t *message, const char *name, bool *out, struct error *err)
{
    const json_t *value = connect_field(message, name);
    if (value && !json_is_boolean(value))
        return refuse_field(name, "true or false", err);
    if (value)
        *out = json_is_true(value);
    return 0;
}

int connect_get_uint32(const json_t *message, const char *name, uint32_t *out, struct error *err)
{
    const json_t *value = connect_field(message, name);
    double number = json_is_number(value) ? json_number_value(value) : -1;
    uint64_t quoted;
    if (!value)
        return 0;
    if (json_is_string(value) &&
        slice_to_number((struct slice){json_string_value(value), json_string_length(value)},
                        &quoted))
        number = (double)quoted;
    if (number < 0 || number > UINT32_MAX || number != (uint32_t)number)
        return refuse_field(name, "a whole number from 0 to 4294967295", err);
    *out = (uint32_t)number;
    return 0;
}

int connect_get_object(const json_t *message, const char *name, json_t **out, struct error *err)
{
    json_t *value = connect_field(message, name);
    if (value && !json_is_object(value))
        return refuse_field(name, "an object", err);
    if (value)
        *out = value;
    return 0;
}

static bool decode_base64(struct slice text, struct buffer *out)
{
    struct base64_decode_ctx decoder;
    size_t length = BASE64_DECODE_LENGTH(text.length);
    if (slice_span_until(text, "-_") < text.length)
        base64url_decode_init(&decoder);
    else
        base64_decode_init(&decoder);
    /* Nettle would skip white space. */
    if (slice_span_until(text, " \t\n\v\f\r") < text.length || text.length % 4 == 1 ||
        !base64_decode_update(&decoder, &length, (uint8_t *)buffer_reserve(out, length),
                              text.length, text.at))
        return false;
    bool is_padded = text.length > 0 && text.at[text.length - 1] == '=';
    if (is_padded && !base64_decode_final(&decoder))
        return false;
    buffer_set_length(out, out->length + length);
    return true;
}

int connect_get_bytes(const json_t *message, const char *name, struct buffer *out,
                      struct error *err)
{
    const json_t *value = connect_field(message, name);
    if (!value ||
        (json_is_string(value) &&
         decode_base64((struct slice){json_string_value(value), json_string_length(value)}, out)))
        return 0;
    return refuse_field(name, "base64", err);
}

static bool is_default(const json_t *value)
{
    return json_is_null(value) || json_is_false(value) ||
           (json_is_number(value) && json_number_value(value) == 0) ||
           (json_is_string(value) && json_string_length(value) == 0) ||
           (json_is_array(value) && json_array_size(value) == 0);
}

static bool is_known(const char *key, const char *const *known)
{
    char other[FIELD_NAME_SIZE];
    for (; *known; known++)
        if (text_equal(key, *known) || text_equal(key, in_snake_case(*known, other)))
            return true;
    return false;
}

int connect_check_fields(const json_t *message, const char *const *known, struct error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)message, key, value)
        if (!is_default(value) && !is_known(key, known))
            return error_coded(err, ERROR_UNSUPPORTED, "the field '%.60s' is not supported", key);
    return 0;
}
