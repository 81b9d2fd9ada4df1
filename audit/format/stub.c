#include "audit/format/stub.h"

#include <string.h>

#include "base/text.h"

#define ERASED "(erased)"

/* Lists of what stays, so that a member which is added to records later is erased by default. */
static const char *const of_any_record[] = {"v",
                                            "seq",
                                            "prev",
                                            "type",
                                            "time",
                                            "task",
                                            "tenant",
                                            "tenant_name",
                                            "task_seq",
                                            "tenant_seq",
                                            "state",
                                            "backend",
                                            "reason",
                                            "exit_code",
                                            "signal",
                                            "usage",
                                            "limits",
                                            "caller",
                                            "exec",
                                            "cleanup",
                                            "recovered",
                                            "redacted",
                                            "network_mode",
                                            "sandbox",
                                            "denials_observed",
                                            "outside_content",
                                            "learning",
                                            NULL};
static const char *const of_store_record[] = {"id",    "kind", "action", "cause",
                                              "phase", "undo", "undone", NULL};
/* The ids that tie a cell's sandboxes and a task's replays together, for a repeated erasure. */
static const char *const of_cell[] = {"id", "sandbox", "previous", "forked_from", "idle_ms", NULL};
static const char *const of_replay[] = {"task", NULL};

static json_t *pick(const json_t *object, const char *const *keys)
{
    json_t *picked = json_is_object(object) ? json_object() : NULL;
    for (; picked && *keys; keys++)
        if (json_object_get(object, *keys))
            json_object_set(picked, *keys, json_object_get(object, *keys));
    return picked;
}

/* A weakened rule may name a path or a host, so only its keyword stays. */
static json_t *pick_weakened(const json_t *weakened)
{
    json_t *picked = json_array();
    for (size_t i = 0; i < json_array_size(weakened); i++) {
        const char *rule = json_get_string(json_array_get(weakened, i), "rule");
        size_t length = rule ? strspn(rule, "abcdefghijklmnopqrstuvwxyz") : 0;
        json_array_append_new(picked,
                              json_pack("{s:o, s:s}", "rule",
                                        length ? json_stringn(rule, length) : json_string(ERASED),
                                        "reason", ERASED));
    }
    return picked;
}

static json_t *pick_policy(const json_t *policy)
{
    const char *name = json_get_string(policy, "name");
    if (!json_is_object(policy))
        return NULL;
    return json_pack("{s:s, s:O*, s:o}", "name", name && !strchr(name, '/') ? name : ERASED,
                     "sha256", json_object_get(policy, "sha256"), "weakened",
                     pick_weakened(json_object_get(policy, "weakened")));
}

json_t *stub_draft(const char *line, size_t length)
{
    AUTO_JSON *record = erasure_is_stub(line, length) ? NULL : record_parse(line, length);
    if (!record)
        return NULL;
    AUTO_JSON *draft = pick(record, of_any_record);
    if (text_equal(record_name(record, "type"), "store"))
        json_object_update_new(draft, pick(record, of_store_record));
    json_object_update_new(draft,
                           json_pack("{s:o*, s:o*, s:o*}", "policy",
                                     pick_policy(json_object_get(record, "policy")), "cell",
                                     pick(json_object_get(record, "cell"), of_cell), "replay",
                                     pick(json_object_get(record, "replay"), of_replay)));
    const char *message = json_get_string(record, "message");
    if (text_equal(record_name(record, "type"), "exec_end") && message &&
        text_starts_with(message, NEVER_BEGAN))
        json_object_set_new(draft, "message", json_string(NEVER_BEGAN));
    /* The salt goes with the text that it hides. `created` always goes: its snapshot may. */
    json_object_del(record, "salt");
    if (json_equal(record, draft) && record_state(record) != STATE_CREATED)
        return NULL;
    char hash[SHA256_HEX_SIZE];
    const struct hash leaf = merkle_leaf(line, length);
    record_format_hash(&leaf, hash);
    json_object_update_new(draft, json_pack("{s:i, s:s}", "$erased", 1, "hash", hash));
    return json_incref(draft);
}

void stub_complete(json_t *draft, uint64_t erased_by, const char *next, struct buffer *line)
{
    json_object_update_new(
        draft, json_pack("{s:I, s:s*}", "erased_by", (json_int_t)erased_by, "next", next));
    json_append_canonical(line, draft);
}
