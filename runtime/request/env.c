#include "runtime/request/env.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

/* A bad name is shown only up to its fault, since it may be a whole NAME=value. */
static int check_name(const char *name, struct error *err)
{
    size_t valid = 0;
    while (name[valid] == '_' || isalpha((unsigned char)name[valid]) ||
           (valid > 0 && isdigit((unsigned char)name[valid])))
        valid++;
    if (valid > MAX_VARIABLE_NAME_LENGTH)
        return error_set(err, "a name is longer than the cap of %d bytes",
                         MAX_VARIABLE_NAME_LENGTH);
    if (valid == 0)
        return error_set(err, "a name must start with a letter or '_'");
    if (name[valid])
        return error_set(err, "the name that starts '%.*s' may have only letters, digits and '_'",
                         (int)valid, name);
    if (text_starts_with(name, "SEALCELL_"))
        return error_set(err, "%s: names that start with SEALCELL_ are reserved", name);
    return 0;
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const struct env_rule *)left)->name, ((const struct env_rule *)right)->name);
}

int env_from_json(struct arena *arena, json_t *object, env_rule_list *out, struct error *err)
{
    if (!json_is_object(object))
        return error_set(err, "must be an object, such as {\"NAME\": \"value\"}");
    if (json_object_size(object) > MAX_REQUEST_VARIABLES)
        return error_set(err, "there are more than the cap of %d variables", MAX_REQUEST_VARIABLES);
    size_t size = 0;
    const char *name;
    const json_t *value;
    json_object_foreach (object, name, value) {
        const char *text = json_string_value(value);
        if (check_name(name, err) < 0)
            return -1;
        if (!text || strlen(text) != json_string_length(value))
            return error_set(err, "%s: must be a string with no NUL character", name);
        size += strlen(name) + strlen(text) + sizeof "=";
        if (size > MAX_VARIABLES_SIZE)
            return error_set(err, "the names and values pass the cap of %d KiB",
                             MAX_VARIABLES_SIZE >> 10);
        LIST_PUSH(arena, *out, {arena_strdup(arena, name), arena_strdup(arena, text)});
    }
    if (out->count > 0)
        qsort(out->items, out->count, sizeof *out->items, by_name);
    return 0;
}

json_t *env_to_json(const env_rule_list *variables)
{
    json_t *object = json_object();
    LIST_EACH (variable, *variables)
        json_object_set_new(object, variable->name, json_string(variable->value));
    return object;
}

string_list env_to_texts(struct arena *arena, const env_rule_list *variables)
{
    string_list texts = {0};
    LIST_EACH (variable, *variables)
        LIST_PUSH(arena, texts, arena_printf(arena, "%s=%s", variable->name, variable->value));
    return texts;
}

bool env_has(const env_rule_list *variables, const char *name)
{
    LIST_EACH (variable, *variables)
        if (text_equal(variable->name, name))
            return true;
    return false;
}
