/* The report as HTML. */
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/digest.h"
#include "base/text.h"
#include "programs/sealcell/audit/fleet.h"
#include "programs/sealcell/audit/query.h"
#include "programs/sealcell/audit/report/html.h"
#include "programs/sealcell/audit/report/report.h"
#include "programs/sealcell/audit/timeline/timeline.h"
#include "programs/sealcell/cli/output.h"

enum {
    MAX_SHOWN_REQUESTS = 200, /* of one task, and the rest of the record that reaches this */
    MAX_FACTS = 1000
};

static const char *number(const struct report *report, uint64_t value)
{
    return arena_printf(report->arena, "%" PRIu64, value);
}

static const char *counted(const struct report *report, uint64_t count, const char *noun)
{
    return timeline_counted(report->arena, count, noun);
}

/* Records are numbered from 0 on every node, so the node's place is part of it. */
static const char *anchor(const struct report *report, const json_t *fields)
{
    const char *first = number(report, (uint64_t)json_get_integer(fields, "first"));
    if (!report->fleet)
        return first;
    return arena_printf(report->arena, "%s-%" PRId64, first,
                        json_get_integer(fields, "node_place"));
}

/* Follows a task's name. */
static void append_node(const json_t *fields, struct buffer *page)
{
    if (json_get_string(fields, "node"))
        HTML(page, " <span class=\"dim\">on <bdi>$</bdi></span>", cli_field(fields, "node"));
}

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

static void append_checkpoint(const struct report *report, const char *label, const char *note,
                              struct buffer *page)
{
    struct checkpoint checkpoint;
    struct error unreadable;
    if (!note || checkpoint_parse(note, &checkpoint, &unreadable) < 0)
        return;
    AUTO_JSON *root = json_base64(&checkpoint.root, HASH_SIZE);
    HTML(page, "<div><dt>$</dt><dd>$, root <code>$</code></dd></div>\n", label,
         counted(report, checkpoint.size, "record"), json_string_value(root));
}

static void end_verdict(const struct report *report, const char *source, struct buffer *page)
{
    char now[TIMESTAMP_SIZE];
    clock_timestamp(now);
    HTML(page, "<div><dt>Made</dt><dd>$ from $</dd></div></dl></section>\n",
         arena_printf(report->arena, "%.10s %.8s UTC", now, now + sizeof "0000-00-00"), source);
}

static void append_verdict(const struct report *report, struct buffer *page)
{
    const struct verdict *verdict = report->verdict;
    bool is_sound = verdict->damage == DAMAGE_NONE;
    AUTO_BUFFER struct buffer key = {0};
    if (is_sound)
        HTML(page,
             "<section id=\"verdict\"><h2>Verified</h2><p>This key vouches for $ of $, and each "
             "task "
             "followed the lifecycle.</p>\n",
             counted(report, verdict->records - verdict->archived, "record"),
             counted(report, verdict->tasks, "task"));
    else
        buffer_puts(page, "<section id=\"verdict\" class=\"failed\"><h2>NOT VERIFIED</h2><p>Do not "
                          "rely on this log. None of its tasks is shown.</p>\n");
    if (report->trusted_local_key)
        buffer_puts(
            page,
            "<p class=\"warning\">This trusted the local key. Pass <code>--key</code> to use a "
            "copy kept elsewhere.</p>\n");
    const char *backward = is_sound ? audit_backward_times_note(report->arena, verdict) : NULL;
    if (backward)
        HTML(page, "<p class=\"warning\">Notice: $.</p>\n", backward);
    buffer_puts(page, "<dl>");
    if (!is_sound)
        HTML(page, "<div><dt>Damage</dt><dd><b>$</b>: $</dd></div>\n", damage_name(verdict->damage),
             verdict->problem.message);
    if (!is_sound && verdict->bad_record != NO_RECORD)
        HTML(page, FACT, "First bad record", number(report, verdict->bad_record));
    if (is_sound && verdict->archived > 0)
        HTML(page, FACT, "Archived, and not checked here",
             counted(report, verdict->archived, "earlier record"));
    if (verdict->key.name[0])
        verifier_key_format(&verdict->key, &key);
    HTML(page, CODE_FACT, "Key", key.data ? key.data : "none could be read");
    if (is_sound) {
        append_checkpoint(report, "Checkpoint", report->checkpoint, page);
        append_checkpoint(report, "Extends", report->since, page);
    }
    if (is_sound && !report->since)
        HTML(page, FACT, "Rollback", "Not checked: no earlier checkpoint was given.");
    end_verdict(report, report->is_of_export ? "an export" : "the local log", page);
}

