/*
 * The report's policies, and how they changed. A change is a task whose policy has the name of its
 * tenant's last one and another digest. Runs that alternate between two versions would list one
 * change many times, so the same change is counted in one row.
 *
 * So --with counts as a change, and a reload shows only once a task uses the new policy. Each node
 * of a fleet has its own history. With filters, the page lists the period's changes to or from a
 * policy that a matching task used. "Wider" and "narrower" come from the comparison behind `policy
 * diff`, which follows links on the machine that makes the report.
 */
#include <stdlib.h>
#include <string.h>

#include "audit/format/record.h"
#include "base/text.h"
#include "compiler/compare/compare.h"
#include "compiler/decompile/decompile.h"
#include "programs/sealcell/audit/report/html.h"
#include "programs/sealcell/audit/report/report.h"
#include "programs/sealcell/cli/output.h"

enum {
    MAX_SHOWN_CHANGES = 50,
    MAX_CHANGED_RULES = 10 /* added, and as many removed */
};

/* The row of a tenant's policy of one name, whose `examples` is {latest, used: {DIGEST: true}}. */
static struct tally_row *series_of(struct report *report, const json_t *record)
{
    AUTO_BUFFER struct buffer owner = {0};
    buffer_printf(&owner, "%s/%s", report->node ? report->node->name : "",
                  cli_field(record, "tenant"));
    struct tally_row *row = tally_row(
        &report->policy_series, cli_field(json_object_get(record, "policy"), "name"), owner.data);
    if (row && !row->examples)
        row->examples = json_pack("{s:{}}", "used");
    return row;
}

static void note_change(struct report *report, const struct tally_row *series, json_t *created,
                        const char *old, const char *new)
{
    AUTO_ARENA struct arena arena = {0};
    struct tally_row *change =
        tally_row(&report->policy_changes, arena_printf(&arena, "%s %s", old, new),
                  arena_printf(&arena, "%zu", series->place));
    if (!change)
        return;
    tally_count_task(change, change->serial + 1, cli_field(created, "time"));
    if (change->examples)
        return;
    change->examples =
        json_pack("{s:s, s:s, s:s, s:s, s:s, s:s, s:O}", "name", series->name, "old", old, "new",
                  new, "time", cli_field(created, "time"), "tenant", cli_field(created, "tenant"),
                  "task", cli_field(created, "task"), "series", series->examples);
    report_name_node(report, change->examples);
}

void policies_see_created(void *context, json_t *record)
{
    struct report *report = context;
    const char *digest = record_name(json_object_get(record, "policy"), "sha256");
    struct tally_row *series = digest ? series_of(report, record) : NULL;
    if (!series)
        return;
    const char *latest = json_get_string(series->examples, "latest");
    if (text_equal(latest, digest))
        return;
    if (latest && filter_admits_time(&report->filter, record))
        note_change(report, series, record, latest, digest);
    json_object_set_new(series->examples, "latest", json_string(digest));
}

void policies_add_task(struct report *report, const struct summary *task)
{
    const char *digest = record_name(json_object_get(task->fields, "policy"), "sha256");
    struct tally_row *series = digest ? series_of(report, task->fields) : NULL;
    if (series)
        json_object_set_new(json_object_get(series->examples, "used"), digest, json_true());
}

/* A report for one tenant or one person must not show the policies of others. */
static bool concerns_matching_task(const json_t *change)
{
    const json_t *used = json_object_get(json_object_get(change, "series"), "used");
    return json_object_get(used, cli_field(change, "new")) ||
           json_object_get(used, cli_field(change, "old"));
}

static int compare_newest_first(const void *left_place, const void *right_place)
{
    const struct tally_row *left = *(struct tally_row *const *)left_place;
    const struct tally_row *right = *(struct tally_row *const *)right_place;
    int by_time = strcmp(cli_field(right->examples, "time"), cli_field(left->examples, "time"));
    return by_time ? by_time : (left->place < right->place) - (left->place > right->place);
}

