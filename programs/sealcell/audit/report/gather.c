/* Counting a report's tasks, and choosing those that it shows in full. */
#include <string.h>

#include "audit/format/timestamp.h"
#include "base/text.h"
#include "programs/sealcell/audit/report/report.h"
#include "programs/sealcell/audit/timeline/events.h"
#include "programs/sealcell/audit/timeline/timeline.h"
#include "programs/sealcell/cli/output.h"

static bool is_quarantined(const struct summary *summary)
{
    return summary_state(summary) == STATE_QUARANTINED;
}

static bool had_cleanup_failure(const struct summary *summary)
{
    return summary_entered(summary, STATE_CLEANUP_FAILED) && !is_quarantined(summary);
}

static bool has_crashed(const struct summary *summary)
{
    return summary_entered(summary, STATE_CRASHED) || summary_lost_its_supervisor(summary);
}

static bool failed_in_setup(const struct summary *summary)
{
    return summary_entered(summary, STATE_FAILED) && !summary_command_was_unusable(summary);
}

static bool has_partial_traffic(const struct summary *summary)
{
    return summary->traffic_is_partial;
}

static bool was_stopped(const struct summary *summary)
{
    static const char *const rules[] = {"wall_time", "cpu_time", "memory", "output", "syscall"};
    const json_t *limits = json_object_get(summary_record(summary, STATE_CREATED), "limits");
    /* Without a limit, it was the host that ran out. */
    if (text_equal(json_get_string(summary->fields, "reason"), "memory") && limits &&
        !json_is_number(json_object_get(limits, "memory_bytes")))
        return false;
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (text_equal(json_get_string(summary->fields, "reason"), rules[i]))
            return true;
    return false;
}

const struct exception_kind exception_kinds[] = {
    {"Quarantined", "Cleanup could not be proved, so something may remain.", is_quarantined},
    {"Cleanup failed", "At least one attempt at cleanup failed.", had_cleanup_failure},
    {"Unfinished", "The log ends before they were destroyed.", summary_is_unfinished},
    {"Weakened", "The policy let a rule go unenforced.", summary_is_weakened},
    {"Crashed", "The sandbox or its supervisor died.", has_crashed},
    {"Setup failed", "sealcell could not set the task up.", failed_in_setup},
    {"Refused destinations", "The proxy refused something that they tried.", summary_was_refused},
    {"Traffic not fully recorded", "They may have reached more than is listed.",
     has_partial_traffic},
    {"Stopped by the policy", "They met a limit or a forbidden system call.", was_stopped},
};

static enum exception gravest_exception(const struct summary *summary)
{
    enum exception kind = 0;
    while (kind < EXCEPTION_COUNT && !exception_kinds[kind].holds(summary))
        kind++;
    return kind;
}

enum tone report_tone(const struct summary *summary)
{
    if (gravest_exception(summary) != EXCEPTION_COUNT)
        return TONE_EXCEPTION;
    return summary_succeeded(summary) ? TONE_OK : TONE_FAILED;
}

static const char *detail_of(struct arena *arena, enum exception kind,
                             const struct summary *summary)
{
    const json_t *policy = json_object_get(summary->fields, "policy");
    if (kind == EXCEPTION_WEAKENED)
        return timeline_join(arena, json_object_get(policy, "weakened"), "rule", ", ");
    if (kind == EXCEPTION_REFUSED)
        return timeline_join(arena, summary->refused, "name", ", ");
    if (kind == EXCEPTION_SETUP_FAILED && summary_end_message(summary))
        return summary_end_message(summary);
    if (kind == EXCEPTION_STOPPED || kind == EXCEPTION_CRASHED)
        return timeline_outcome(arena, summary);
    return arena_printf(arena, "last state: %s", cli_field(summary->fields, "state"));
}

static void name_node(const struct report *report, json_t *fields)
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

static void keep_newest(json_t *list, json_t *item, size_t max)
{
    size_t place = 0;
    while (place < json_array_size(list) && compare_times(item, json_array_get(list, place)) < 0)
        place++;
    json_array_insert_new(list, place, item);
    json_array_remove(list, max);
}

static void note_exception(struct report *report, enum exception kind,
                           const struct summary *summary)
{
    AUTO_ARENA struct arena arena = {0};
    json_t **named = &report->exception_tasks[kind];
    if (report->exception_counts[kind]++ == 0)
        *named = json_array();
    json_t *task = json_pack(
        "{s:o, s:O, s:O?, s:o}", "task", json_message(timeline_task_name(&arena, summary)), "first",
        json_object_get(summary->fields, "first"), "time", json_object_get(summary->fields, "time"),
        "detail", json_message(detail_of(&arena, kind, summary)));
    name_node(report, task);
    keep_newest(*named, task, MAX_NAMED_TASKS);
}

static bool comes_before(const struct summary *left, const struct summary *right)
{
    enum exception ours = gravest_exception(left), theirs = gravest_exception(right);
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
    name_node(report, summary->fields);
    report->matched++;
    report->destroyed += summary_state(summary) == STATE_DESTROYED;
    report->tones[report_tone(summary)]++;
    for (enum exception kind = 0; kind < EXCEPTION_COUNT; kind++)
        if (exception_kinds[kind].holds(summary))
            note_exception(report, kind, summary);
    if (timestamp_parse(cli_field(summary->fields, "time"), false, &started) && started >= 0)
        chart_add(&report->chart, started / MICROSECONDS_A_SECOND, report_tone(summary));
    keep_task(report, summary);
}

void report_add_event(void *context, json_t *record)
{
    struct report *report = context;
    AUTO_ARENA struct arena arena = {0};
    const char *type = cli_field(record, "type");
    if (!filter_admits_event(&report->filter, record))
        return;
    if (report->event_count++ == 0)
        report->events = json_object();
    if (!json_object_get(report->events, type))
        json_object_set_new(report->events, type, json_array());
    json_t *event = json_pack("{s:s, s:O, s:s*, s:o}", "time", cli_field(record, "time"), "seq",
                              json_object_get(record, "seq"), "tenant", filter_event_tenant(record),
                              "text", json_message(event_describe(&arena, record)));
    name_node(report, event);
    keep_newest(json_object_get(report->events, type), event, MAX_EVENTS_OF_A_TYPE);
}

void report_free(struct report *report)
{
    LIST_EACH (task, report->tasks)
        summary_free(task);
    for (size_t i = 0; i < EXCEPTION_COUNT; i++)
        json_decref(report->exception_tasks[i]);
    json_decref(report->events);
    json_decref(report->snapshots);
}
