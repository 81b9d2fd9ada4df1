/* The report as HTML. */
#include <string.h>

#include "base/digest.h"
#include "base/text.h"
#include "programs/sealcell/audit/query.h"
#include "programs/sealcell/audit/report/html.h"
#include "programs/sealcell/audit/report/report.h"
#include "programs/sealcell/audit/timeline/timeline.h"
#include "programs/sealcell/cli/output.h"

enum {
    MAX_SHOWN_REQUESTS = 200, /* of one task, and the rest of the record that reaches this */
    MAX_FACTS = 1000,
    INDEX_COMMAND_BYTES = 60
};

static void append_facts(struct buffer *page, fact_list facts)
{
    buffer_puts(page, "<dl>");
    for (size_t i = 0; i < facts.count && i < MAX_FACTS; i++)
        HTML(page, FACT, facts.items[i].label, facts.items[i].text);
    buffer_puts(page, "</dl>");
    if (facts.count > MAX_FACTS)
        buffer_printf(page, "<p class=\"warning\">%zu more lines are left out.</p>",
                      facts.count - MAX_FACTS);
}

static void append_head(struct buffer *page, bool is_sound)
{
    struct digest digest;
    unsigned char hash[SHA256_DIGEST_SIZE];
    digest_begin(&digest);
    digest_add(&digest, report_style, strlen(report_style));
    digest_end_raw(&digest, hash);
    AUTO_JSON *encoded = json_base64(hash, sizeof hash);
    HTML(page,
         "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
         "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
         "style-src 'sha256-$'; base-uri 'none'; form-action 'none'\">\n"
         "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
         "<title>$: sealcell audit report</title>\n",
         json_string_value(encoded), is_sound ? "Verified" : "NOT VERIFIED");
    buffer_printf(page, "<style>%s</style></head>\n<body><h1>sealcell audit report</h1>\n",
                  report_style);
}

static void append_totals(const struct report *report, struct buffer *page)
{
    HTML(page,
         "<div class=\"totals\"><p><b>$</b> $task$</p><p><b>$</b> proved destroyed</p>"
         "<p><b>$</b> not proved destroyed</p><p><b>$</b> with exceptions</p></div>\n",
         report_number(report, report->matched), report->filter.terms.count ? "matching " : "",
         report->matched == 1 ? "" : "s", report_number(report, report->destroyed),
         report_number(report, report->matched - report->destroyed),
         report_number(report, report->tones[TONE_EXCEPTION]));
    if (report->filter.terms.count == 0)
        return;
    uint64_t tasks = report->fleet ? report->fleet->totals.tasks : report->verdict->tasks;
    HTML(page, "<p id=\"filters\" class=\"warning\">This page covers $ of $, chosen by",
         report_number(report, report->matched), report_counted(report, tasks, "task"));
    LIST_EACH (term, report->filter.terms)
        HTML(page, " <code>--$ $</code>", filter_kind_name(term->kind), term->text);
    buffer_puts(page, ".</p>\n");
    string_list notes = audit_unsure_notes(report->arena, report->answers);
    LIST_EACH (note, notes)
        HTML(page, "<p class=\"warning\">$.</p>\n", *note);
}

static void append_event_table(const struct report *report, const json_t *events,
                               struct buffer *page)
{
    buffer_puts(page, "<table class=\"events\"><tbody>\n");
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        const char *time = cli_field(event, "time");
        HTML(page, "<tr><td>$</td><td>", report_time(report, time));
        if (json_object_get(event, "tenant"))
            HTML(page, "<b><bdi>$</bdi>:</b> ", cli_field(event, "tenant"));
        HTML(page, "<bdi>$</bdi> <span class=\"dim\">(record $)</span>", cli_field(event, "text"),
             report_number(report, (uint64_t)json_get_integer(event, "seq")));
        report_append_node(event, page);
        buffer_puts(page, "</td></tr>\n");
    }
    buffer_puts(page, "</tbody></table>\n");
}

static void append_erasures(const struct report *report, struct buffer *page)
{
    HTML(page,
         "<p>Showing $ of $, the newest first. Each removed a task's commands, labels, paths and "
         "URLs, and left its states, policy and outcome.</p>\n",
         report_number(report, json_array_size(report->erasures)),
         report_counted(report, report->erasure_count, "erasure"));
    append_event_table(report, report->erasures, page);
}

static void append_events(const struct report *report, struct buffer *page)
{
    const char *type = NULL;
    const json_t *events = NULL;
    size_t shown = 0;
    json_object_foreach (report->events, type, events)
        shown += json_array_size(events);
    HTML(page,
         "<p>Showing $ of $ outside any task: the newest "
         "of each type (at most $).</p>\n",
         report_number(report, shown), report_counted(report, report->event_count, "event"),
         report_number(report, MAX_EVENTS_OF_A_TYPE));
    json_object_foreach (report->events, type, events) {
        HTML(page, "<h3>$</h3>", type);
        append_event_table(report, events, page);
    }
}

static void append_chart(const struct report *report, struct buffer *page)
{
    buffer_puts(page, "<figure>\n");
    chart_append_svg(&report->chart, page);
    HTML(page,
         "<figcaption class=\"legend\"><span><i class=\"tone0\"></i>$ exited 0 or were "
         "closed</span> "
         "<span><i class=\"tone1\"></i>$ ended otherwise</span> "
         "<span><i class=\"tone2\"></i>$ with exceptions</span> "
         "<span class=\"dim\">Times are in UTC.</span></figcaption></figure>\n",
         report_number(report, report->tones[TONE_OK]),
         report_number(report, report->tones[TONE_FAILED]),
         report_number(report, report->tones[TONE_EXCEPTION]));
}

