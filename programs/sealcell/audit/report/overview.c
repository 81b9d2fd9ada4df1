/* The report's tables by tenant, caller, policy, credential and destination. */
#include <inttypes.h>
#include <string.h>

#include "audit/query/actions.h"
#include "base/text.h"
#include "programs/sealcell/audit/report/html.h"
#include "programs/sealcell/audit/report/report.h"
#include "programs/sealcell/audit/timeline/timeline.h"
#include "programs/sealcell/cli/output.h"

/* The places in a row's counts, by table. */
enum {
    TASKS,
    COMMANDS = 1,
    FAILURES,
    EXCEPTIONS
};
enum {
    USES = 1,
    REFUSALS = 2,
    SENT = 2,
    RECEIVED
};

struct summary_column {
    const char *title; /* NULL for a count that the table lacks */
    bool is_size, is_wide;
};

static const struct summary_layout {
    const char *id, *title, *heading, *names_heading, *order;
    size_t ranking_count;
    struct summary_column columns[TALLY_COUNTS];
} layouts[SUMMARY_TABLE_COUNT] = {
    [BY_TENANT] =
        {"tenants",
         "By tenant",
         "Tenant",
         "Policies",
         "the most tasks",
         TASKS,
         {{"Tasks"}, {"Commands in cells", .is_wide = true}, {"Failed"}, {"With exceptions"}}},
    [BY_CALLER] = {"callers",
                   "By caller",
                   "Caller",
                   "Tenants",
                   "the most tasks",
                   TASKS,
                   {{"Tasks"}, {"Commands in cells"}}},
    [BY_POLICY] = {"by-policy",
                   "By policy",
                   "Policy",
                   "Tenants",
                   "the most tasks",
                   TASKS,
                   {{"Tasks"}, [FAILURES] = {"Failed"}, {"With exceptions"}}},
    [BY_CREDENTIAL] = {"credentials",
                       "By credential",
                       "Credential",
                       "Hosts",
                       "the most requests",
                       USES,
                       {{"Tasks"}, {"Requests"}, {"Refused"}}},
    [BY_DESTINATION] =
        {"destinations",
         "By destination reached",
         "Destination",
         "Tenants",
         "the most bytes sent",
         SENT,
         {{"Tasks"}, {"Connections", .is_wide = true}, {"Sent", true}, {"Received", true, true}}},
    [BY_REFUSAL] = {"refusals",
                    "By destination refused",
                    "Destination",
                    "Reasons",
                    "the most tasks",
                    TASKS,
                    {{"Tasks"}, {"Attempts"}}},
};

/* Counts the task in a row, which is NULL where the table is full. */
static struct tally_row *count_in(struct report *report, enum summary_table table,
                                  const struct summary *task, const char *name, const char *detail,
                                  const char *goes_with)
{
    struct tally *tally = &report->summaries[table];
    struct tally_row *row = tally_row(tally, name, detail);
    if (!row)
        return NULL;
    tally_count_task(row, report->matched, cli_field(task->fields, "time"));
    tally_add_name(tally, row, goes_with);
    return row;
}

static void count_outcome(struct tally_row *row, const struct summary *task, enum tone tone)
{
    if (!row)
        return;
    row->counts[COMMANDS] += summary_count_commands(task);
    row->counts[FAILURES] += summary_failed(task);
    row->counts[EXCEPTIONS] += tone == TONE_EXCEPTION;
}

static void count_callers(struct report *report, const struct summary *task)
{
    for (size_t i = 0; i < json_array_size(task->records); i++) {
        const json_t *record = json_array_get(task->records, i);
        if (!record_is_action(record))
            continue;
        AUTO_BUFFER struct buffer name = {0};
        const json_t *caller = action_caller(record, task->fields);
        if (json_get_string(caller, "token"))
            buffer_printf(&name, "token %s", cli_field(caller, "token"));
        else if (json_object_get(caller, "uid"))
            buffer_printf(&name, "uid %" PRId64, json_get_integer(caller, "uid"));
        struct tally_row *row =
            count_in(report, BY_CALLER, task, name.data ? name.data : "not recorded", "",
                     cli_field(task->fields, "tenant"));
        if (row)
            row->counts[COMMANDS] += text_equal(json_get_string(record, "type"), "exec");
    }
}

static uint64_t amount(const json_t *decision, const char *key)
{
    int64_t value = json_get_integer(decision, key);
    return value > 0 ? (uint64_t)value : 0;
}

/* A decision's name ends with its host, which may follow a credential's name and a method. */
static const char *host_of(const json_t *decision)
{
    const char *name = cli_field(decision, "name"), *space = strrchr(name, ' ');
    if (text_equal(name, "*"))
        return "(others, past a task's cap)";
    return space ? space + 1 : name;
}

/* Two tenants' credentials of one name are different secrets. */
static void count_credential(struct report *report, const struct summary *task,
                             const json_t *decision, size_t count)
{
    AUTO_BUFFER struct buffer name = {0};
    const char *whole = cli_field(decision, "name");
    buffer_append(&name, whole, strcspn(whole, " "));
    struct tally_row *row = count_in(report, BY_CREDENTIAL, task, buffer_text(&name),
                                     cli_field(task->fields, "tenant"), host_of(decision));
    if (row)
        row->counts[count] += amount(decision, "count");
}

static bool is_of_credential(const json_t *decision)
{
    return text_equal(json_get_string(decision, "kind"), "credential");
}

