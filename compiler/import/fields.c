/* Reading a profile's JSON. */
#include <ctype.h>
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

/* Whether a string that opens here is a key such as "_comment" or "//". */
static bool is_comment_key(const char *quote)
{
    const char *at = quote + 1;
    while (*at && *at != '"')
        at += *at == '\\' && at[1] ? 2 : 1;
    return *at && !isalpha((unsigned char)quote[1]) && quote[1] != '\\' &&
           at[1 + strspn(at + 1, " \t\r\n")] == ':';
}

/* Quotes long numbers, and numbers the comment keys, since an object may repeat one. */
static void adapt_for_parser(const char *text, const char *end, struct buffer *out)
{
    for (bool in_string = false; text < end;) {
        size_t length = in_string ? 0 : strspn(text, DIGITS "+-.eE");
        if (length >= FEWEST_QUOTED_DIGITS && strspn(text, DIGITS) == length) {
            buffer_printf(out, "\"%.*s\"", (int)length, text);
        } else if (!in_string && *text == '"' && is_comment_key(text)) {
            buffer_printf(out, "\"%zu ", out->length);
            in_string = true;
            length = 1;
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
    adapt_for_parser(buffer_text(&text), buffer_text(&text) + text.length, &quoted);
    json_error_t problem;
    json_t *document =
        json_loadb(buffer_text(&quoted), quoted.length, JSON_REJECT_DUPLICATES, &problem);
    if (!document)
        error_set(err, "line %d is not valid JSON: %s", problem.line, problem.text);
    return document;
}

static const char *known_spelling(const char *key, const char *const *known)
{
    while (*known && strcasecmp(*known, key) != 0)
        known++;
    return *known;
}

/* A misspelt field that holds text is harmless, or is missed where it is required. */
static int ignore_field(struct importer *importer, const json_t *object, const char *key,
                        const char *const *known)
{
    if (!isalpha((unsigned char)*key))
        return 0;
    struct suggestion suggestion = {.typed = key};
    for (; *known; known++)
        if (!text_equal(*known, "comment") && !json_object_get(object, *known))
            suggestion_offer(&suggestion, *known);
    if (suggestion.best && !json_is_string(json_object_get(object, key))) {
        error_set(importer->err, "unknown field '%s'", key);
        return error_remedy(importer->err, "did you mean '%s'?", suggestion.best);
    }
    import_note(importer, "left out", "the field '%s', which Docker ignores too", key);
    return 0;
}

int fields_check(struct importer *importer, const json_t *object, const char *const *known)
{
    if (!json_is_object(object))
        return error_set(importer->err, "expected a JSON object");
    AUTO_JSON *as_written = json_copy((json_t *)object);
    const char *key;
    json_t *value;
    json_object_foreach (as_written, key, value) {
        const char *name = known_spelling(key, known);
        if (!name && ignore_field(importer, object, key, known) < 0)
            return -1;
        if (!name || text_equal(name, key))
            continue;
        if (json_object_get(object, name))
            return error_set(importer->err, "duplicate field '%s'", name);
        json_object_set((json_t *)object, name, value);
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
