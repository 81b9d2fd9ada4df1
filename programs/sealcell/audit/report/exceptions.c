/* The report's exceptions, grouped by tenant and cause, and within a group by command. */
#include <string.h>

#include "audit/format/record.h"
#include "base/text.h"
#include "programs/sealcell/audit/report/html.h"
#include "programs/sealcell/audit/report/report.h"
#include "programs/sealcell/audit/timeline/timeline.h"
#include "programs/sealcell/cli/output.h"

enum {
    MAX_SHOWN_GROUPS = 20,
    MAX_SHOWN_COMMANDS = 3,
    MAX_NAMED_TASKS = 2,
    MAX_NAMED_CAUSES = 3,
    MAX_TEXT_BYTES = 200
};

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

static bool ends_by_policy(const struct summary *summary, const json_t *ending)
{
    static const char *const rules[] = {"wall_time", "cpu_time", "memory",
                                        "output",    "disk",     "syscall"};
    const char *reason = json_get_string(ending, "reason");
    const json_t *limits = json_object_get(summary_record(summary, STATE_CREATED), "limits");
    /* Without a limit, it was the host that ran out. */
    if (text_equal(reason, "memory") && limits &&
        !json_is_number(json_object_get(limits, "memory_bytes")))
        return false;
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (text_equal(reason, rules[i]))
            return true;
    return false;
}

/* The end of the first command in a cell that was stopped, or NULL. */
static const json_t *stopped_command(const struct summary *summary)
{
    for (size_t i = 0; i < json_array_size(summary->records); i++) {
        const json_t *record = json_array_get(summary->records, i);
        if (text_equal(json_get_string(record, "type"), "exec_end") &&
            ends_by_policy(summary, record))
            return record;
    }
    return NULL;
}

static bool was_stopped(const struct summary *summary)
{
    return ends_by_policy(summary, summary->fields) || stopped_command(summary);
}

static const struct {
    const char *title, *meaning;
    bool (*holds)(const struct summary *summary);
} exception_kinds[EXCEPTION_COUNT] = {
    {"Quarantined", "Cleanup could not be proved, so something may remain.", is_quarantined},
    {"Cleanup failed", "At least one attempt at cleanup failed.", had_cleanup_failure},
    {"Unfinished", "The log ends before they were destroyed.", summary_is_unfinished},
    {"Weakened", "The policy let a rule go unenforced.", summary_is_weakened},
    {"Crashed", "The sandbox or its supervisor died.", has_crashed},
    {"Setup failed", "sealcell could not set the task up.", failed_in_setup},
    {"Refused destinations", "The proxy refused something that they tried.", summary_was_refused},
    {"Traffic not fully recorded", "They may have reached more than is listed.",
     has_partial_traffic},
    {"Stopped by the policy",
     "They, or a command in their cell, met a limit or a forbidden system call.", was_stopped},
};

enum exception exceptions_gravest(const struct summary *summary)
{
    enum exception kind = 0;
    while (kind < EXCEPTION_COUNT && !exception_kinds[kind].holds(summary))
        kind++;
    return kind;
}

static const char *refused_names(struct arena *arena, const struct summary *summary)
{
    AUTO_BUFFER struct buffer text = {0};
    size_t count = json_array_size(summary->refused);
    for (size_t i = 0; i < count && i < MAX_NAMED_CAUSES; i++)
        buffer_printf(&text, "%s%s", i > 0 ? ", " : "",
                      cli_field(json_array_get(summary->refused, i), "name"));
    if (count > MAX_NAMED_CAUSES)
        buffer_puts(&text, " and more");
    return arena_strdup(arena, buffer_text(&text));
}

static const char *cause_of(struct arena *arena, enum exception kind, const struct summary *summary)
{
    const json_t *policy = json_object_get(summary->fields, "policy");
    const char *why_quarantined =
        json_get_string(summary_record(summary, STATE_QUARANTINED), "message");
    if (kind == EXCEPTION_QUARANTINED && why_quarantined)
        return why_quarantined;
    if (kind == EXCEPTION_WEAKENED)
        return timeline_join(arena, json_object_get(policy, "weakened"), "rule", ", ");
    if (kind == EXCEPTION_REFUSED)
        return refused_names(arena, summary);
    if (kind == EXCEPTION_SETUP_FAILED && summary_end_message(summary))
        return summary_end_message(summary);
    if (kind == EXCEPTION_STOPPED && stopped_command(summary))
        return timeline_ending(arena, stopped_command(summary));
    if (kind == EXCEPTION_STOPPED || kind == EXCEPTION_CRASHED)
        return timeline_outcome(arena, summary);
    return arena_printf(arena, "last state: %s", cli_field(summary->fields, "state"));
}

/* For a cell: the command that was stopped, or else its first few, since any may be the cause. */
static const char *command_of(struct arena *arena, enum exception kind,
                              const struct summary *summary)
{
    const json_t *stopped = kind == EXCEPTION_STOPPED ? stopped_command(summary) : NULL;
    AUTO_BUFFER struct buffer text = {0};
    const char *separator = " ";
    buffer_puts(&text, timeline_command(arena, summary));
    for (size_t i = 0; i < json_array_size(summary->records); i++) {
        const json_t *record = json_array_get(summary->records, i);
        if (!text_equal(json_get_string(record, "type"), "exec"))
            continue;
        if (stopped && json_get_integer(record, "exec") == json_get_integer(stopped, "exec"))
            return arena_printf(arena, "(in a cell) %s", timeline_own_command(arena, record));
        if (text.length <= MAX_TEXT_BYTES && !record_was_erased(record))
            buffer_printf(&text, "%s%s", separator, timeline_own_command(arena, record));
        separator = "; ";
    }
    return arena_strdup(arena, buffer_text(&text));
}