/* Only a policy with a `name` is shown whole. */
static void want_snapshot(struct report *report, const char *digest, const char *name)
{
    if (!digest)
        return;
    if (!json_object_get(report->snapshots, digest))
        json_object_set_new(report->snapshots, digest, json_object());
    if (name)
        json_object_set_new(json_object_get(report->snapshots, digest), "name", json_string(name));
}

void policies_choose(struct report *report)
{
    const struct tally *by_policy = &report->summaries[BY_POLICY];
    report->snapshots = json_object();
    for (size_t i = 0; i < by_policy->rows.count && i < MAX_SUMMARY_ROWS; i++)
        if (!text_equal(by_policy->rows.items[i]->detail, "-"))
            want_snapshot(report, by_policy->rows.items[i]->detail, by_policy->rows.items[i]->name);
    LIST_EACH (task, report->tasks) {
        const json_t *policy = json_object_get(task->fields, "policy");
        want_snapshot(report, record_name(policy, "sha256"), cli_field(policy, "name"));
    }
    LIST_EACH (change, report->policy_changes.rows)
        if (concerns_matching_task((*change)->examples))
            LIST_PUSH(report->arena, report->changes, *change);
    if (report->changes.count > 0)
        qsort((void *)report->changes.items, report->changes.count, sizeof(struct tally_row *),
              compare_newest_first);
    for (size_t i = 0; i < report->changes.count && i < MAX_SHOWN_CHANGES; i++) {
        want_snapshot(report, cli_field(report->changes.items[i]->examples, "old"), NULL);
        want_snapshot(report, cli_field(report->changes.items[i]->examples, "new"), NULL);
    }
}

void policies_append_link(const struct report *report, const char *digest, struct buffer *page)
{
    const char *start = arena_printf(report->arena, "%.12s", digest);
    if (json_object_get(json_object_get(report->snapshots, digest), "name"))
        HTML(page, "<a href=\"#p$\"><code>$</code></a>", digest, start);
    else
        HTML(page, "<code>$</code>", start);
}

static const char *snapshot_of(const struct report *report, const char *digest)
{
    return json_get_string(json_object_get(report->snapshots, digest), "snapshot");
}

static int decompile(const struct report *report, struct arena *arena, const char *digest,
                     struct decompiled *out, struct error *err)
{
    const char *snapshot = snapshot_of(report, digest);
    if (!snapshot)
        return error_set(err, "the records hold only its digest");
    return policy_decompile(arena, snapshot, out, err);
}

static const char *with_block(struct arena *arena, const struct printed_rule *rule)
{
    return *rule->block ? arena_printf(arena, "%s { %s }", rule->block, rule->text) : rule->text;
}

/* Appends the rules that `others` lacks. */
static void append_rules_beyond(struct arena *arena, printed_rule_list rules,
                                printed_rule_list others, bool are_added, struct buffer *page)
{
    AUTO_JSON *known = json_object();
    size_t count = 0;
    LIST_EACH (rule, others)
        json_object_set_new_nocheck(known, with_block(arena, rule), json_true());
    LIST_EACH (rule, rules) {
        const char *text = with_block(arena, rule);
        if (!json_object_get(known, text) && count++ < MAX_CHANGED_RULES)
            HTML(page, are_added ? "<ins>+ $</ins>\n" : "<del>- $</del>\n", text);
    }
    if (count > MAX_CHANGED_RULES)
        buffer_printf(page, "<p>and %zu more %s</p>\n", count - MAX_CHANGED_RULES,
                      are_added ? "added" : "removed");
}

