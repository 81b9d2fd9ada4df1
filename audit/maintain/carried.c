#include "audit/maintain/carried.h"

#include "audit/format/erasure.h"

static uint64_t seq_of(const char *line, size_t length)
{
    uint64_t seq = 0;
    json_slice_count(json_slice_member((struct json_slice){line, length}, "seq"), &seq);
    return seq;
}

void carried_note(json_t *lines, const struct store *store, const char *line, size_t length)
{
    struct json_slice archive, type;
    const struct json_wanted wanted[] = {{"archive", &archive}, {"type", &type}};
    json_slice_members((struct json_slice){line, length}, wanted, COUNT_OF(wanted));
    if (archive.at && json_slice_is(type, "\"" ERASURE_TYPE "\"") &&
        seq_of(line, length) < store->key_first_size)
        json_array_append_new(lines, json_stringn(line, length));
}

json_t *carried_past(const json_t *lines, uint64_t end)
{
    AUTO_JSON *seen = json_object();
    json_t *chosen = json_array();
    for (size_t i = 0; i < json_array_size(lines); i++) {
        json_t *line = json_array_get(lines, i);
        const char *text = json_string_value(line);
        if (seq_of(text, json_string_length(line)) < end || json_object_get(seen, text))
            continue;
        json_object_set_new(seen, text, json_true());
        json_array_append(chosen, line);
    }
    return chosen;
}
