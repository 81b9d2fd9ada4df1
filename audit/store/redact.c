#include "audit/store/redact.h"

#include <string.h>

#include "base/text.h"

/* These hold sealcell's own words, which verification and recovery must find unchanged. */
static bool is_structural(const char *key)
{
    static const char *const keys[] = {"type",           "task",        "tenant", "time",
                                       "state",          "reason",      "kind",   "backend",
                                       "sandbox",        "policy",      "sha256", "resources",
                                       "command_digest", "enforcement", "cleanup"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (text_equal(key, keys[i]))
            return true;
    return false;
}

/* Each of these returns a new value, or NULL where nothing has to change. */
static json_t *redact_value(json_t *value, const struct secret_scan *secrets);

static json_t *redact_array(json_t *array, const struct secret_scan *secrets)
{
    json_t *copy = NULL;
    size_t index;
    json_t *item;
    json_array_foreach (array, index, item) {
        json_t *redacted = redact_value(item, secrets);
        if (!redacted)
            continue;
        copy = copy ? copy : json_copy(array);
        json_array_set_new(copy, index, redacted);
    }
    return copy;
}

/* A label's key is the caller's text too, and means nothing here, whatever it is. */
static json_t *redact_labels(json_t *labels, const struct secret_scan *secrets)
{
    AUTO_JSON *copy = json_object();
    const char *key;
    json_t *value;
    json_object_foreach (labels, key, value) {
        AUTO_BUFFER struct buffer new_key = {0};
        AUTO_JSON *new_value = redact_value(value, secrets);
        secret_scan_redact(secrets, key, strlen(key), &new_key);
        json_object_set(copy, new_key.data ? new_key.data : key, new_value ? new_value : value);
    }
    return json_equal(copy, labels) ? NULL : json_incref(copy);
}

static json_t *redact_member(const char *key, json_t *member, const struct secret_scan *secrets)
{
    if (text_equal(key, "labels") && json_is_object(member))
        return redact_labels(member, secrets);
    return is_structural(key) ? NULL : redact_value(member, secrets);
}

static json_t *redact_object(json_t *object, const struct secret_scan *secrets)
{
    json_t *copy = NULL;
    const char *key;
    json_t *member;
    json_object_foreach (object, key, member) {
        json_t *redacted = redact_member(key, member, secrets);
        if (!redacted)
            continue;
        copy = copy ? copy : json_copy(object);
        json_object_set_new(copy, key, redacted);
    }
    return copy;
}

static json_t *redact_value(json_t *value, const struct secret_scan *secrets)
{
    AUTO_BUFFER struct buffer bytes = {0};
    AUTO_BUFFER struct buffer redacted = {0};
    if (json_bytes_decode(value, &bytes))
        return secret_scan_redact(secrets, bytes.data, bytes.length, &redacted)
                   ? json_bytes(redacted.data, redacted.length)
                   : NULL;
    return json_is_array(value) ? redact_array(value, secrets) : redact_object(value, secrets);
}

void redact_record(json_t *record, const struct secret_scan *secrets)
{
    json_t *redacted = redact_object(record, secrets);
    if (!redacted)
        return;
    json_object_update_new(record, redacted);
    json_object_set_new(record, "redacted", json_true());
}
