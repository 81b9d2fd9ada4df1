#include "runtime/service/service_log.h"

#include "audit/store/log.h"
#include "audit/store/redact.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "runtime/request/caller.h"
#include "runtime/service/protocol.h"
#include "runtime/state/journal_file.h"
#include "runtime/state/registry.h"

#define CHECK_FILE ".check" /* no task's journal file has this name */

enum {
    MAX_REFUSED_SIZE = 8 * 1024,
    CHECK_STALL_MS = 3000,
    CHECK_ROOM = 2 * 1024 * 1024 /* for a task with network rules, and the log's growth */
};

static void add(json_t *queue, const char *type, json_t *owned_record)
{
    char now[TIMESTAMP_SIZE];
    clock_timestamp(now);
    json_object_update_new(owned_record, json_pack("{s:s, s:s}", "type", type, "time", now));
    redact_record(owned_record, &(struct secret_scan){0});
    json_array_append_new(queue, owned_record);
}

void service_log_add_event(json_t *queue, const char *event, json_t *owned_fields)
{
    json_t *record = owned_fields ? owned_fields : json_object();
    json_object_set_new(record, "event", json_string(event));
    add(queue, "service", record);
}

static bool is_example(json_t *example)
{
    const char *text;
    json_t *given;
    if (json_unpack(example, "{s:s, s?s, s?s, s?s, s:o !}", "time", &text, "route", &text,
                    "task_id", &text, "policy", &text, "caller", &given) < 0)
        return false;
    AUTO_JSON *caller = caller_checked(given);
    return caller;
}

static bool is_refused_record(json_t *record)
{
    const char *text;
    json_int_t count;
    json_t *examples;
    if (json_unpack(record, "{s:s, s?s, s:s, s:s, s:I, s:o !}", "code", &text, "tenant_name", &text,
                    "first", &text, "last", &text, "count", &count, "examples", &examples) < 0 ||
        !json_is_array(examples) || json_array_size(examples) > MAX_REFUSAL_EXAMPLES)
        return false;
    for (size_t i = 0; i < json_array_size(examples); i++)
        if (!is_example(json_array_get(examples, i)))
            return false;
    return json_dumpb(record, NULL, 0, JSON_COMPACT) <= MAX_REFUSED_SIZE;
}

void service_log_add_refusals(json_t *queue, const json_t *batch)
{
    for (size_t i = 0; i < json_array_size(batch); i++)
        if (is_refused_record(json_array_get(batch, i)))
            add(queue, "refused", json_copy(json_array_get(batch, i)));
}

int service_log_commit(const char *state_dir, json_t *queue, struct error *err)
{
    struct audit_log *log;
    struct audit_position position;
    if (audit_log_open(state_dir, &log, err) < 0)
        return -1;
    int result = audit_log_commit(log, &(struct audit_commit){queue}, &position, err);
    if (position.is_appended)
        json_array_clear(queue);
    buffer_free(&position.checkpoint);
    audit_log_close(log);
    return result;
}

static int check_room(const char *state_dir, struct error *err)
{
    struct journal_file file = JOURNAL_FILE_NONE;
    AUTO_FD int ledgers = registry_open(state_dir, err);
    int result =
        ledgers < 0 ? -1 : journal_file_create(&file, state_dir, CHECK_FILE, CHECK_ROOM, err);
    journal_file_close(&file);
    return result < 0 ? -1 : journal_file_remove(state_dir, CHECK_FILE, err);
}

int service_log_check(const char *state_dir, struct error *err)
{
    struct lock_wait wait = {.stall_ms = CHECK_STALL_MS, .interrupt = -1};
    struct audit_log *log;
    if (check_room(state_dir, err) < 0 || audit_log_open_with(state_dir, &wait, &log, err) < 0)
        return -1;
    int result = audit_log_check(log, err);
    audit_log_close(log);
    return result;
}