static void append_difference(const struct report *report, const json_t *change,
                              struct buffer *page)
{
    AUTO_ARENA struct arena arena = {0};
    struct decompiled old = {0}, new = {0};
    struct error err;
    if (decompile(report, &arena, cli_field(change, "old"), &old, &err) < 0 ||
        decompile(report, &arena, cli_field(change, "new"), &new, &err) < 0) {
        HTML(page, "<p class=\"dim\">A version cannot be compared: $.</p>", err.message);
        return;
    }
    excess_list gained = policy_excesses(&arena, new.policy, old.policy);
    excess_list lost = policy_excesses(&arena, old.policy, new.policy);
    if (gained.count > 0)
        HTML(page, "<p class=\"warning\">$</p>\n",
             lost.count > 0 ? "Wider in part, and narrower in part" : "Wider");
    else
        HTML(page, "<p>$</p>\n", lost.count > 0 ? "Narrower" : "Grants the same");
    append_rules_beyond(&arena, old.rules, new.rules, false, page);
    append_rules_beyond(&arena, new.rules, old.rules, true, page);
}

static void append_change(const struct report *report, const struct tally_row *row,
                          struct buffer *page)
{
    const json_t *change = row->examples;
    HTML(page, "<div class=\"change\"><div><h3><bdi>$</bdi> <small>of <bdi>$</bdi></small>",
         cli_field(change, "name"), cli_field(change, "tenant"));
    report_append_node(change, page);
    HTML(page, "</h3><p>$</p><p>", report_time(report, cli_field(change, "time")));
    policies_append_link(report, cli_field(change, "old"), page);
    buffer_puts(page, " to ");
    policies_append_link(report, cli_field(change, "new"), page);
    HTML(page, "</p><p class=\"dim\">First task: <bdi>$</bdi></p>", cli_field(change, "task"));
    if (row->counts[0] > 1)
        HTML(page, "<p class=\"dim\">$ times, the last on $</p>",
             report_number(report, row->counts[0]), row->last);
    buffer_puts(page, "</div><div>");
    append_difference(report, change, page);
    buffer_puts(page, "</div></div>\n");
}

void policies_append_changes(const struct report *report, struct buffer *page)
{
    if (report->policy_series.is_full || report->policy_changes.is_full)
        HTML(page, "<p class=\"warning\">Only the first $ policies and changes were followed.</p>",
             report_number(report, MAX_TALLY_ROWS));
    if (report->changes.count == 0)
        buffer_puts(page, "<p>None: each tenant's policy of one name kept its rules.</p>\n");
    else
        HTML(page,
             "<p>Showing $ of $, the newest first. Each is dated by the first task that ran under "
             "it.</p>\n",
             report_number(report, report->changes.count < MAX_SHOWN_CHANGES ? report->changes.count
                                                                             : MAX_SHOWN_CHANGES),
             report_counted(report, report->changes.count, "change"));
    for (size_t i = 0; i < report->changes.count && i < MAX_SHOWN_CHANGES; i++)
        append_change(report, report->changes.items[i], page);
}

static void append_policy(const struct report *report, const char *digest, const char *name,
                          struct buffer *page)
{
    AUTO_ARENA struct arena arena = {0};
    struct decompiled decompiled = {0};
    struct error err;
    HTML(page, "<article id=\"p$\" class=\"policy\"><header><h3>$</h3><code>$</code></header>\n",
         digest, name, digest);
    if (!snapshot_of(report, digest))
        buffer_puts(page, "<p>The records hold only this digest. Each task's timeline lists the "
                          "rules that were enforced.</p>");
    else if (decompile(report, &arena, digest, &decompiled, &err) == 0)
        html_append_lines(page, strchr(decompiled.text, '\n') + 1);
    else
        HTML(page, "<p>This is its JSON, since $.</p><p><code>$</code></p>", err.message,
             snapshot_of(report, digest));
    buffer_puts(page, "</article>\n");
}

void policies_append(const struct report *report, struct buffer *page)
{
    const char *digest = NULL;
    const json_t *policy = NULL;
    json_object_foreach (report->snapshots, digest, policy)
        if (json_object_get(policy, "name"))
            append_policy(report, digest, cli_field(policy, "name"), page);
}