/* A command's row has its group's place as its `detail`. */
static void note_exception(struct report *report, enum exception kind,
                           const struct summary *summary)
{
    AUTO_ARENA struct arena arena = {0};
    const char *time = cli_field(summary->fields, "time");
    struct tally_row *group =
        tally_row(&report->exception_groups[kind],
                  timeline_shorten(&arena, cause_of(&arena, kind, summary), MAX_TEXT_BYTES),
                  cli_field(summary->fields, "tenant"));
    if (!group)
        return;
    tally_count_task(group, report->matched, time);
    struct tally_row *command =
        tally_row(&report->exception_commands[kind],
                  timeline_shorten(&arena, command_of(&arena, kind, summary), MAX_TEXT_BYTES),
                  arena_printf(&arena, "%zu", group->place));
    if (!command)
        return;
    tally_count_task(command, report->matched, time);
    json_t *task = json_pack("{s:s, s:O, s:s}", "task", cli_field(summary->fields, "task"), "first",
                             json_object_get(summary->fields, "first"), "time", time);
    report_name_node(report, task);
    command->examples = command->examples ? command->examples : json_array();
    report_keep_newest(command->examples, task, MAX_NAMED_TASKS);
}

void exceptions_add_task(struct report *report, const struct summary *task)
{
    for (enum exception kind = 0; kind < EXCEPTION_COUNT; kind++) {
        if (!exception_kinds[kind].holds(task))
            continue;
        report->exception_counts[kind]++;
        note_exception(report, kind, task);
    }
}

void exceptions_sort(struct report *report)
{
    for (size_t kind = 0; kind < EXCEPTION_COUNT; kind++) {
        tally_sort(&report->exception_groups[kind], 0);
        tally_sort(&report->exception_commands[kind], 0);
    }
}

static bool is_shown(const struct report *report, const json_t *named)
{
    LIST_EACH (task, report->tasks)
        if (json_equal(json_object_get(task->fields, "first"), json_object_get(named, "first")) &&
            json_get_integer(task->fields, "node_place") == json_get_integer(named, "node_place"))
            return true;
    return false;
}

static void append_command(const struct report *report, const struct tally_row *command,
                           struct buffer *page)
{
    size_t named = json_array_size(command->examples);
    HTML(page, "<li><span class=\"count\">$</span><code>$</code><div class=\"ids\">",
         report_number(report, command->counts[0]), command->name);
    for (size_t i = 0; i < named; i++) {
        const json_t *task = json_array_get(command->examples, i);
        buffer_puts(page, i > 0 ? ", " : "");
        if (is_shown(report, task))
            HTML(page, "<a href=\"#r$\"><bdi>$</bdi></a>", report_anchor(report, task),
                 cli_field(task, "task"));
        else
            HTML(page, "<bdi>$</bdi>", cli_field(task, "task"));
        report_append_node(task, page);
    }
    buffer_puts(page, command->counts[0] > named ? " and earlier</div></li>\n" : "</div></li>\n");
}

static void append_group(const struct report *report, enum exception kind,
                         const struct tally_row *group, struct buffer *page)
{
    const char *place = arena_printf(report->arena, "%zu", group->place);
    uint64_t left = group->counts[0];
    size_t shown = 0;
    HTML(page,
         "<div class=\"group\"><h4><bdi>$</bdi> <small>$ of <bdi>$</bdi>, $</small></h4><ul>\n",
         group->name, report_counted(report, left, "task"), group->detail,
         tally_dates(report->arena, group));
    LIST_EACH (command, report->exception_commands[kind].rows) {
        if (!text_equal((*command)->detail, place) || shown++ >= MAX_SHOWN_COMMANDS)
            continue;
        append_command(report, *command, page);
        left -= (*command)->counts[0];
    }
    if (left > 0)
        HTML(page,
             "<li><span class=\"count\">$</span><p class=\"dim\">with other commands</p></li>",
             report_number(report, left));
    buffer_puts(page, "</ul></div>\n");
}

static void append_kind(const struct report *report, enum exception kind, struct buffer *page)
{
    const struct tally *groups = &report->exception_groups[kind];
    uint64_t left = report->exception_counts[kind];
    HTML(page, "<div class=\"exception\"><h3>$: $ <small>$</small></h3>\n",
         exception_kinds[kind].title, report_number(report, left), exception_kinds[kind].meaning);
    for (size_t i = 0; i < groups->rows.count && i < MAX_SHOWN_GROUPS; i++) {
        append_group(report, kind, groups->rows.items[i], page);
        left -= groups->rows.items[i]->counts[0];
    }
    if (left > 0)
        HTML(page, "<p>And $ with other causes or tenants.</p>",
             report_counted(report, left, "task"));
    buffer_puts(page, "</div>\n");
}

void exceptions_append(const struct report *report, struct buffer *page)
{
    if (report->tones[TONE_EXCEPTION] == 0)
        buffer_puts(page, "<p>None among these tasks.</p>\n");
    for (enum exception kind = 0; kind < EXCEPTION_COUNT; kind++)
        if (report->exception_counts[kind] > 0)
            append_kind(report, kind, page);
}
