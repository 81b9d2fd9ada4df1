#include "audit/feed/ocsf.h"

#include <inttypes.h>
#include <string.h>

#include "audit/feed/ocsf_event.h"
#include "audit/format/record.h"
#include "base/fs/path.h"
#include "base/text.h"

#define OCSF_VERSION "1.8.0"

static json_t *product(const char *version)
{
    return json_pack("{s:s, s:s, s:s*}", "name", "sealcell", "vendor_name", "sealcell", "version",
                     version);
}

static void describe_process(json_t *event, const json_t *record)
{
    ocsf_set(event, "process", ocsf_process(record));
}

static void describe_launch(json_t *event, const json_t *record)
{
    const json_t *policy = json_object_get(record, "policy");
    const char *name = record_name(policy, "name");
    const char *digest = record_name(policy, "sha256");
    describe_process(event, record);
    if (name || digest)
        ocsf_set(event, "policy", json_pack("{s:s*, s:s*}", "name", name, "uid", digest));
    if (json_array_size(json_object_get(policy, "weakened")) > 0)
        ocsf_set_severity(event, OCSF_MEDIUM);
}

static void describe_end(json_t *event, const json_t *record)
{
    const json_t *reason = json_object_get(record, "reason");
    json_t *exit_code = ocsf_integer(record, "exit_code");
    describe_process(event, record);
    ocsf_set_status(event,
                    exit_code && json_integer_value(exit_code) == 0 &&
                        text_equal(json_string_value(reason), "exited"),
                    reason);
    ocsf_set(event, "exit_code", exit_code);
}

static void describe_leftovers(json_t *event, const json_t *record)
{
    describe_process(event, record);
    ocsf_set_status(event, false, NULL);
    ocsf_set_severity(event, OCSF_HIGH);
}

static json_t *file_at(const json_t *record, const char *key)
{
    AUTO_JSON *path = ocsf_text(record, key);
    const char *text = json_string_value(path);
    return json_pack("{s:i, s:s, s:O*}", "type_id", 0, "name", text ? path_basename(text) : "",
                     "path", path);
}

/* The record precedes the change, so only a later `_failed` record has a status. */
static void describe_file(json_t *event, const json_t *record)
{
    const char *type = record_name(record, "type");
    const char *digest = record_name(record, "sha256");
    json_t *file = file_at(record, "path");
    if (text_starts_with(type, "write")) {
        ocsf_set(file, "size", ocsf_integer(record, "size"));
        if (digest)
            ocsf_set(file, "hashes", json_pack("[{s:i, s:s}]", "algorithm_id", 3, "value", digest));
    }
    ocsf_set(event, "file", file);
    ocsf_set(event, "file_result", json_object_get(record, "to") ? file_at(record, "to") : NULL);
    if (strstr(type, "_failed"))
        ocsf_set_status(event, false, NULL);
}

static void describe_service(json_t *event, const json_t *record)
{
    ocsf_set(event, "app", product(NULL));
    if (text_equal(record_name(record, "event"), "reload_failed")) {
        ocsf_set_status(event, false, NULL);
        ocsf_set_severity(event, OCSF_MEDIUM);
    }
}

static void describe_stored(json_t *event, const json_t *record)
{
    const char *phase = record_name(record, "phase");
    json_t *name = ocsf_text(record, "name");
    ocsf_set(event, "entity",
             json_pack("{s:o, s:i, s:s*}", "name", name ? name : json_string(""), "type_id",
                       OCSF_OTHER, "type", record_name(record, "kind")));
    if (phase && !text_equal(phase, "begun"))
        ocsf_set_status(event, text_equal(phase, "done"), NULL);
}

static void describe_log(json_t *event, const json_t *record)
{
    ocsf_set(event, "entity", json_pack("{s:s}", "name", "audit log"));
    ocsf_set(event, "comment", ocsf_text(record, "reason"));
}

static void describe_erasure(json_t *event, const json_t *record)
{
    describe_log(event, record);
    ocsf_set_severity(event, OCSF_MEDIUM);
}

static void describe_refused(json_t *event, const json_t *record)
{
    ocsf_set_decision(event, false);
    ocsf_set_status(event, false, json_object_get(record, "code"));
    ocsf_set(event, "count", ocsf_integer(record, "count"));
    ocsf_set(event, "start_time", ocsf_time(record, "first"));
    ocsf_set(event, "end_time", ocsf_time(record, "last"));
}

