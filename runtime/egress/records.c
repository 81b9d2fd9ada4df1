#include "runtime/egress/records.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "audit/format/record.h"
#include "audit/query/summary.h"
#include "base/fs/fd.h"
#include "base/text.h"
#include "runtime/egress/leases.h"

enum {
    BYTES_PER_RECORD = 128 * 1024,
    MAX_NOTED_FAILURES = 3
};

/* What a stretch of the file says. The objects keep the latest value of each key. */
struct stretch {
    json_t *decisions, *requests, *replies, *refreshes, *totals;
    bool is_damaged, has_more;
};

#define AUTO_STRETCH __attribute__((cleanup(stretch_free)))
static void stretch_free(struct stretch *stretch)
{
    json_decref(stretch->decisions);
    json_decref(stretch->requests);
    json_decref(stretch->replies);
    json_decref(stretch->refreshes);
    json_decref(stretch->totals);
}

static void add_request_line(struct stretch *stretch, json_t *line, bool is_reply)
{
    char number[sizeof "-9223372036854775808"];
    snprintf(number, sizeof number, "%" PRId64, json_get_integer(line, "number"));
    json_t *request = json_object_get(stretch->requests, number);
    if (request)
        json_object_update(request, line);
    else
        json_object_set(is_reply ? stretch->replies : stretch->requests, number, line);
}

static void add_line(struct stretch *stretch, json_t *line, bool keeps_requests)
{
    if (json_object_get(line, "allowed")) {
        AUTO_BUFFER struct buffer key = {0};
        json_object_set(stretch->decisions, summary_decision_key(line, &key), line);
        return;
    }
    AUTO_JSON *kept = json_incref(json_object_get(line, "kind"));
    const char *kind = json_string_value(kept);
    json_object_del(line, "kind");
    if (text_equal(kind, "totals"))
        json_object_update(stretch->totals, line);
    else if (text_equal(kind, "refresh"))
        json_array_append(stretch->refreshes, line);
    else if (!text_equal(kind, "request") && !text_equal(kind, "reply"))
        stretch->is_damaged = true;
    else if (keeps_requests)
        add_request_line(stretch, line, text_equal(kind, "reply"));
}

/* Reads whole lines from `*offset` on: enough for one record, or all but those of requests. */
static struct stretch read_stretch(const struct journal *journal, off_t *offset, bool is_for_record)
{
    struct stretch stretch = {json_object(), json_object(), json_object(), json_array(),
                              json_object()};
    AUTO_FD int fd = leases_open_evidence_to_read(journal);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    if (!file) {
        stretch.is_damaged = true;
        return stretch;
    }
    fd_take(&fd);
    AUTO_FREE char *text = NULL;
    size_t room = 0;
    off_t end = *offset + BYTES_PER_RECORD;
    stretch.is_damaged = fseeko(file, *offset, SEEK_SET) < 0;
    for (ssize_t length; !stretch.has_more && (length = getline(&text, &room, file)) > 0 &&
                         text[length - 1] == '\n';) {
        AUTO_JSON *line = json_loadb(text, (size_t)length, 0, NULL);
        add_line(&stretch, line, is_for_record);
        *offset += length;
        stretch.has_more = is_for_record && *offset >= end;
    }
    stretch.is_damaged |= ferror(file) != 0;
    fclose(file);
    return stretch;
}

static json_t *values_of(json_t *object)
{
    json_t *values = json_array();
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        json_array_append(values, json_object_iter_value(at));
    return values;
}

/* Takes the reference to `list`. */
static void set_unless_empty(json_t *object, const char *key, json_t *list)
{
    if (json_array_size(list) > 0)
        json_object_set(object, key, list);
    json_decref(list);
}

static void add_decisions(json_t *fields, const struct stretch *stretch)
{
    json_t *lists[] = {json_array(), json_array()};
    const char *key;
    json_t *decision;
    json_object_foreach (stretch->decisions, key, decision)
        json_array_append(lists[json_is_true(json_object_get(decision, "allowed"))], decision);
    set_unless_empty(fields, "denials", lists[false]);
    set_unless_empty(fields, "network", lists[true]);
}

