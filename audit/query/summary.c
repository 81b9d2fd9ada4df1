#include "audit/query/summary.h"

#include <inttypes.h>

#include "audit/format/record.h"
#include "audit/format/stub.h"
#include "audit/store/sql.h"
#include "base/text.h"

bool record_was_erased(const json_t *record)
{
    return json_object_get(record, "$erased") != NULL;
}

void summary_start(struct summary *summary)
{
    *summary = (struct summary){json_object(), json_array(), json_array(), json_array()};
}

struct summary summary_share(const struct summary *summary)
{
    json_incref(summary->fields);
    json_incref(summary->reached);
    json_incref(summary->refused);
    json_incref(summary->records);
    json_incref(summary->places);
    return *summary;
}

void summary_free(struct summary *summary)
{
    json_decref(summary->fields);
    json_decref(summary->reached);
    json_decref(summary->refused);
    json_decref(summary->records);
    json_decref(summary->places);
    *summary = (struct summary){0};
}

const char *summary_decision_key(const json_t *decision, struct buffer *room)
{
    AUTO_JSON *key =
        json_pack("[O?, O?, O?]", json_object_get(decision, "kind"),
                  json_object_get(decision, "name"), json_object_get(decision, "reason"));
    json_append_canonical(room, key);
    return room->data;
}

/* A later record has the same decision again, with higher counts. */
static void put_decision(struct summary *summary, json_t *list, json_t *decision)
{
    AUTO_BUFFER struct buffer room = {0};
    const char *key = summary->places ? summary_decision_key(decision, &room) : NULL;
    const json_t *place = json_object_get(summary->places, key);
    if (place) {
        json_array_set(list, (size_t)json_integer_value(place), decision);
        return;
    }
    if (key)
        json_object_set_new(summary->places, key, json_integer((json_int_t)json_array_size(list)));
    json_array_append(list, decision);
}

static void add_decisions(struct summary *summary, json_t *list, const json_t *decisions)
{
    for (size_t i = 0; i < json_array_size(decisions); i++) {
        json_t *decision = json_array_get(decisions, i);
        const char *kind = json_get_string(decision, "kind");
        if (text_equal(kind, "syscall") || text_equal(kind, "file"))
            continue;
        put_decision(summary, list, decision);
        summary->traffic_is_partial |= text_equal(json_get_string(decision, "name"), "*");
    }
}

/* The first value stands, so a later crash of the supervisor does not hide how the task ended. */
void summary_add(struct summary *summary, json_t *record)
{
    static const char *const kept[] = {
        "task",   "tenant", "time",      "backend",  "policy", "command", "command_digest",
        "reason", "signal", "exit_code", "learning", "cell",   "caller",  "labels"};
    json_t *fields = summary->fields;
    json_array_append(summary->records, record);
    if (record_was_erased(record))
        json_object_set(fields, "erased_by", json_object_get(record, "erased_by"));
    if (text_equal(record_name(record, "type"), "egress")) {
        summary->places = summary->places ? summary->places : json_object();
        add_decisions(summary, summary->reached, json_object_get(record, "network"));
        add_decisions(summary, summary->refused, json_object_get(record, "denials"));
    }
    if (!record_is_transition(record))
        return;
    for (size_t i = 0; i < COUNT_OF(kept); i++)
        if (!json_object_get(fields, kept[i]) && json_object_get(record, kept[i]))
            json_object_set(fields, kept[i], json_object_get(record, kept[i]));
    if (!json_object_get(fields, "first"))
        json_object_set(fields, "first", json_object_get(record, "seq"));
    json_object_set(fields, "last", json_object_get(record, "seq"));
    json_object_set(fields, "state", json_object_get(record, "state"));
    summary->states |= 1U << record_state(record);
    add_decisions(summary, summary->reached, json_object_get(record, "network"));
    add_decisions(summary, summary->refused, json_object_get(record, "denials"));
    summary->has_traffic_record |= json_is_array(json_object_get(record, "network"));
    summary->traffic_is_partial |= json_is_true(json_object_get(record, "evidence_lost"));
    const json_t *omitted = json_object_get(record, "omitted");
    summary->traffic_is_partial |=
        json_object_get(omitted, "network") || json_object_get(omitted, "denials");
}

struct request_totals summary_requests(const struct summary *summary)
{
    struct request_totals totals = {0};
    for (size_t i = 0; i < json_array_size(summary->records); i++) {
        const json_t *record = json_array_get(summary->records, i);
        totals.listed += json_array_size(json_object_get(record, "requests"));
        record_count(record, "requests_unlisted", &totals.unlisted);
        record_count(record, "replies_altered", &totals.altered);
    }
    return totals;
}

uint64_t summary_count_commands(const struct summary *summary)
{
    uint64_t count = 0;
    for (size_t i = 0; i < json_array_size(summary->records); i++) {
        const json_t *record = json_array_get(summary->records, i);
        const char *type = json_get_string(record, "type");
        const char *message = json_get_string(record, "message");
        count += text_equal(type, "exec");
        count -= count > 0 && text_equal(type, "exec_end") && message &&
                 text_starts_with(message, NEVER_BEGAN);
    }
    return count;
}

