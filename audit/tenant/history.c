#include "audit/tenant/history.h"

#include <sys/param.h>

#include "audit/format/record.h"
#include "audit/query/summary.h"
#include "audit/store/archived.h"
#include "audit/store/tenant_index.h"
#include "base/text.h"

struct history_page {
    struct store *store;
    const char *tenant;
    uint64_t limit;
    json_t *tasks;
    size_t bytes;
    uint64_t oldest; /* the first record of the last task listed */
    bool has_more;
};

/* A new record. The index only finds it, so one of another tenant is damage. */
static json_t *read_record(struct history_page *page, uint64_t seq, struct error *err)
{
    AUTO_BUFFER struct buffer line = {0};
    if (store_line(page->store, seq, &line, err) < 0)
        return NULL;
    page->bytes += line.length;
    AUTO_JSON *record = record_parse(buffer_text(&line), line.length);
    if (record_name(record, "task") && text_equal(record_name(record, "tenant"), page->tenant))
        return json_incref(record);
    error_coded(err, ERROR_AUDIT_DAMAGED,
                "the log's index disagrees with its records; run 'sealcell audit verify'");
    return NULL;
}

/* The first record in each state is the transition to it, so a cell's commands are not read. */
static int add_later_states(struct history_page *page, const char *task, struct summary *summary,
                            struct error *err)
{
    struct sql *sql = &page->store->sql;
    AUTO_ROW sqlite3_stmt *row = NULL;
    int more = sql_query(sql,
                         "SELECT min(seq) FROM task_records WHERE task = ? AND tenant = ?"
                         " AND state <> 'created' GROUP BY state ORDER BY 1",
                         SQL_VALUES(SQL_TEXT(task), SQL_TEXT(page->tenant)), &row, err);
    for (; more > 0; more = sql_next(sql, row, err)) {
        AUTO_JSON *record = read_record(page, sql_integer(row, 0), err);
        if (!record)
            return -1;
        summary_add(summary, record);
    }
    return more;
}

static json_t *describe(const struct summary *summary, const json_t *created)
{
    static const char *const shown[] = {"time",           "state",   "reason", "exit_code",
                                        "signal",         "backend", "policy", "command",
                                        "command_digest", "labels",  "caller", "cell"};
    json_t *task = json_pack("{s:O}", "task_id", json_object_get(created, "task"));
    for (size_t i = 0; i < COUNT_OF(shown); i++)
        if (json_object_get(summary->fields, shown[i]))
            json_object_set(task, shown[i], json_object_get(summary->fields, shown[i]));
    if (json_object_get(created, "erased_by"))
        json_object_set_new(task, "erased", json_true());
    return task;
}

static int add_task(struct history_page *page, uint64_t seq, struct error *err)
{
    AUTO_JSON *created = read_record(page, seq, err);
    if (!created)
        return -1;
    AUTO_SUMMARY struct summary summary;
    summary_start(&summary);
    summary_add(&summary, created);
    if (add_later_states(page, record_name(created, "task"), &summary, err) < 0)
        return -1;
    page->oldest = seq;
    return json_array_append_new(page->tasks, describe(&summary, created));
}

/* `query` gives the seq of each `created` record in a range, the newest first. */
static int add_tasks(struct history_page *page, const char *query, uint64_t first, uint64_t end,
                     struct error *err)
{
    struct sql *sql = &page->store->sql;
    AUTO_ROW sqlite3_stmt *row = NULL;
    if (page->has_more || first >= end)
        return 0;
    int more = sql_query(sql, query,
                         SQL_VALUES(SQL_TEXT(page->tenant), SQL_INTEGER(first), SQL_INTEGER(end)),
                         &row, err);
    for (; more > 0; more = sql_next(sql, row, err)) {
        page->has_more =
            json_array_size(page->tasks) == page->limit || page->bytes > MAX_HISTORY_PAGE_BYTES;
        if (page->has_more)
            return 0;
        if (add_task(page, sql_integer(row, 0), err) < 0)
            return -1;
    }
    return more;
}

int tenant_history(struct store *store, const char *tenant, uint64_t before, uint64_t limit,
                   json_t **out, struct error *err)
{
    static const char numbered[] =
        "SELECT seq FROM tenant_records t WHERE tenant = ? AND seq >= ? AND seq < ? AND opens_task"
        " AND EXISTS (SELECT 1 FROM records WHERE seq = t.seq) ORDER BY tenant_seq DESC";
    /* This one reads every tenant's rows. An archived task has none with task_seq 0. */
    static const char older[] =
        "SELECT seq FROM task_records WHERE tenant = ? AND seq >= ? AND seq < ? AND task_seq = 0"
        " ORDER BY seq DESC";
    AUTO_JSON *tasks = json_array();
    struct history_page page = {store, tenant, limit, tasks};
    uint64_t numbered_from = 0;
    uint64_t first_live = 0;
    uint64_t size = 0;
    if (store_size(store, &size, err) < 0 || store_first_live(store, &first_live, err) < 0 ||
        tenant_index_numbered_from(store, &numbered_from, err) < 0 ||
        add_tasks(&page, numbered, numbered_from, MIN(before, size), err) < 0 ||
        add_tasks(&page, older, 0, MIN(before, numbered_from), err) < 0)
        return -1;
    *out = json_pack("{s:O, s:o, s:b}", "tasks", tasks, "next",
                     page.has_more ? json_integer((json_int_t)page.oldest) : json_null(),
                     "archived", first_live > 0);
    return 0;
}

/* It leaves room for the rest within the cap on a task id. */
const char *sandbox_id_stem(struct arena *arena, const char *cell)
{
    return arena_printf(arena, "%.96s", cell);
}

/* A client may give a task such an id too, so the record decides. */
int tenant_newest_sandbox(struct store *store, const char *tenant, const char *cell,
                          struct buffer *task, struct error *err)
{
    const char *stem = sandbox_id_stem(&store->arena, cell);
    struct history_page page = {store, tenant};
    AUTO_ROW sqlite3_stmt *row = NULL;
    int more = sql_query(&store->sql,
                         "SELECT seq FROM task_records WHERE " SQL_IS_SANDBOX_ID
                         " AND tenant = ?2 AND task_seq = 0 ORDER BY seq DESC",
                         SQL_VALUES(SQL_TEXT(stem), SQL_TEXT(tenant)), &row, err);
    for (; more > 0; more = sql_next(&store->sql, row, err)) {
        AUTO_JSON *created = read_record(&page, sql_integer(row, 0), err);
        if (!created)
            return -1;
        if (text_equal(record_name(json_object_get(created, "cell"), "id"), cell)) {
            buffer_puts(task, record_name(created, "task"));
            return 0;
        }
    }
    return more;
}
