/* Counting a report's tasks, and choosing those that it shows in full. */
#include <string.h>

#include "audit/format/erasure.h"
#include "audit/format/timestamp.h"
#include "base/text.h"
#include "programs/sealcell/audit/report/report.h"
#include "programs/sealcell/audit/timeline/events.h"
#include "programs/sealcell/cli/output.h"

enum tone report_tone(const struct summary *summary)
{
    if (exceptions_gravest(summary) != EXCEPTION_COUNT)
        return TONE_EXCEPTION;
    return summary_succeeded(summary) ? TONE_OK : TONE_FAILED;
}

void report_name_node(const struct report *report, json_t *fields)
{
    if (!report->fleet)
        return;
    json_object_set_new(fields, "node", json_message(report->node->name));
    json_object_set_new(fields, "node_place",
                        json_integer(report->node - report->fleet->nodes.items));
}

/* Only their clocks order the tasks of different nodes. */
static int compare_times(const json_t *left, const json_t *right)
{
    return json_object_get(left, "node") ? strcmp(cli_field(left, "time"), cli_field(right, "time"))
                                         : 0;
}

void report_keep_newest(json_t *list, json_t *item, size_t max)
{
    size_t place = 0;
    while (place < json_array_size(list) && compare_times(item, json_array_get(list, place)) < 0)
        place++;
    json_array_insert_new(list, place, item);
    json_array_remove(list, max);
}

static bool comes_before(const struct summary *left, const struct summary *right)
{
    enum exception ours = exceptions_gravest(left), theirs = exceptions_gravest(right);
    if (ours != theirs)
        return ours < theirs;
    int by_time = compare_times(left->fields, right->fields);
    if (by_time != 0)
        return by_time > 0;
    return json_get_integer(left->fields, "first") > json_get_integer(right->fields, "first");
}

static void keep_task(struct report *report, const struct summary *summary)
{
    size_t place = 0;
    for (size_t end = report->tasks.count; place < end;) {
        size_t middle = (place + end) / 2;
        if (comes_before(summary, &report->tasks.items[middle]))
            end = middle;
        else
            place = middle + 1;
    }
    if (place >= report->max_tasks)
        return;
    if (report->tasks.count == report->max_tasks)
        summary_free(&report->tasks.items[report->tasks.count - 1]);
    else
        LIST_PUSH(report->arena, report->tasks, {0});
    struct summary *at = report->tasks.items + place;
    memmove(at + 1, at, (report->tasks.count - 1 - place) * sizeof *at);
    *at = summary_share(summary);
}

void report_add_task(void *context, const struct summary *summary)
{
    struct report *report = context;
    enum filter_answer answer = filter_judge(&report->filter, summary);
    int64_t started = 0;
    report->answers[answer]++;
    if (answer != FILTER_YES)
        return;
    report_name_node(report, summary->fields);
    report->matched++;
    report->destroyed += summary_state(summary) == STATE_DESTROYED;
    report->erased += summary_is_erased(summary);
    enum tone tone = report_tone(summary);
    report->tones[tone]++;
    overview_add_task(report, summary, tone);
    policies_add_task(report, summary);
    exceptions_add_task(report, summary);
    if (timestamp_parse(cli_field(summary->fields, "time"), false, &started) && started >= 0)
        chart_add(&report->chart, started / MICROSECONDS_A_SECOND, tone);
    keep_task(report, summary);
}

void report_add_event(void *context, json_t *record)
{
    struct report *report = context;
    AUTO_ARENA struct arena arena = {0};
    const char *type = cli_field(record, "type");
    if (!filter_admits_event(&report->filter, record))
        return;
    json_t *event = json_pack("{s:s, s:O, s:s*, s:o}", "time", cli_field(record, "time"), "seq",
                              json_object_get(record, "seq"), "tenant", filter_event_tenant(record),
                              "text", json_message(event_describe(&arena, record)));
    report_name_node(report, event);
    if (text_equal(type, ERASURE_TYPE)) {
        if (report->erasure_count++ == 0)
            report->erasures = json_array();
        report_keep_newest(report->erasures, event, MAX_LISTED_ERASURES);
        return;
    }
    if (report->event_count++ == 0)
        report->events = json_object();
    if (!json_object_get(report->events, type))
        json_object_set_new(report->events, type, json_array());
    report_keep_newest(json_object_get(report->events, type), event, MAX_EVENTS_OF_A_TYPE);
}

void report_finish(struct report *report)
{
    overview_sort(report);
    exceptions_sort(report);
    policies_choose(report);
}

void report_free(struct report *report)
{
    LIST_EACH (task, report->tasks)
        summary_free(task);
    for (size_t i = 0; i < EXCEPTION_COUNT; i++) {
        tally_free(&report->exception_groups[i]);
        tally_free(&report->exception_commands[i]);
    }
    for (size_t i = 0; i < SUMMARY_TABLE_COUNT; i++)
        tally_free(&report->summaries[i]);
    tally_free(&report->policy_series);
    tally_free(&report->policy_changes);
    json_decref(report->erasures);
    json_decref(report->events);
    json_decref(report->snapshots);
}
