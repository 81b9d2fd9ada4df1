/* `sealcell audit show`: one task's records as a timeline. */
#include <inttypes.h>
#include <string.h>

#include "audit/format/erasure.h"
#include "audit/format/record.h"
#include "audit/store/archived.h"
#include "base/text.h"
#include "programs/sealcell/audit/query.h"
#include "programs/sealcell/audit/timeline/events.h"
#include "programs/sealcell/audit/timeline/timeline.h"
#include "programs/sealcell/cli/output.h"
#include "programs/sealcell/cli/tenant_flag.h"

struct task_search {
    const char *task, *tenant;
    struct buffer spelling; /* of the task in a canonical line, to skip the others unparsed */
    struct summary found;
    json_t *later; /* of a cell: the first records of its later sandboxes, and acts on its files */
    json_t *erasures;
    const char *other_tenant;
    struct arena *arena;
};

static bool concerns_cell(const struct task_search *search, const json_t *record)
{
    const json_t *cell = json_object_get(record, "cell");
    const char *parent = json_get_string(json_object_get(record, "forked"), "cell_id");
    if (record_state(record) == STATE_CREATED)
        return text_equal(record_name(record, "tenant"), search->tenant) &&
               text_equal(json_get_string(cell, "id"), search->task);
    return text_equal(record_name(record, "kind"), "cell") &&
           text_equal(record_name(record, "phase"), "done") &&
           text_equal(record_name(record, "tenant_name"), search->tenant) &&
           (text_equal(record_name(record, "name"), search->task) ||
            text_equal(parent, search->task));
}

static bool erases_task(const struct task_search *search, const json_t *record)
{
    return text_equal(record_name(record, "type"), ERASURE_TYPE) &&
           text_equal(record_name(record, "tenant_name"), search->tenant) &&
           text_equal(record_name(record, "erased_task"), search->task);
}

/* It reads every line, because an edited index could leave some of the task's out. */
static int take_line(void *context, uint64_t seq, const char *line, size_t length,
                     struct error *err)
{
    struct task_search *search = context;
    if (line[0] == '{' && !memmem(line, length, search->spelling.data, search->spelling.length))
        return 0;
    AUTO_JSON *record = summary_parse_record(seq, line, length, err);
    uint64_t place = 0;
    if (!record)
        return -1;
    if (!text_equal(record_name(record, "task"), search->task)) {
        if (concerns_cell(search, record))
            json_array_append(search->later, record);
        if (erases_task(search, record))
            json_array_append(search->erasures, record);
        return 0;
    }
    if (!text_equal(record_name(record, "tenant"), search->tenant)) {
        if (!search->other_tenant)
            search->other_tenant = arena_strdup(search->arena, record_name(record, "tenant"));
        return 0;
    }
    record_count(record, "task_seq", &place);
    if (place != json_array_size(search->found.records))
        return error_coded(err, ERROR_AUDIT_DAMAGED,
                           "the records of task %s have a gap or a repeat; run 'sealcell audit "
                           "verify'",
                           search->task);
    summary_add(&search->found, record);
    return 0;
}

static int find_task(const struct invocation *invocation, struct task_search *search,
                     struct error *err)
{
    AUTO_STORE struct store store = {0};
    AUTO_JSON *task = json_message(search->task);
    if (!option_value(invocation, "export") && audit_open_store(invocation, &store, err) < 0)
        return -1;
    json_append_canonical(&search->spelling, task);
    int result = audit_each_line(invocation, &store, take_line, search, err);
    buffer_free(&search->spelling);
    if (result == 0 && store.sql.db && json_array_size(search->found.records) == 0)
        return store_check_not_archived(&store, search->tenant, search->task, err);
    return result;
}

static void print_facts(const char *indent, fact_list facts)
{
    LIST_EACH (fact, facts)
        cli_print_line(stdout, "%s%-16s %s", indent, fact->label, fact->text);
}

static void print_cell_history(struct arena *arena, const struct task_search *search)
{
    size_t index;
    json_t *record;
    json_array_foreach (search->later, index, record) {
        if (index == 0)
            cli_print_line(stdout, "Cell %s, outside this task", search->task);
        cli_print_line(stdout, "    %s  %s", cli_field(record, "time"),
                       record_is_transition(record)
                           ? arena_printf(arena, "resumed as task %s", cli_field(record, "task"))
                           : event_describe(arena, record));
    }
    if (index > 0)
        putchar('\n');
}

static void print_timeline(struct arena *arena, const struct task_search *search)
{
    const json_t *records = search->found.records;
    cli_print_line(stdout, "Task %s, tenant %s", search->task, search->tenant);
    print_facts("    ", timeline_answers(arena, &search->found));
    for (size_t i = 0; i < json_array_size(search->erasures); i++) {
        json_t *record = json_array_get(search->erasures, i);
        cli_print_line(stdout, "    %-16s %s  %s", "Erasure", cli_field(record, "time"),
                       event_describe(arena, record));
    }
    putchar('\n');
    print_cell_history(arena, search);
    for (size_t i = 0; i < json_array_size(records); i++) {
        json_t *record = json_array_get(records, i);
        cli_print_line(stdout, "%s  %s  (record %" PRId64 ")", cli_field(record, "time"),
                       timeline_heading(record), json_get_integer(record, "seq"));
        print_facts("    ", timeline_record(arena, record));
    }
}

static int print_found(const struct invocation *invocation, const struct task_search *search)
{
    struct error err;
    if (json_array_size(search->found.records) == 0) {
        error_coded(&err, ERROR_UNKNOWN_TASK, "the log has no task '%s' of tenant '%s'",
                    search->task, search->tenant);
        if (search->other_tenant)
            error_remedy(&err, "try --tenant %s", search->other_tenant);
        else
            error_remedy(&err, "'sealcell audit log' lists the tasks");
        cli_fail(invocation, &err);
        return EXIT_NO;
    }
    if (invocation->json) {
        AUTO_JSON *reply = json_pack("{s:s, s:s, s:O}", "task", search->task, "tenant",
                                     search->tenant, "records", search->found.records);
        if (json_array_size(search->later) > 0)
            json_object_set(reply, "cell_records", search->later);
        if (json_array_size(search->erasures) > 0)
            json_object_set(reply, "erasures", search->erasures);
        cli_print_json(reply);
    } else {
        print_timeline(invocation->arena, search);
    }
    return EXIT_YES;
}

static int run_show(const struct invocation *invocation)
{
    struct error err;
    struct task_search search = {.task = invocation->operands.items[0],
                                 .tenant = read_tenant_flag(invocation, &err),
                                 .arena = invocation->arena};
    if (!search.tenant)
        return cli_fail(invocation, &err);
    AUTO_JSON *later = search.later = json_array();
    AUTO_JSON *erasures = search.erasures = json_array();
    summary_start(&search.found);
    int status = find_task(invocation, &search, &err) < 0 ? cli_fail(invocation, &err)
                                                          : print_found(invocation, &search);
    summary_free(&search.found);
    return status;
}

const struct command audit_show_command = {
    .name = "show",
    .summary = "Show one task's records as a timeline",
    .operands = "TASK",
    .fewest_operands = 1,
    .max_operands = 1,
    .details = "Exits 1 (unknown_task) if the log has no such task. With --json it prints\n"
               "{task, tenant, records}, and 'erasures' for an erased task.",
    .example = "sealcell audit show t-123",
    .options =
        (const struct option_spec[]){
            {"tenant", "NAME", "the task's tenant (default: default)"},
            {"export", "FILE", "read this export ('-' for stdin) instead of the local log"},
            {0},
        },
    .run = run_show,
};