static void append_fleet_verdict(const struct report *report, struct buffer *page)
{
    const struct fleet *fleet = report->fleet;
    const char *warning = fleet_rollback_warning(report->arena, fleet);
    bool is_sound = fleet_is_sound(fleet);
    HTML(page, "<section id=\"verdict\" class=\"$\"><h2>$</h2><p>$. $</p>\n",
         is_sound ? "" : "failed", fleet_heading(fleet), fleet_tally(report->arena, fleet),
         is_sound ? "Each node's key vouches for its records."
                  : "Only the tasks of sound nodes are shown.");
    if (warning)
        HTML(page, "<p class=\"warning\">$</p>\n", warning);
    HTML(page, "<dl>" FACT, "On sound nodes", fleet_totals_in_words(report->arena, fleet));
    end_verdict(report, "each node's export", page);
}

static void append_node_row(const struct report *report, const struct fleet_node *node,
                            struct buffer *page)
{
    const struct verdict *verdict = &node->verdict;
    bool is_sound = node->status == NODE_SOUND;
    AUTO_BUFFER struct buffer key = {0};
    if (is_sound)
        verifier_key_format(&verdict->key, &key);
    HTML(page,
         "<tr><td><bdi>$</bdi></td><td class=\"$\">$</td><td class=\"wide\">$</td>"
         "<td class=\"wide\">$</td><td>$ <code class=\"dim\">$</code></td></tr>\n",
         node->name, is_sound ? "good" : "bad", node_status_words(node->status),
         is_sound ? number(report, verdict->records - verdict->archived) : "-",
         is_sound ? number(report, verdict->tasks) : "-", fleet_node_note(report->arena, node),
         buffer_text(&key));
}

static void append_nodes(const struct report *report, struct buffer *page)
{
    buffer_puts(page, "<section id=\"nodes\"><h2>Nodes</h2><table><thead><tr><th>Node</th>"
                      "<th>Status</th><th class=\"wide\">Records</th><th class=\"wide\">Tasks</th>"
                      "<th>Note and key</th></tr></thead><tbody>\n");
    LIST_EACH (node, report->fleet->nodes)
        append_node_row(report, node, page);
    buffer_puts(page, "</tbody></table></section>\n");
}

static void append_totals(const struct report *report, struct buffer *page)
{
    HTML(page,
         "<div class=\"totals\"><p><b>$</b> $task$</p><p><b>$</b> proved destroyed</p>"
         "<p><b>$</b> not proved destroyed</p><p><b>$</b> with exceptions</p></div>\n",
         number(report, report->matched), report->filter.terms.count ? "matching " : "",
         report->matched == 1 ? "" : "s", number(report, report->destroyed),
         number(report, report->matched - report->destroyed),
         number(report, report->tones[TONE_EXCEPTION]));
    if (report->filter.terms.count == 0)
        return;
    uint64_t tasks = report->fleet ? report->fleet->totals.tasks : report->verdict->tasks;
    HTML(page, "<p id=\"filters\" class=\"warning\">This page covers $ of $, chosen by",
         number(report, report->matched), counted(report, tasks, "task"));
    LIST_EACH (term, report->filter.terms)
        HTML(page, " <code>--$ $</code>", filter_kind_name(term->kind), term->text);
    buffer_puts(page, ".</p>\n");
    string_list notes = audit_unsure_notes(report->arena, report->answers);
    LIST_EACH (note, notes)
        HTML(page, "<p class=\"warning\">$.</p>\n", *note);
}

static bool is_shown(const struct report *report, const json_t *named)
{
    LIST_EACH (task, report->tasks)
        if (json_equal(json_object_get(task->fields, "first"), json_object_get(named, "first")) &&
            json_get_integer(task->fields, "node_place") == json_get_integer(named, "node_place"))
            return true;
    return false;
}

