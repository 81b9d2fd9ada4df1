#include "base/json.h"

#include <math.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

struct json_member {
    const char *key;
    size_t key_length;
    const json_t *value;
};

void json_append_escaped(struct buffer *out, const char *text, size_t length)
{
    static const char named[] = "\"\\\b\f\n\r\t";
    static const char letters[] = "\"\\bfnrt";
    size_t plain_from = 0;
    for (size_t at = 0; at < length; at++) {
        unsigned char byte = (unsigned char)text[at];
        if (byte >= 0x20 && byte != '"' && byte != '\\')
            continue;
        buffer_append(out, text + plain_from, at - plain_from);
        plain_from = at + 1;
        const char *name = memchr(named, byte, sizeof named - 1);
        char escape[] = "\\u00__";
        if (name)
            escape[1] = letters[name - named];
        else
            sodium_bin2hex(escape + 4, 3, &byte, 1);
        buffer_append(out, escape, name ? 2 : 6);
    }
    buffer_append(out, text + plain_from, length - plain_from);
}

static void append_string(struct buffer *out, const char *text, size_t length)
{
    buffer_putc(out, '"');
    json_append_escaped(out, text, length);
    buffer_putc(out, '"');
}

/* Writes the fewest digits that read back as `value`; returns the place of the decimal point. */
static int shortest_digits(double value, char digits[static 18])
{
    char text[32];
    for (int precision = 0; precision < 17; precision++) {
        snprintf(text, sizeof text, "%.*e", precision, value);
        if (strtod(text, NULL) == value)
            break;
        /* Doubles are further apart above a power of two, so rounding up may still read back. */
        char *last_digit = strchr(text, 'e') - 1;
        if (*last_digit == '9')
            continue;
        ++*last_digit;
        if (strtod(text, NULL) == value)
            break;
    }
    const char *at = text;
    for (; *at != 'e'; at++)
        if (*at >= '0' && *at <= '9')
            *digits++ = *at;
    *digits = '\0';
    return (int)strtol(at + 1, NULL, 10) + 1;
}

/* ECMAScript's Number::toString, which RFC 8785 adopts. */
static void append_real(struct buffer *out, double value)
{
    static const char zeros[] = "000000000000000000000";
    char digits[18];
    if (value < 0)
        buffer_putc(out, '-');
    int point = shortest_digits(fabs(value), digits);
    int count = (int)strlen(digits);
    if (point > 21 || point <= -6)
        buffer_printf(out, "%c%s%se%+d", digits[0], count > 1 ? "." : "", digits + 1, point - 1);
    else if (point <= 0)
        buffer_printf(out, "0.%.*s%s", -point, zeros, digits);
    else if (point < count)
        buffer_printf(out, "%.*s.%s", point, digits, digits + point);
    else
        buffer_printf(out, "%s%.*s", digits, point - count, zeros);
}

/*
 * Keys sort by UTF-16 code units. That is byte order, except that U+E000 to U+FFFF (lead bytes EE
 * and EF) come after the characters that need surrogates (F0 to F4).
 */
static int utf16_rank(char byte)
{
    int value = (unsigned char)byte;
    return value == 0xee || value == 0xef ? value + 0x100 : value;
}

static int compare_members(const void *left_member, const void *right_member)
{
    const struct json_member *left = left_member;
    const struct json_member *right = right_member;
    for (size_t i = 0; i < left->key_length && i < right->key_length; i++)
        if (left->key[i] != right->key[i])
            return utf16_rank(left->key[i]) - utf16_rank(right->key[i]);
    return left->key_length < right->key_length ? -1 : 1;
}

static void append_object(struct buffer *out, json_t *object)
{
    AUTO_FREE struct json_member *members =
        must_resize(NULL, json_object_size(object), sizeof *members);
    size_t count = 0;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        members[count++] = (struct json_member){
            json_object_iter_key(at), json_object_iter_key_len(at), json_object_iter_value(at)};
    qsort(members, count, sizeof *members, compare_members);
    buffer_putc(out, '{');
    for (size_t i = 0; i < count; i++) {
        if (i > 0)
            buffer_putc(out, ',');
        append_string(out, members[i].key, members[i].key_length);
        buffer_putc(out, ':');
        json_append_canonical(out, members[i].value);
    }
    buffer_putc(out, '}');
}