/* The first row applies whose code starts the record's. Without a name, the code is the name. */
static const struct ocsf_mapping {
    const char *code;
    enum ocsf_class class;
    int activity;
    const char *activity_name;
    void (*describe)(json_t *event, const json_t *record);
} mappings[] = {
    {"transition.created.", OCSF_PROCESS_ACTIVITY, 1, "Launch", describe_launch},
    {"transition.collecting.", OCSF_PROCESS_ACTIVITY, 2, "Terminate", describe_end},
    {"transition.timeout.", OCSF_PROCESS_ACTIVITY, 2, "Terminate", describe_end},
    {"transition.cancelled.", OCSF_PROCESS_ACTIVITY, 2, "Terminate", describe_end},
    {"transition.crashed.", OCSF_PROCESS_ACTIVITY, 2, "Terminate", describe_end},
    {"transition.failed.", OCSF_PROCESS_ACTIVITY, 2, "Terminate", describe_end},
    {"transition.cleanup_failed.", OCSF_PROCESS_ACTIVITY, OCSF_OTHER, NULL, describe_leftovers},
    {"transition.quarantined.", OCSF_PROCESS_ACTIVITY, OCSF_OTHER, NULL, describe_leftovers},
    {"exec.", OCSF_PROCESS_ACTIVITY, 1, "Launch", describe_launch},
    {"exec_end.", OCSF_PROCESS_ACTIVITY, 2, "Terminate", describe_end},
    {"mkdir", OCSF_FILE_ACTIVITY, 1, "Create", describe_file},
    {"write", OCSF_FILE_ACTIVITY, 3, "Update", describe_file},
    {"unpack", OCSF_FILE_ACTIVITY, 3, "Update", describe_file},
    {"delete", OCSF_FILE_ACTIVITY, 4, "Delete", describe_file},
    {"move", OCSF_FILE_ACTIVITY, 5, "Rename", describe_file},
    {"service.started.", OCSF_APPLICATION_LIFECYCLE, 3, "Start", describe_service},
    {"service.stopped.", OCSF_APPLICATION_LIFECYCLE, 4, "Stop", describe_service},
    {"service.", OCSF_APPLICATION_LIFECYCLE, 8, "Update", describe_service},
    {"store.clone.", OCSF_ENTITY_MANAGEMENT, 1, "Create", describe_stored},
    {"store.fork.", OCSF_ENTITY_MANAGEMENT, 1, "Create", describe_stored},
    {"store.remove.", OCSF_ENTITY_MANAGEMENT, 4, "Delete", describe_stored},
    {"store.", OCSF_ENTITY_MANAGEMENT, 3, "Update", describe_stored},
    {"tenant_export.", OCSF_ENTITY_MANAGEMENT, 2, "Read", describe_log},
    {"key_rotation.", OCSF_ENTITY_MANAGEMENT, 3, "Update", describe_log},
    {"archive.", OCSF_ENTITY_MANAGEMENT, 5, "Move", describe_log},
    {"erasure.", OCSF_ENTITY_MANAGEMENT, 4, "Delete", describe_erasure},
    {"refused.", OCSF_BASE_EVENT, OCSF_OTHER, NULL, describe_refused},
};

/* The record's type, and its state, event or action if it has one: "transition.running". */
static void append_event_code(struct buffer *code, const json_t *record)
{
    static const char *const qualifiers[] = {"state", "event", "action"};
    buffer_puts(code, record_name(record, "type"));
    for (size_t i = 0; i < COUNT_OF(qualifiers); i++)
        if (record_name(record, qualifiers[i]))
            buffer_printf(code, ".%s", record_name(record, qualifiers[i]));
}

static struct ocsf_mapping mapping_of(const json_t *record, const char *code)
{
    AUTO_BUFFER struct buffer ended = {0};
    buffer_printf(&ended, "%s.", code);
    for (size_t i = 0; i < COUNT_OF(mappings); i++)
        if (text_starts_with(ended.data, mappings[i].code))
            return mappings[i];
    if (record_name(record, "task"))
        return (struct ocsf_mapping){code, OCSF_PROCESS_ACTIVITY, OCSF_OTHER, NULL,
                                     describe_process};
    return (struct ocsf_mapping){code, OCSF_BASE_EVENT, OCSF_OTHER};
}