static void append_exception(const struct report *report, enum exception kind, struct buffer *page)
{
    const json_t *named = report->exception_tasks[kind];
    uint64_t count = report->exception_counts[kind];
    HTML(page, "<div class=\"exception\"><h3>$: $ <small>$</small></h3><ul>\n",
         exception_kinds[kind].title, number(report, count), exception_kinds[kind].meaning);
    for (size_t i = 0; i < json_array_size(named); i++) {
        const json_t *task = json_array_get(named, i);
        if (is_shown(report, task))
            HTML(page, "<li><a href=\"#r$\"><bdi>$</bdi></a>", anchor(report, task),
                 cli_field(task, "task"));
        else
            HTML(page, "<li><bdi>$</bdi>", cli_field(task, "task"));
        append_node(task, page);
        HTML(page, " <code class=\"dim\">$</code></li>\n", cli_field(task, "detail"));
    }
    if (count > json_array_size(named))
        HTML(page, "<li>and $ more</li>", number(report, count - json_array_size(named)));
    buffer_puts(page, "</ul></div>\n");
}

static void append_exceptions(const struct report *report, struct buffer *page)
{
    buffer_puts(page, "<section id=\"exceptions\"><h2>Exceptions</h2>\n");
    if (report->tones[TONE_EXCEPTION] == 0)
        buffer_puts(page, "<p>None among these tasks.</p>\n");
    for (enum exception kind = 0; kind < EXCEPTION_COUNT; kind++)
        if (report->exception_counts[kind] > 0)
            append_exception(report, kind, page);
    buffer_puts(page, "</section>\n");
}

static void append_events_of_type(const struct report *report, const char *type,
                                  const json_t *events, struct buffer *page)
{
    HTML(page, "<h3>$</h3><table><tbody>\n", type);
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        const char *time = cli_field(event, "time");
        HTML(page, "<tr><td>$</td><td>",
             arena_printf(report->arena, "%.10s %.8s", time, time + sizeof "0000-00-00"));
        if (json_object_get(event, "tenant"))
            HTML(page, "<b><bdi>$</bdi>:</b> ", cli_field(event, "tenant"));
        HTML(page, "<bdi>$</bdi> <span class=\"dim\">(record $)</span>", cli_field(event, "text"),
             number(report, (uint64_t)json_get_integer(event, "seq")));
        append_node(event, page);
        buffer_puts(page, "</td></tr>\n");
    }
    buffer_puts(page, "</tbody></table>\n");
}

static void append_events(const struct report *report, struct buffer *page)
{
    const char *type = NULL;
    const json_t *events = NULL;
    size_t shown = 0;
    json_object_foreach (report->events, type, events)
        shown += json_array_size(events);
    HTML(page,
         "<section id=\"events\"><h2>Events</h2><p>Showing $ of $ outside any task: the newest "
         "of each type (at most $).</p>\n",
         number(report, shown), counted(report, report->event_count, "event"),
         number(report, MAX_EVENTS_OF_A_TYPE));
    json_object_foreach (report->events, type, events)
        append_events_of_type(report, type, events, page);
    buffer_puts(page, "</section>\n");
}

static void append_chart(const struct report *report, struct buffer *page)
{
    buffer_puts(page, "<section id=\"chart\"><h2>Tasks over time</h2><figure>\n");
    chart_append_svg(&report->chart, page);
    HTML(page,
         "<figcaption class=\"legend\"><span><i class=\"tone0\"></i>$ exited 0 or were "
         "closed</span> "
         "<span><i class=\"tone1\"></i>$ ended otherwise</span> "
         "<span><i class=\"tone2\"></i>$ with exceptions</span> "
         "<span class=\"dim\">Times are in UTC.</span></figcaption></figure></section>\n",
         number(report, report->tones[TONE_OK]), number(report, report->tones[TONE_FAILED]),
         number(report, report->tones[TONE_EXCEPTION]));
}