static bool note_stretch(struct journal *journal, off_t *offset, bool is_running)
{
    AUTO_STRETCH struct stretch stretch = read_stretch(journal, offset, true);
    AUTO_JSON *fields = json_object();
    set_unless_empty(fields, "requests", values_of(stretch.requests));
    set_unless_empty(fields, "replies", values_of(stretch.replies));
    set_unless_empty(fields, "refreshes", json_incref(stretch.refreshes));
    if (is_running) {
        add_decisions(fields, &stretch);
        json_object_update(fields, stretch.totals);
    }
    if (json_object_size(fields) > 0)
        json_object_set_new(journal_note(journal, EGRESS_RECORD, json_incref(fields)),
                            "evidence_bytes", json_integer(*offset));
    return stretch.has_more;
}

bool egress_records_note_next(struct journal *journal, off_t *offset)
{
    return note_stretch(journal, offset, true);
}

void egress_records_note_rest(struct journal *journal, off_t *offset)
{
    for (bool has_more = leases_have_proxy(journal); has_more;)
        has_more = note_stretch(journal, offset, false);
}

/* They go before a `destroying` that the supervisor had saved, where its own would have been. */
void egress_records_recover(struct journal *journal, const json_t *logged)
{
    off_t offset = 0;
    size_t index;
    json_t *record;
    json_array_foreach (logged, index, record) {
        if (record_state(record) == STATE_DESTROYING)
            return;
        if (text_equal(json_get_string(record, "type"), EGRESS_RECORD))
            offset = json_get_integer(record, "evidence_bytes");
    }
    size_t saved_count = json_array_size(journal->pending), place = 0;
    while (place < saved_count &&
           record_state(json_array_get(journal->pending, place)) != STATE_DESTROYING)
        place++;
    const json_t *next = json_array_get(journal->pending, place);
    egress_records_note_rest(journal, &offset);
    for (index = saved_count; index < json_array_size(journal->pending); index++) {
        record = json_array_get(journal->pending, index);
        json_object_set_new(record, "recovered", json_true());
        if (!next)
            continue;
        json_object_set(record, "time", json_object_get(next, "time"));
        json_array_insert(journal->pending, place++, record);
        json_array_remove(journal->pending, index + 1);
    }
}

/* The latest for each credential. */
static json_t *list_refresh_failures(const struct stretch *stretch)
{
    AUTO_JSON *latest = json_object();
    size_t index;
    json_t *refresh;
    json_array_foreach (stretch->refreshes, index, refresh)
        if (json_object_get(refresh, "error"))
            json_object_set(latest, json_get_string(refresh, "credential"), refresh);
    return values_of(latest);
}

json_t *egress_records_totals(const struct journal *journal, bool is_partial)
{
    json_t *totals = json_pack("{s:[], s:[], s:b}", "network", "denials", "outside_content", false);
    if (!leases_have_proxy(journal))
        return totals;
    AUTO_STRETCH struct stretch whole = read_stretch(journal, &(off_t){0}, false);
    /* If the evidence is lost, content may have come in, and the record must not say otherwise. */
    bool is_lost = is_partial || whole.is_damaged, received = is_lost;
    const char *key;
    json_t *value;
    json_object_foreach (whole.decisions, key, value)
        received |= json_get_integer(value, "bytes_received") > 0;
    json_object_set_new(totals, "outside_content", json_boolean(received));
    if (is_lost)
        json_object_set_new(totals, "evidence_lost", json_true());
    add_decisions(totals, &whole);
    json_object_foreach (whole.totals, key, value)
        if (json_integer_value(value) > 0)
            json_object_set(totals, key, value);
    set_unless_empty(totals, "refresh_failures", list_refresh_failures(&whole));
    return totals;
}

string_list egress_records_notes(struct arena *arena, const json_t *totals, bool task_failed)
{
    string_list notes = {0};
    size_t index;
    const json_t *entry;
    json_array_foreach (json_object_get(totals, "network"), index, entry) {
        const char *cause = json_get_string(json_object_get(entry, "failure"), "message");
        if (task_failed && cause && notes.count < MAX_NOTED_FAILURES)
            LIST_PUSH(arena, notes,
                      arena_printf(arena, "a connection to %s failed: %s",
                                   json_get_string(entry, "name"), cause));
    }
    json_array_foreach (json_object_get(totals, "refresh_failures"), index, entry)
        LIST_PUSH(arena, notes,
                  arena_printf(arena, "a refresh of credential %s failed: %s",
                               json_get_string(entry, "credential"),
                               json_get_string(entry, "error")));
    return notes;
}