static json_t *own_event(const json_t *record, const char *code)
{
    static const char *const rest[] = {"signal",    "usage",       "recovered",
                                       "erased_by", "erased_task", NULL};
    const struct ocsf_mapping mapping = mapping_of(record, code);
    const json_t *caller = json_object_get(record, "caller");
    json_t *event = ocsf_event(mapping.class, mapping.activity,
                               mapping.activity_name ? mapping.activity_name : code);
    json_t *actor = ocsf_actor(caller);
    /* These classes have no place for where a request came from. */
    json_t *unmapped = ocsf_unmapped(record, rest);
    json_t *peer = ocsf_peer(caller);
    if (peer && !unmapped)
        unmapped = json_object();
    ocsf_set(unmapped, "src_endpoint", peer);
    ocsf_set(event, "unmapped", unmapped);
    ocsf_set(event, "actor", actor);
    ocsf_set(event, "message", ocsf_text(record, "message"));
    if (mapping.describe)
        mapping.describe(event, record);
    if (text_equal(code, "sandbox.quarantined"))
        ocsf_set_severity(event, OCSF_HIGH);
    return event;
}

static json_t *tags_of(json_t *labels)
{
    AUTO_JSON *tags = json_array();
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (labels, name, value)
        if (json_is_string(value))
            json_array_append_new(tags, json_pack("{s:s, s:O}", "name", name, "value", value));
    return json_array_size(tags) > 0 ? json_incref(tags) : NULL;
}

/* All that the record's events share. `log_name`, `sequence` and the hash lead to the record. */
static json_t *metadata_of(const struct followed_record *followed, const json_t *record,
                           const char *code)
{
    const char *tenant = record_name(record, "tenant");
    char hash[SHA256_HEX_SIZE];
    record_format_hash(&followed->hash, hash);
    return json_pack(
        "{s:s, s:o, s:[s, s], s:o, s:I, s:s, s:s, s:s*, s:s*, s:s*, s:o*}", "version", OCSF_VERSION,
        "product", product(SEALCELL_VERSION), "profiles", "host", "security_control", "log_name",
        json_message(followed->origin), "sequence", (json_int_t)followed->seq, "original_event_uid",
        hash, "event_code", code, "original_time", record_name(record, "time"), "tenant_uid",
        tenant ? tenant : record_name(record, "tenant_name"), "correlation_uid",
        record_name(record, "task"), "tags", tags_of(json_object_get(record, "labels")));
}

int ocsf_append_events(struct buffer *out, const struct followed_record *followed,
                       struct error *err)
{
    AUTO_JSON *record = record_parse(followed->line, followed->length);
    AUTO_JSON *time = ocsf_time(record, "time");
    AUTO_BUFFER struct buffer code = {0};
    if (!time || !record_name(record, "type"))
        return error_coded(err, ERROR_AUDIT_DAMAGED,
                           "record %" PRIu64 " is damaged; run 'sealcell audit verify'",
                           followed->seq);
    append_event_code(&code, record);
    AUTO_JSON *metadata = metadata_of(followed, record, code.data);
    /* No record names its host, so the log stands for it. */
    AUTO_JSON *device =
        json_pack("{s:i, s:O}", "type_id", 0, "uid", json_object_get(metadata, "log_name"));
    AUTO_JSON *events = ocsf_listed_events(record);
    json_t *own = own_event(record, code.data);
    ocsf_set(own, "raw_data", json_stringn(followed->line, followed->length));
    json_array_append_new(events, own);
    for (size_t i = 0; i < json_array_size(events); i++) {
        json_t *event = json_array_get(events, i);
        ocsf_set(metadata, "uid",
                 json_sprintf("%s/%zu", json_get_string(metadata, "original_event_uid"),
                              event == own ? 0 : i + 1));
        json_object_set(event, "metadata", metadata);
        json_object_set(event, "device", device);
        if (!json_object_get(event, "time"))
            json_object_set(event, "time", time);
        json_append_canonical(out, event);
        buffer_putc(out, '\n');
    }
    return 0;
}
