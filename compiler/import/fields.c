/* Reading a profile's JSON strictly. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/fs/text_file.h"
#include "compiler/import/importer.h"

#define DIGITS "0123456789"

enum {
    FEWEST_QUOTED_DIGITS = 19,
    MAX_NOTES = 200
};

void import_note(struct importer *importer, const char *kind, const char *format, ...)
{
    if (importer->notes.count > MAX_NOTES)
        return;
    AUTO_BUFFER struct buffer text = {0};
    va_list args;
    va_start(args, format);
    buffer_vprintf(&text, format, args);
    va_end(args);
    LIST_EACH (note, importer->notes)
        if (text_equal(note->message, text.data))
            return;
    struct import_note note = {kind, arena_strdup(importer->arena, text.data)};
    if (importer->notes.count == MAX_NOTES)
        note = (struct import_note){
            "left out", arena_printf(importer->arena, "notes past the cap of %d", MAX_NOTES)};
    LIST_PUSH(importer->arena, importer->notes, note);
}

static void quote_long_numbers(const char *text, const char *end, struct buffer *out)
{
    for (bool in_string = false; text < end;) {
        size_t length = in_string ? 0 : strspn(text, DIGITS "+-.eE");
        if (length >= FEWEST_QUOTED_DIGITS && strspn(text, DIGITS) == length) {
            buffer_printf(out, "\"%.*s\"", (int)length, text);
        } else {
            if (length == 0)
                length = in_string && *text == '\\' && text + 1 < end ? 2 : 1;
            in_string ^= *text == '"';
            buffer_append(out, text, length);
        }
        text += length;
    }
}

json_t *profile_parse(const struct buffer *bytes, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_append(&text, bytes->data, bytes->length);
    text_file_decode(&text);
    AUTO_BUFFER struct buffer quoted = {0};
    quote_long_numbers(buffer_text(&text), buffer_text(&text) + text.length, &quoted);
    json_error_t problem;
    json_t *document =
        json_loadb(buffer_text(&quoted), quoted.length, JSON_REJECT_DUPLICATES, &problem);
    if (!document)
        error_set(err, "line %d is not valid JSON: %s", problem.line, problem.text);
    return document;
}

int fields_check(const json_t *object, const char *const *known, struct error *err)
{
    if (!json_is_object(object))
        return error_set(err, "expected a JSON object");
    const char *key;
    const json_t *value;
    json_object_foreach ((json_t *)object, key, value) {
        struct suggestion suggestion = {.typed = key};
        const char *const *each = known;
        for (; *each && !text_equal(*each, key); each++)
            suggestion_offer(&suggestion, *each);
        if (*each)
            continue;
        error_set(err, "unknown field '%s'", key);
        return suggestion.best ? error_remedy(err, "did you mean '%s'?", suggestion.best) : -1;
    }
    return 0;
}

const json_t *field(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

int field_number(const json_t *object, const char *key, uint64_t *out, struct error *err)
{
    const json_t *value = field(object, key);
    if (!value)
        return 0;
    if (json_is_integer(value) && json_integer_value(value) >= 0) {
        *out = (uint64_t)json_integer_value(value);
        return 0;
    }
    const char *digits = json_string_value(value);
    if (digits && *digits && !digits[strspn(digits, DIGITS)]) {
        errno = 0;
        *out = strtoull(digits, NULL, 10);
        if (errno == 0)
            return 0;
    }
    return error_set(err, "'%s' must be a whole number from 0 to 2^64 - 1", key);
}

int field_array(const json_t *object, const char *key, json_type items, const json_t **out,
                struct error *err)
{
    const json_t *array = field(object, key);
    if (!array)
        return 0;
    bool fits = json_is_array(array);
    for (size_t i = 0; fits && i < json_array_size(array); i++)
        fits = json_typeof(json_array_get(array, i)) == items;
    if (!fits)
        return error_set(err, "'%s' must be a list of %s", key,
                         items == JSON_STRING ? "strings" : "objects");
    *out = array;
    return 0;
}