enum task_state summary_state(const struct summary *summary)
{
    return state_from_name(json_get_string(summary->fields, "state"));
}

bool summary_entered(const struct summary *summary, enum task_state state)
{
    return summary->states & (1U << state);
}

bool summary_succeeded(const struct summary *summary)
{
    uint64_t status = 0;
    const char *reason = json_get_string(summary->fields, "reason");
    return text_equal(reason, "paused") ||
           (text_equal(reason, "exited") && record_count(summary->fields, "exit_code", &status) &&
            status == 0);
}

bool summary_failed(const struct summary *summary)
{
    return json_get_string(summary->fields, "reason") && !summary_succeeded(summary);
}

bool summary_is_weakened(const struct summary *summary)
{
    const json_t *policy = json_object_get(summary->fields, "policy");
    return json_array_size(json_object_get(policy, "weakened")) > 0;
}

bool summary_is_erased(const struct summary *summary)
{
    return json_object_get(summary->fields, "erased_by") != NULL;
}

bool summary_is_unfinished(const struct summary *summary)
{
    enum task_state state = summary_state(summary);
    return state != STATE_DESTROYED && state != STATE_QUARANTINED;
}

bool summary_was_refused(const struct summary *summary)
{
    return json_array_size(summary->refused) > 0;
}

const json_t *summary_record(const struct summary *summary, enum task_state state)
{
    for (size_t i = 0; i < json_array_size(summary->records); i++)
        if (record_state(json_array_get(summary->records, i)) == state)
            return json_array_get(summary->records, i);
    return NULL;
}

const char *summary_end_message(const struct summary *summary)
{
    for (size_t i = 0; i < json_array_size(summary->records); i++) {
        const json_t *record = json_array_get(summary->records, i);
        if (record_is_transition(record) && json_object_get(record, "reason"))
            return json_get_string(record, "message");
    }
    return NULL;
}

bool summary_command_was_unusable(const struct summary *summary)
{
    return text_equal(json_get_string(summary->fields, "reason"), "failed") &&
           json_is_number(json_object_get(summary->fields, "exit_code"));
}

bool summary_lost_its_supervisor(const struct summary *summary)
{
    const json_t *record = summary_record(summary, STATE_DESTROYING);
    return json_is_true(json_object_get(record, "recovered")) &&
           !json_object_get(record, "usage") &&
           !json_object_get(json_object_get(record, "omitted"), "usage");
}

json_t *summary_parse_record(uint64_t seq, const char *line, size_t length, struct error *err)
{
    AUTO_RECORD_FACTS struct record_facts facts = {0};
    json_t *record = record_read(line, length, &facts, err) < 0 ? NULL : record_parse(line, length);
    if (record)
        return record;
    error_coded(err, ERROR_AUDIT_DAMAGED,
                "record %" PRIu64 " is damaged; run 'sealcell audit verify'", seq);
    return NULL;
}

static void visit_task(const struct summaries *summaries, json_t *records)
{
    AUTO_SUMMARY struct summary summary;
    summary_start(&summary);
    for (size_t i = 0; i < json_array_size(records); i++)
        summary_add(&summary, json_array_get(records, i));
    summaries->visit(summaries->context, &summary);
}

static bool is_routine(const json_t *record)
{
    return text_equal(record_name(record, "type"), "sandbox") &&
           !text_equal(record_name(record, "event"), "quarantined");
}

int summaries_take_line(void *context, uint64_t seq, const char *line, size_t length,
                        struct error *err)
{
    struct summaries *summaries = context;
    AUTO_JSON *record = summary_parse_record(seq, line, length, err);
    if (!record)
        return -1;
    uint64_t claimed = 0;
    if (record_count(record, "seq", &claimed) && claimed >= summaries->next_seq) {
        summaries->absent += claimed - summaries->next_seq;
        summaries->next_seq = claimed + 1;
    }
    if (!record_name(record, "task")) {
        if (!is_routine(record))
            summaries->visit_event(summaries->context, record);
        return 0;
    }
    if (summaries->visit_created && record_state(record) == STATE_CREATED)
        summaries->visit_created(summaries->context, record);
    if (!summaries->open)
        summaries->open = json_object();
    AUTO_BUFFER struct buffer key = {0};
    buffer_printf(&key, "%s%c%s", record_name(record, "tenant"), '\0', record_name(record, "task"));
    if (record_is_transition(record) && !json_object_getn(summaries->open, key.data, key.length))
        json_object_setn_new(summaries->open, key.data, key.length, json_array());
    json_t *records = json_object_getn(summaries->open, key.data, key.length);
    if (records)
        json_array_append(records, record);
    if (record_state(record) == STATE_DESTROYED) {
        visit_task(summaries, records);
        json_object_deln(summaries->open, key.data, key.length);
    }
    return 0;
}

void summaries_finish(struct summaries *summaries)
{
    json_t *open = summaries->open;
    for (void *at = json_object_iter(open); at; at = json_object_iter_next(open, at))
        visit_task(summaries, json_object_iter_value(at));
}

void summaries_free(struct summaries *summaries)
{
    json_decref(summaries->open);
    summaries->open = NULL;
}
