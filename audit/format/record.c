#include "audit/format/record.h"

#include <sodium.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    MAX_SMALL_VALUES = 16384 /* an archive's header may list 10,000 rotations */
};

json_t *record_parse(const char *line, size_t length)
{
    json_t *record = json_load_canonical(line, length);
    if (json_is_object(record))
        return record;
    json_decref(record);
    return NULL;
}

json_t *record_parse_small(const char *line, size_t length)
{
    return json_count_values(line, length) > MAX_SMALL_VALUES ? NULL : record_parse(line, length);
}

bool record_count(const json_t *record, const char *key, uint64_t *out)
{
    const json_t *member = json_object_get(record, key);
    double value = json_number_value(member);
    if (!json_is_number(member) || value < 0 || value > (double)JSON_MAX_INTEGER)
        return false;
    *out = (uint64_t)value;
    return (double)*out == value;
}

const char *record_name(const json_t *record, const char *key)
{
    const json_t *member = json_object_get(record, key);
    const char *text = json_string_value(member);
    return text && *text && strlen(text) == json_string_length(member) ? text : NULL;
}

static bool is_utc_time(const char *text)
{
    for (const char *shape = "0000-00-00T00:00:00"; *shape; shape++, text++)
        if (*shape == '0' ? *text < '0' || *text > '9' : *text != *shape)
            return false;
    size_t fraction = *text == '.' ? strspn(text + 1, "0123456789") : 0;
    return text_equal(fraction ? text + 1 + fraction : text, "Z");
}

void record_facts_free(struct record_facts *facts)
{
    struct buffer *texts[] = {&facts->prev,         &facts->type,   &facts->time,
                              &facts->task,         &facts->tenant, &facts->state_name,
                              &facts->policy_digest};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        buffer_free(texts[i]);
}

static bool read_name(struct json_slice value, struct buffer *out)
{
    if (json_slice_text(value, out) && memchr(buffer_text(out), '\0', out->length))
        buffer_set_length(out, 0);
    return out->length > 0;
}

static const char *find_gap_in_proof(struct json_slice cleanup)
{
    static const char *const needed[] = {"0", "0", "true", "true", "true"};
    struct json_slice found[COUNT_OF(needed)];
    struct json_slice checks;
    const struct json_wanted members[] = {
        {"processes_remaining", &found[0]},   {"mounts_remaining", &found[1]},
        {"network_lease_revoked", &found[2]}, {"credential_lease_revoked", &found[3]},
        {"workspace_removed", &found[4]},     {"checks", &checks},
    };
    json_slice_members(cleanup, members, COUNT_OF(members));
    for (size_t i = 0; i < COUNT_OF(needed); i++)
        if (!json_slice_is(found[i], needed[i]))
            return members[i].key;
    for (struct json_slice check = {0}; json_slice_next(checks, &check);)
        if (!json_slice_is(json_slice_member(check, "found"), "\"gone\""))
            return "checks";
    return json_slice_is_array(checks) ? NULL : "checks";
}

struct members {
    struct json_slice cleanup, policy, prev, recovered, salt, seq, state, task, task_seq, tenant,
        tenant_name, tenant_seq, time, type, v;
};

static bool scan_line(const char *line, size_t length, struct members *out)
{
    const struct json_wanted wanted[] = {
        {"cleanup", &out->cleanup},
        {"policy", &out->policy},
        {"prev", &out->prev},
        {"recovered", &out->recovered},
        {"salt", &out->salt},
        {"seq", &out->seq},
        {"state", &out->state},
        {"task", &out->task},
        {"task_seq", &out->task_seq},
        {"tenant", &out->tenant},
        {"tenant_name", &out->tenant_name},
        {"tenant_seq", &out->tenant_seq},
        {"time", &out->time},
        {"type", &out->type},
        {"v", &out->v},
    };
    return json_scan_object(line, length, wanted, COUNT_OF(wanted));
}

static void read_transition(const struct members *members, struct record_facts *out)
{
    struct json_slice digest;
    struct json_slice weakened;
    struct json_slice first = {0};
    const struct json_wanted wanted[] = {{"sha256", &digest}, {"weakened", &weakened}};
    json_slice_members(members->policy, wanted, COUNT_OF(wanted));
    read_name(members->state, &out->state_name);
    out->state = out->is_transition ? state_from_name(out->state_name.data) : STATE_NONE;
    out->is_weakened = out->is_transition && json_slice_next(weakened, &first);
    read_name(out->state == STATE_CREATED ? digest : (struct json_slice){0}, &out->policy_digest);
    out->gap_in_proof = out->state == STATE_DESTROYED ? find_gap_in_proof(members->cleanup) : NULL;
}

int record_read(const char *line, size_t length, struct record_facts *out, struct error *err)
{
    struct members members;
    uint64_t version = 0;
    if (length > MAX_RECORD_SIZE)
        return error_set(err, "it is longer than the cap of %d bytes", MAX_RECORD_SIZE);
    if (!scan_line(line, length, &members)) {
        AUTO_JSON *record = record_parse(line, length);
        return error_set(err, record ? "it is not in canonical form" : "it is not a JSON object");
    }
    if (!json_slice_count(members.v, &version) || version != RECORD_VERSION)
        return error_set(err, "its \"v\" is not %d, the only version that this release knows",
                         RECORD_VERSION);
    if (!json_slice_count(members.seq, &out->seq) || !read_name(members.prev, &out->prev))
        return error_set(err, "it lacks a valid \"seq\" or \"prev\"");
    if (!read_name(members.type, &out->type))
        return error_set(err, "it has no \"type\"");
    if (!read_name(members.time, &out->time) || !is_utc_time(out->time.data))
        return error_set(err, "its \"time\" is not an RFC 3339 time in UTC");
    out->is_transition = text_equal(out->type.data, "transition");
    out->is_recovered = json_slice_is(members.recovered, "true");
    bool has_task = read_name(members.task, &out->task);
    bool has_tenant = read_name(members.tenant, &out->tenant);
    if ((members.task.at || out->is_transition) &&
        !(has_task && has_tenant && json_slice_count(members.task_seq, &out->task_seq)))
        return error_set(err, "it lacks a valid \"task\", \"tenant\" or \"task_seq\"");
    has_tenant = has_tenant || read_name(members.tenant_name, &out->tenant);
    out->has_salt = members.salt.at != NULL;
    out->has_tenant_seq = members.tenant_seq.at != NULL;
    if (out->has_tenant_seq &&
        !(has_tenant && json_slice_count(members.tenant_seq, &out->tenant_seq)))
        return error_set(err, "its \"tenant_seq\" is not a count, or it names no tenant");
    read_transition(&members, out);
    return 0;
}

const char *record_tenant(const json_t *record)
{
    const char *tenant = record_name(record, "tenant");
    return tenant ? tenant : record_name(record, "tenant_name");
}

bool record_is_transition(const json_t *record)
{
    return text_equal(record_name(record, "type"), "transition");
}

enum task_state record_state(const json_t *record)
{
    return record_is_transition(record) ? state_from_name(record_name(record, "state"))
                                        : STATE_NONE;
}

void record_format_hash(const struct hash *hash, char out[SHA256_HEX_SIZE])
{
    sodium_bin2hex(out, SHA256_HEX_SIZE, hash->bytes, HASH_SIZE);
}