static void append_array(struct buffer *out, const json_t *array)
{
    buffer_putc(out, '[');
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (i > 0)
            buffer_putc(out, ',');
        json_append_canonical(out, json_array_get(array, i));
    }
    buffer_putc(out, ']');
}

void json_append_canonical(struct buffer *out, const json_t *value)
{
    if (json_is_object(value))
        append_object(out, (json_t *)value);
    else if (json_is_array(value))
        append_array(out, value);
    else if (json_is_string(value))
        append_string(out, json_string_value(value), json_string_length(value));
    else if (json_is_integer(value) && fabs(json_number_value(value)) <= JSON_MAX_INTEGER)
        buffer_printf(out, "%lld", json_integer_value(value));
    else if (json_is_number(value))
        append_real(out, json_number_value(value));
    else
        buffer_puts(out, json_is_true(value) ? "true" : json_is_false(value) ? "false" : "null");
}

json_t *json_base64(const void *bytes, size_t length)
{
    size_t size = sodium_base64_encoded_len(length, sodium_base64_VARIANT_ORIGINAL);
    AUTO_FREE char *text = must_alloc(size);
    return json_string_nocheck(
        sodium_bin2base64(text, size, bytes, length, sodium_base64_VARIANT_ORIGINAL));
}

json_t *json_bytes(const char *bytes, size_t length)
{
    if (utf8_is_valid(bytes, length))
        return json_stringn_nocheck(bytes, length);
    return json_pack("{s:o}", "base64", json_base64(bytes, length));
}

json_t *json_text(const char *text)
{
    return text ? json_bytes(text, strlen(text)) : json_null();
}

bool json_bytes_decode(const json_t *value, struct buffer *out)
{
    if (json_is_string(value)) {
        buffer_append(out, json_string_value(value), json_string_length(value));
        return true;
    }
    const json_t *encoded = json_object_get(value, "base64");
    if (!json_is_string(encoded) || json_object_size(value) != 1)
        return false;
    size_t room = json_string_length(encoded);
    size_t length = 0;
    bool valid = text_is_ascii(json_string_value(encoded), room) &&
                 sodium_base642bin((unsigned char *)buffer_reserve(out, room), room,
                                   json_string_value(encoded), room, NULL, &length, NULL,
                                   sodium_base64_VARIANT_ORIGINAL) == 0;
    buffer_set_length(out, out->length + (valid ? length : 0));
    return valid;
}

json_t *json_message(const char *text)
{
    if (!text)
        return json_null();
    AUTO_BUFFER struct buffer repaired = {0};
    utf8_append_repaired(&repaired, text, strlen(text));
    return json_string_nocheck(buffer_text(&repaired));
}

const char *json_get_string(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

int64_t json_get_integer(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

enum error_code json_get_error_code(const json_t *error)
{
    return error_code_named(json_get_string(error, "code"));
}

json_t *json_from_error(const struct error *err)
{
    return json_pack("{s:s, s:o}", "code", error_code_name(err->code), "message",
                     json_message(err->message));
}

int json_check_fields(const json_t *object, const char *const *known, struct error *err)
{
    if (!json_is_object(object))
        return error_set(err, "must be an object");
    const char *key;
    const json_t *value;
    json_object_foreach ((json_t *)object, key, value) {
        struct suggestion suggestion = {.typed = key};
        for (const char *const *field = known; *field; field++)
            suggestion_offer(&suggestion, *field);
        if (text_equal(suggestion.best, key))
            continue;
        error_set(err, "unknown field '%.100s'", key);
        return suggestion.best ? error_remedy(err, "did you mean '%s'?", suggestion.best) : -1;
    }
    return 0;
}

size_t json_count_values(const char *bytes, size_t length)
{
    size_t count = 0;
    bool in_string = false;
    for (size_t i = 0; i < length; i++) {
        if (bytes[i] == '"')
            in_string = !in_string;
        else if (in_string)
            i += bytes[i] == '\\';
        else
            count += bytes[i] == ',' || bytes[i] == '[' || bytes[i] == '{';
    }
    return count;
}
