#include "runtime/files/store_record.h"

#include <unistd.h>

#include "audit/store/redact.h"
#include "base/clock.h"
#include "base/digest.h"

enum {
    ACT_ID_SIZE = 17
};

void store_record_close(struct store_record *record)
{
    audit_log_close(record->log);
    json_decref(record->acts);
}

void store_record_add(struct store_record *record, json_t *act)
{
    char id[ACT_ID_SIZE];
    random_hex(id, sizeof id);
    json_t *caller = record->caller ? json_deep_copy(record->caller)
                                    : json_pack("{s:I}", "uid", (json_int_t)getuid());
    json_object_update_new(
        act, json_pack("{s:s, s:s, s:o}", "type", "store", "id", id, "caller", caller));
    if (!record->acts)
        record->acts = json_array();
    json_array_append_new(record->acts, act);
}

static int commit(struct store_record *record, const char *phase, const char *message,
                  struct error *err)
{
    if (!record->acts)
        return 0;
    char now[TIMESTAMP_SIZE];
    clock_timestamp(now);
    AUTO_JSON *records = json_deep_copy(record->acts);
    for (size_t i = 0; i < json_array_size(records); i++) {
        json_object_update_new(json_array_get(records, i),
                               json_pack("{s:s, s:s, s:o*}", "time", now, "phase", phase, "message",
                                         message ? json_message(message) : NULL));
        redact_record(json_array_get(records, i), &(struct secret_scan){0});
    }
    if (!record->log && audit_log_open(record->state_dir, &record->log, err) < 0)
        return -1;
    struct audit_position position = {0};
    int result = audit_log_commit(record->log, &(struct audit_commit){records}, &position, err);
    buffer_free(&position.checkpoint);
    return result;
}

int store_record_begin(struct store_record *record, struct error *err)
{
    if (commit(record, "begun", NULL, err) == 0)
        return 0;
    return error_context(err, "nothing was changed, since that could not be recorded");
}

int store_record_end(struct store_record *record, bool has_happened, int result, struct error *err)
{
    const char *phase = has_happened ? "done" : "failed";
    if (result < 0) {
        commit(record, phase, err->message, &(struct error){0});
        return -1;
    }
    if (commit(record, phase, NULL, err) == 0)
        return 0;
    return error_context(err, "the change was made, but the log may say only that it was begun");
}
