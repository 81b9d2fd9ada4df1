/* The top of the report: whether the log, or each node's, can be relied on. */
#include "base/clock.h"
#include "base/text.h"
#include "programs/sealcell/audit/audit.h"
#include "programs/sealcell/audit/fleet.h"
#include "programs/sealcell/audit/report/html.h"
#include "programs/sealcell/audit/report/report.h"
#include "programs/sealcell/audit/tenant.h"
#include "programs/sealcell/audit/trust.h"
#include "programs/sealcell/cli/output.h"

static void append_checkpoint(const struct report *report, const char *label, const char *note,
                              struct buffer *page)
{
    struct checkpoint checkpoint;
    struct error unreadable;
    if (!note || checkpoint_parse(note, &checkpoint, &unreadable) < 0)
        return;
    AUTO_JSON *root = json_base64(&checkpoint.root, HASH_SIZE);
    HTML(page, "<div><dt>$</dt><dd>$, root <code>$</code></dd></div>\n", label,
         report_counted(report, checkpoint.size, "record"), json_string_value(root));
}

static void end_verdict(const struct report *report, const char *source, struct buffer *page)
{
    char now[TIMESTAMP_SIZE];
    clock_timestamp(now);
    HTML(page, "<div><dt>Made</dt><dd>$ from $</dd></div></dl></section>\n",
         arena_printf(report->arena, "%.10s %.8s UTC", now, now + sizeof "0000-00-00"), source);
}

static void append_notes(const char *label, string_list notes, struct buffer *page)
{
    LIST_EACH (note, notes)
        HTML(page, FACT, note == notes.items ? label : "", *note);
}

static void append_signed_note(const char *title, const char *note, struct buffer *page)
{
    HTML(page, "<h3>$</h3>", title);
    html_append_lines(page, note);
}

/* Whole, so that a reader can check their signatures, or keep one for --since. */
void report_append_checkpoints(const struct report *report, struct buffer *page)
{
    const struct witnessed *witnessed = &report->verdict->witnessed;
    const char *cosigned = witnessed->time ? witnessed->note.data : NULL;
    if (!text_equal(report->checkpoint, cosigned))
        append_signed_note("Signed by the log", report->checkpoint, page);
    if (cosigned)
        append_signed_note("Cosigned by the witnesses", cosigned, page);
}

static void append_witnesses(const struct report *report, struct buffer *page)
{
    const struct witnessed *witnessed = &report->verdict->witnessed;
    size_t steps = witnessed->time ? json_array_size(witnessed->steps) : 0;
    if (!witnessed->is_checked && report->verdict->damage == DAMAGE_NONE)
        HTML(page, FACT, "Witnesses", "Not checked: no trust file was given.");
    append_notes("Witnesses", audit_witnessed_notes(report->arena, witnessed), page);
    for (size_t i = 0; steps > 1 && i < steps; i++) {
        const json_t *step = json_array_get(witnessed->steps, i);
        HTML(page, "<div><dt>$</dt><dd>$ by $ UTC</dd></div>\n", i == 0 ? "Step by step" : "",
             report_counted(report, (uint64_t)json_get_integer(step, "records"), "record"),
             report_time(report, cli_field(step, "time")));
    }
}

static void append_warnings(const struct report *report, bool is_sound, struct buffer *page)
{
    const struct witnessed *witnessed = &report->verdict->witnessed;
    if (report->trusted_local_key)
        buffer_puts(page,
                    "<p class=\"warning\">This trusted the local key. Pass <code>--key</code> "
                    "to use a copy kept elsewhere.</p>\n");
    if (!is_sound)
        return;
    const char *backward = audit_backward_times_note(report->arena, report->verdict);
    if (backward)
        HTML(page, "<p class=\"warning\">Notice: $.</p>\n", backward);
    if (witnessed->is_checked && witnessed->records < witnessed->needed)
        HTML(page, "<p class=\"warning\">No witness vouches for the records from $ on.</p>\n",
             report_number(report, witnessed->records));
}

static void append_log_verdict(const struct report *report, struct buffer *page)
{
    const struct verdict *verdict = report->verdict;
    bool is_sound = verdict->damage == DAMAGE_NONE;
    bool is_tenants = verdict->tenant_export.tenant.length > 0;
    AUTO_BUFFER struct buffer key = {0};
    if (is_sound)
        HTML(page,
             "<section id=\"verdict\"><h2>Verified</h2><p>This key vouches for $ of $, and each "
             "task followed the lifecycle.</p>\n",
             report_counted(report, verdict_records_read(verdict), "record"),
             report_counted(report, verdict->tasks, "task"));
    else
        buffer_puts(page, "<section id=\"verdict\" class=\"failed\"><h2>NOT VERIFIED</h2><p>Do not "
                          "rely on this log. None of its tasks is shown.</p>\n");
    append_warnings(report, is_sound, page);
    buffer_puts(page, "<dl>");
    if (!is_sound)
        HTML(page, "<div><dt>Damage</dt><dd><b>$</b>: $</dd></div>\n", damage_name(verdict->damage),
             verdict->problem.message);
    if (!is_sound && verdict->bad_record != NO_RECORD)
        HTML(page, FACT, "First bad record", report_number(report, verdict->bad_record));
    if (is_sound && is_tenants)
        append_notes("One tenant", audit_tenant_export_notes(report->arena, verdict), page);
    if (is_sound && !is_tenants && verdict->archived > 0)
        HTML(page, FACT, "Archived, and not checked here",
             report_counted(report, verdict->archived, "earlier record"));
    if (is_sound && report->is_of_archive)
        HTML(page,
             "<div><dt>Later records</dt><dd>Not here: the archive ends before record $. A task "
             "that ended after that is shown as unfinished.</dd></div>\n",
             report_number(report, verdict->records));
    if (is_sound && verdict->erasures.count > 0)
        HTML(page,
             "<div><dt>Erasures</dt><dd>$ among those records. The tree still has the erased "
             "records' hashes.</dd></div>\n",
             report_number(report, verdict->erasures.count));
    if (verdict->key.name[0])
        verifier_key_format(&verdict->key, &key);
    HTML(page, CODE_FACT, "Key", key.data ? key.data : "none could be read");
    if (is_sound) {
        append_checkpoint(report, "Checkpoint", report->checkpoint, page);
        append_checkpoint(report, "Extends", report->since, page);
    }
    append_witnesses(report, page);
    if (is_sound && !report->since)
        HTML(page, FACT, "Rollback", "Not checked: no earlier checkpoint was given.");
    const char *file = report->is_of_archive ? "an archive" : "an export";
    end_verdict(report, report->is_of_export ? file : "the local log", page);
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
         is_sound ? report_number(report, verdict->records - verdict->archived) : "-",
         is_sound ? report_number(report, verdict->tasks) : "-",
         fleet_node_note(report->arena, node), buffer_text(&key));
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

void report_append_verdict(const struct report *report, struct buffer *page)
{
    if (report->fleet) {
        append_fleet_verdict(report, page);
        append_nodes(report, page);
    } else {
        append_log_verdict(report, page);
    }
}