static void append_index(const struct report *report, struct buffer *page)
{
    buffer_puts(page, "<table><thead><tr><th>Task</th><th class=\"wide\">Started</th>"
                      "<th class=\"wide\">Policy</th><th class=\"wide\">Command</th>"
                      "<th>Outcome</th><th>State</th></tr></thead><tbody>\n");
    LIST_EACH (task, report->tasks) {
        const json_t *fields = task->fields;
        const char *time = cli_field(fields, "time");
        HTML(page, "<tr><td><i class=\"tone$\"></i><a href=\"#r$\">$</a>",
             report_number(report, report_tone(task)), report_anchor(report, fields),
             timeline_task_name(report->arena, task));
        report_append_node(fields, page);
        HTML(page,
             "</td><td class=\"wide\">$</td>"
             "<td class=\"wide\">$</td><td class=\"wide "
             "command\"><code>$</code></td><td>$</td><td>$</td></tr>\n",
             report_time(report, time), cli_field(json_object_get(fields, "policy"), "name"),
             timeline_shorten(report->arena, timeline_command(report->arena, task),
                              INDEX_COMMAND_BYTES),
             timeline_outcome(report->arena, task), cli_field(fields, "state"));
    }
    buffer_puts(page, "</tbody></table>\n");
}

static void append_task(const struct report *report, const struct summary *task,
                        struct buffer *page)
{
    AUTO_ARENA struct arena arena = {0};
    HTML(page, "<article id=\"r$\" class=\"task\"><header><h3><i class=\"tone$\"></i>$",
         report_anchor(report, task->fields), report_number(report, report_tone(task)),
         timeline_task_name(&arena, task));
    report_append_node(task->fields, page);
    buffer_puts(page, "</h3>\n");
    append_facts(page, timeline_answers(&arena, task));
    buffer_puts(page, "</header><ol class=\"records\">\n");
    size_t requests = 0, left_out = 0;
    for (size_t i = 0; i < json_array_size(task->records); i++) {
        json_t *record = json_array_get(task->records, i);
        if (requests >= MAX_SHOWN_REQUESTS &&
            text_equal(json_get_string(record, "type"), "egress")) {
            left_out++;
            continue;
        }
        requests += json_array_size(json_object_get(record, "requests"));
        HTML(page, "<li><h4>$ <small>$, record $</small></h4>\n", timeline_heading(record),
             cli_field(record, "time"),
             report_number(report, (uint64_t)json_get_integer(record, "seq")));
        append_facts(page, timeline_record(&arena, record));
        buffer_puts(page, "</li>\n");
    }
    if (left_out > 0)
        HTML(page, "<li>$ left out; <code>sealcell audit show</code> has every request.</li>\n",
             report_counted(report, left_out, "later egress record"));
    buffer_puts(page, "</ol></article>\n");
}

static void append_tasks(const struct report *report, struct buffer *page)
{
    HTML(page,
         "<p>Showing $ of $ in full (at most $): those with "
         "exceptions first, then the newest.</p>\n",
         report_number(report, report->tasks.count),
         report_counted(report, report->matched, "task"), report_number(report, report->max_tasks));
    if (report->tasks.count > 0)
        append_index(report, page);
    LIST_EACH (task, report->tasks)
        append_task(report, task, page);
}

static void append_sections(const struct report *report, struct buffer *page)
{
    bool has_tasks = report->matched > 0;
    const struct {
        const char *id, *title;
        void (*append)(const struct report *report, struct buffer *page);
        bool is_shown;
    } sections[] = {
        {"summary", "Summary", overview_append, has_tasks},
        {"changes", "Policy changes", policies_append_changes, has_tasks},
        {"exceptions", "Exceptions", exceptions_append, true},
        {"erasures", "Erasures", append_erasures, report->erasure_count > 0},
        {"chart", "Tasks over time", append_chart, report->chart.bars > 0},
        {"events", "Events", append_events, report->event_count > 0},
        {"tasks", "Tasks", append_tasks, has_tasks},
        {"policies", "Policies", policies_append, json_object_size(report->snapshots) > 0},
        {"checkpoints", "Checkpoints", report_append_checkpoints, report->checkpoint != NULL},
    };
    buffer_puts(page, "<nav>");
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        if (sections[i].is_shown)
            HTML(page, "<a href=\"#$\">$</a> ", sections[i].id, sections[i].title);
    buffer_puts(page, "</nav>\n");
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        if (!sections[i].is_shown)
            continue;
        HTML(page, "<section id=\"$\"><h2>$</h2>\n", sections[i].id, sections[i].title);
        sections[i].append(report, page);
        buffer_puts(page, "</section>\n");
    }
}

void report_append_page(const struct report *report, struct buffer *page)
{
    const struct fleet *fleet = report->fleet;
    bool is_sound = fleet ? fleet_is_sound(fleet) : report->verdict->damage == DAMAGE_NONE;
    append_head(page, is_sound);
    report_append_verdict(report, page);
    if (fleet ? fleet->counts[NODE_SOUND] > 0 : is_sound) {
        append_totals(report, page);
        append_sections(report, page);
    }
    buffer_puts(page, "<footer><p class=\"dim\">This page is not signed. To check it, make it "
                      "again from the log and the key.</p></footer></body></html>\n");
}
