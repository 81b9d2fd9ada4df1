#include "runtime/request/labels.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"

static bool is_key(const char *key)
{
    bool valid = isalnum((unsigned char)*key) && strlen(key) <= MAX_LABEL_KEY_LENGTH;
    for (; valid && *key; key++)
        valid = isalnum((unsigned char)*key) || strchr("._-/", *key);
    return valid;
}

/* `value` may be NULL, which is refused. */
static int add(struct arena *arena, label_list *labels, const char *key, const char *value,
               size_t length, struct error *err)
{
    if (!is_key(key))
        return error_set(err,
                         "a key is 1 to %d letters, digits, '.', '_', '-' or '/', and starts with "
                         "a letter or digit",
                         MAX_LABEL_KEY_LENGTH);
    if (!value || strlen(value) != length || !utf8_is_valid(value, length))
        return error_set(err, "%s: must be UTF-8 text with no NUL character", key);
    if (length > MAX_LABEL_VALUE_LENGTH)
        return error_set(err, "%s: is longer than the cap of %d bytes", key,
                         MAX_LABEL_VALUE_LENGTH);
    LIST_EACH (label, *labels)
        if (text_equal(label->key, key))
            return error_set(err, "'%s' is given twice", key);
    if (labels->count == MAX_LABELS)
        return error_set(err, "there are more than the cap of %d labels", MAX_LABELS);
    LIST_PUSH(arena, *labels, {arena_strdup(arena, key), arena_strdup(arena, value)});
    return 0;
}

int labels_add_json(struct arena *arena, label_list *labels, json_t *object, struct error *err)
{
    if (!json_is_object(object))
        return error_set(err, "must be an object, such as {\"user\": \"42\"}");
    const char *key;
    const json_t *value;
    json_object_foreach (object, key, value)
        if (add(arena, labels, key, json_string_value(value), json_string_length(value), err) < 0)
            return -1;
    return 0;
}

int labels_add_text(struct arena *arena, label_list *labels, const char *key_and_value,
                    struct error *err)
{
    char *value = arena_strdup(arena, key_and_value);
    const char *key = strsep(&value, "=");
    if (!value)
        return error_set(err, "write KEY=VALUE, as in: user=42");
    return add(arena, labels, key, value, strlen(value), err);
}

json_t *labels_to_json(const label_list *labels)
{
    json_t *object = labels->count > 0 ? json_object() : NULL;
    LIST_EACH (label, *labels)
        json_object_set_new(object, label->key, json_string(label->value));
    return object;
}

bool labels_match(const json_t *labels, const json_t *filters)
{
    for (size_t i = 0; i < json_array_size(filters); i++) {
        const char *filter = json_string_value(json_array_get(filters, i));
        AUTO_FREE char *key = must_strdup(filter ? filter : "");
        char *wanted = key;
        const char *value = json_get_string(labels, strsep(&wanted, "="));
        if (!value || (wanted && !text_equal(value, wanted)))
            return false;
    }
    return true;
}