static void append_index(const struct report *report, struct buffer *page)
{
    buffer_puts(page, "<table><thead><tr><th>Task</th><th class=\"wide\">Started</th>"
                      "<th class=\"wide\">Policy</th><th class=\"wide\">Backend</th>"
                      "<th>Outcome</th><th>State</th></tr></thead><tbody>\n");
    LIST_EACH (task, report->tasks) {
        const json_t *fields = task->fields;
        const char *time = cli_field(fields, "time");
        HTML(page, "<tr><td><i class=\"tone$\"></i><a href=\"#r$\">$</a>",
             number(report, report_tone(task)), anchor(report, fields),
             timeline_task_name(report->arena, task));
        append_node(fields, page);
        HTML(page,
             "</td><td class=\"wide\">$</td>"
             "<td class=\"wide\">$</td><td class=\"wide\">$</td><td>$</td><td>$</td></tr>\n",
             arena_printf(report->arena, "%.10s %.8s", time, time + sizeof "0000-00-00"),
             cli_field(json_object_get(fields, "policy"), "name"), cli_field(fields, "backend"),
             timeline_outcome(report->arena, task), cli_field(fields, "state"));
    }
    buffer_puts(page, "</tbody></table>\n");
}

static void append_task(const struct report *report, const struct summary *task,
                        struct buffer *page)
{
    AUTO_ARENA struct arena arena = {0};
    HTML(page, "<article id=\"r$\" class=\"task\"><header><h3><i class=\"tone$\"></i>$",
         anchor(report, task->fields), number(report, report_tone(task)),
         timeline_task_name(&arena, task));
    append_node(task->fields, page);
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
             cli_field(record, "time"), number(report, (uint64_t)json_get_integer(record, "seq")));
        append_facts(page, timeline_record(&arena, record));
        buffer_puts(page, "</li>\n");
    }
    if (left_out > 0)
        HTML(page, "<li>$ left out; <code>sealcell audit show</code> has every request.</li>\n",
             counted(report, left_out, "later egress record"));
    buffer_puts(page, "</ol></article>\n");
}

static void append_tasks(const struct report *report, struct buffer *page)
{
    HTML(page,
         "<section id=\"tasks\"><h2>Tasks</h2><p>Showing $ of $ in full (at most $): those with "
         "exceptions first, then the newest.</p>\n",
         number(report, report->tasks.count), counted(report, report->matched, "task"),
         number(report, report->max_tasks));
    if (report->tasks.count > 0)
        append_index(report, page);
    LIST_EACH (task, report->tasks)
        append_task(report, task, page);
    buffer_puts(page, "</section>\n");
}

static void append_policies(const struct report *report, struct buffer *page)
{
    const char *digest = NULL;
    json_t *policy = NULL;
    buffer_puts(page, "<section id=\"policies\"><h2>Policies</h2>\n");
    json_object_foreach (report->snapshots, digest, policy) {
        json_t *snapshot = json_object_get(policy, "snapshot");
        HTML(page, "<article class=\"policy\"><header><h3>$</h3><code>$</code></header>\n",
             cli_field(policy, "name"), digest);
        if (snapshot)
            append_facts(page, timeline_members(report->arena, snapshot));
        else
            buffer_puts(page, "<p>The records hold only this digest. Each task's timeline lists "
                              "the rules that were enforced.</p>");
        buffer_puts(page, "</article>\n");
    }
    buffer_puts(page, "</section>\n");
}

void report_append_page(const struct report *report, struct buffer *page)
{
    const struct fleet *fleet = report->fleet;
    bool is_sound = fleet ? fleet_is_sound(fleet) : report->verdict->damage == DAMAGE_NONE;
    append_head(page, is_sound);
    if (fleet) {
        append_fleet_verdict(report, page);
        append_nodes(report, page);
    } else {
        append_verdict(report, page);
    }
    if (fleet ? fleet->counts[NODE_SOUND] > 0 : is_sound) {
        append_totals(report, page);
        append_exceptions(report, page);
    }
    if (report->event_count > 0)
        append_events(report, page);
    if (report->chart.bars > 0)
        append_chart(report, page);
    if (report->matched > 0)
        append_tasks(report, page);
    if (json_object_size(report->snapshots) > 0)
        append_policies(report, page);
    buffer_puts(page, "<footer><p class=\"dim\">This page is not signed. To check it, make it "
                      "again from the log and the key.</p></footer></body></html>\n");
}