/* A credential's requests travel on connections that are counted too, so they add no bytes. */
static void count_reached(struct report *report, const struct summary *task, const json_t *decision)
{
    if (is_of_credential(decision)) {
        count_credential(report, task, decision, USES);
        return;
    }
    struct tally_row *row = count_in(report, BY_DESTINATION, task, host_of(decision), "",
                                     cli_field(task->fields, "tenant"));
    if (!row)
        return;
    row->counts[USES] += amount(decision, "count");
    row->counts[SENT] += amount(decision, "bytes_sent");
    row->counts[RECEIVED] += amount(decision, "bytes_received");
}

static void count_refused(struct report *report, const struct summary *task, const json_t *decision)
{
    if (is_of_credential(decision))
        count_credential(report, task, decision, REFUSALS);
    struct tally_row *row =
        count_in(report, BY_REFUSAL, task, host_of(decision), "", cli_field(decision, "reason"));
    if (row)
        row->counts[USES] += amount(decision, "count");
}

void overview_add_task(struct report *report, const struct summary *task, enum tone tone)
{
    const json_t *policy = json_object_get(task->fields, "policy");
    const char *tenant = cli_field(task->fields, "tenant"), *name = cli_field(policy, "name");
    count_outcome(count_in(report, BY_TENANT, task, tenant, "", name), task, tone);
    count_outcome(count_in(report, BY_POLICY, task, name, cli_field(policy, "sha256"), tenant),
                  task, tone);
    count_callers(report, task);
    for (size_t i = 0; i < json_array_size(task->reached); i++)
        count_reached(report, task, json_array_get(task->reached, i));
    for (size_t i = 0; i < json_array_size(task->refused); i++)
        count_refused(report, task, json_array_get(task->refused, i));
}

void overview_sort(struct report *report)
{
    for (size_t table = 0; table < SUMMARY_TABLE_COUNT; table++)
        tally_sort(&report->summaries[table], layouts[table].ranking_count);
}

static const char *size_in_words(struct arena *arena, uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        size /= 1024;
    return arena_printf(arena, "%.*f %s", unit > 0, size, units[unit]);
}

static const char *class_of(const struct summary_column *column)
{
    return column->is_wide ? "count wide" : "count";
}

static void append_row(const struct report *report, enum summary_table table,
                       const struct tally_row *row, struct buffer *page)
{
    struct arena *arena = report->arena;
    HTML(page, "<tr><td><bdi>$</bdi> ", row->name);
    if (table == BY_POLICY)
        policies_append_link(report, row->detail, page);
    else if (*row->detail)
        HTML(page, "<span class=\"dim\">of <bdi>$</bdi></span>", row->detail);
    HTML(page, "</td><td class=\"wide\">$</td>", tally_names(arena, row));
    for (size_t i = 0; i < TALLY_COUNTS; i++) {
        const struct summary_column *column = &layouts[table].columns[i];
        if (column->title)
            HTML(page, "<td class=\"$\">$</td>", class_of(column),
                 column->is_size ? size_in_words(arena, row->counts[i])
                                 : report_number(report, row->counts[i]));
    }
    HTML(page, "<td class=\"dates wide\">$</td></tr>\n", tally_dates(arena, row));
}

static void append_table(const struct report *report, enum summary_table table, struct buffer *page)
{
    const struct summary_layout *layout = &layouts[table];
    const struct tally *tally = &report->summaries[table];
    HTML(page, "<div id=\"$\"><h3>$</h3>", layout->id, layout->title);
    if (tally->rows.count == 0) {
        buffer_puts(page, "<p>None is recorded.</p></div>\n");
        return;
    }
    if (tally->rows.count > MAX_SUMMARY_ROWS)
        HTML(page, "<p>Showing $ of $: those with $.</p>", report_number(report, MAX_SUMMARY_ROWS),
             report_number(report, tally->rows.count), layout->order);
    if (tally->is_full)
        HTML(page,
             "<p class=\"warning\">Only the first $ were counted. Make a report for a shorter "
             "time to see the later ones.</p>",
             report_number(report, MAX_TALLY_ROWS));
    HTML(page, "<table><thead><tr><th>$</th><th class=\"wide\">$</th>", layout->heading,
         layout->names_heading);
    for (size_t i = 0; i < TALLY_COUNTS; i++)
        if (layout->columns[i].title)
            HTML(page, "<th class=\"$\">$</th>", class_of(&layout->columns[i]),
                 layout->columns[i].title);
    buffer_puts(page, "<th class=\"dates wide\">Dates</th></tr></thead><tbody>\n");
    for (size_t i = 0; i < tally->rows.count && i < MAX_SUMMARY_ROWS; i++)
        append_row(report, table, tally->rows.items[i], page);
    buffer_puts(page, "</tbody></table></div>\n");
}

void overview_append(const struct report *report, struct buffer *page)
{
    if (report->erased > 0)
        HTML(page,
             "<p class=\"warning\">The credentials, destinations and refusals of $ are missing "
             "here and from the exceptions.</p>\n",
             report_counted(report, report->erased, "erased task"));
    if (report->exception_counts[EXCEPTION_PARTIAL_TRAFFIC] > 0)
        HTML(page, "<p class=\"warning\">The traffic of $ is not fully recorded.</p>\n",
             report_counted(report, report->exception_counts[EXCEPTION_PARTIAL_TRAFFIC], "task"));
    for (enum summary_table table = 0; table < SUMMARY_TABLE_COUNT; table++)
        append_table(report, table, page);
}
