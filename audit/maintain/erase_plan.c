/*
 * An erasure covers the task's own records, a cell's later sandboxes and a task's replays, each of
 * which gets its own erasure record. It also covers `store` records that could name the task's
 * files: a cell's failed forks and removals, the task's undos, and a project's other records once
 * no unerased task names that folder.
 *
 * The policy snapshot goes unless an unerased task, archived or not, ran under it. A snapshot from
 * before an archive that 0.1.0 made always stays, since that archive's tasks are not indexed.
 */
#include "audit/maintain/erase_plan.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "audit/format/stub.h"
#include "audit/maintain/carried.h"
#include "audit/maintain/erase_inputs.h"
#include "audit/store/archived.h"
#include "audit/tenant/history.h"
#include "base/fs/fd.h"
#include "base/text.h"

#define PROJECTS_TENANT "default" /* only the command line has projects */

enum {
    MAX_HEADS = 500 /* in one erasure record, which has a cap on its size */
};

/* One of our tasks' records. An archive that covers it has its text, if it was made in time. */
struct record_place {
    uint64_t seq, whole_until;
};

struct erase_survey {
    struct erase_plan *plan;
    struct erase_source *source;
    struct store store;
    struct record_facts facts;
    json_t *undos;           /* by id, the task that each undid, directly or not */
    json_t *projects;        /* by path, one of our tasks that had it */
    json_t *others_projects; /* the paths that tasks which stay whole had */
    json_t *project_records; /* [[path, seq, draft]], whose fate depends on all the tasks */
    json_t *sandboxes;    /* by id, the last seq of each unerased task named as a later sandbox */
    uint64_t recorded_at; /* any later record may be a replay's; UINT64_MAX with no recording */
    LIST(struct record_place) places;
    json_t *archive_records, *done_archives;
};

void erase_plan_free(struct erase_plan *plan)
{
    LIST_EACH (archive, plan->archives)
        fd_close(&archive->fd);
    json_t *owned[] = {plan->tasks, plan->snapshot_uses, plan->carried, plan->left, plan->projects};
    for (size_t i = 0; i < COUNT_OF(owned); i++)
        json_decref(owned[i]);
    arena_free(&plan->arena);
}

void erase_plan_leave(struct erase_plan *plan, const char *kind, const char *name)
{
    AUTO_JSON *item =
        name ? json_pack("{s:s, s:o}", "kind", kind, "name", json_message(name)) : NULL;
    for (size_t i = 0; i < json_array_size(plan->left); i++)
        if (json_equal(json_array_get(plan->left, i), item))
            return;
    if (item)
        json_array_append(plan->left, item);
}

static struct planned_erasure *erasure_for(struct erase_survey *survey, const char *task,
                                           bool is_of_task)
{
    struct erase_source *source = survey->source;
    struct arena *arena = &survey->plan->arena;
    for (size_t i = source->erasures.count; i-- > 0;) {
        struct planned_erasure *erasure = &source->erasures.items[i];
        if (text_equal(erasure->task, task) && (is_of_task || erasure->heads < MAX_HEADS))
            return erasure;
    }
    LIST_PUSH(arena, source->erasures, {.task = arena_strdup(arena, task)});
    return &source->erasures.items[source->erasures.count - 1];
}

static struct planned_erasure *plan_stub(struct erase_survey *survey, const char *task,
                                         uint64_t seq, const json_t *draft)
{
    AUTO_BUFFER struct buffer line = {0};
    struct arena *arena = &survey->plan->arena;
    bool is_of_task = json_object_get(draft, "task");
    struct planned_erasure *erasure = erasure_for(survey, task, is_of_task);
    json_append_canonical(&line, draft);
    erasure->heads += !is_of_task;
    LIST_PUSH(arena, erasure->stubs, {seq, is_of_task, arena_strdup(arena, line.data)});
    return erasure;
}

static bool is_ours(const struct erase_survey *survey, const char *task)
{
    return task && json_object_get(survey->plan->tasks, task);
}

/* A cell's later sandboxes are the same cell, and a replay repeats its original's command. */
static void note_relatives(struct erase_survey *survey, const json_t *created)
{
    struct erase_plan *plan = survey->plan;
    const char *task = survey->facts.task.data;
    const json_t *cell = json_object_get(created, "cell");
    const char *cell_id = record_name(cell, "id");
    if (is_ours(survey, task) || is_ours(survey, cell_id) ||
        is_ours(survey, record_name(json_object_get(created, "replay"), "task")))
        json_object_set_new(plan->tasks, task, json_string(cell_id ? cell_id : task));
    else if (is_ours(survey, record_name(json_object_get(cell, "forked_from"), "task_id")))
        erase_plan_leave(plan, "fork", cell_id);
}

static void visit_created(struct erase_survey *survey, const char *line, size_t length)
{
    struct erase_plan *plan = survey->plan;
    const struct record_facts *facts = &survey->facts;
    struct json_slice cell, project, replay;
    const struct json_wanted wanted[] = {
        {"cell", &cell}, {"project", &project}, {"replay", &replay}};
    json_slice_members((struct json_slice){line, length}, wanted, COUNT_OF(wanted));
    bool is_of_tenant = text_equal(facts->tenant.data, plan->request->tenant);
    if (is_of_tenant && (cell.at || replay.at)) {
        AUTO_JSON *created = record_parse(line, length);
        note_relatives(survey, created);
    }
    AUTO_BUFFER struct buffer path = {0};
    if (json_slice_text(project, &path))
        json_object_set_new(is_of_tenant && is_ours(survey, facts->task.data)
                                ? survey->projects
                                : survey->others_projects,
                            buffer_text(&path), json_string(facts->task.data));
    const char *digest = buffer_text(&facts->policy_digest);
    if (!survey->source->path && !erasure_is_stub(line, length))
        json_object_set_new(plan->snapshot_uses, digest,
                            json_integer(json_get_integer(plan->snapshot_uses, digest) + 1));
}

static void visit_our_record(struct erase_survey *survey, const char *line, size_t length)
{
    const struct record_facts *facts = &survey->facts;
    struct erase_plan *plan = survey->plan;
    AUTO_JSON *record = record_parse(line, length);
    AUTO_JSON *draft = stub_draft(line, length);
    if (facts->is_transition) {
        erase_plan_leave(plan, "workspace",
                         record_name(json_object_get(record, "workspace"), "name"));
        erase_plan_leave(plan, "project", record_name(record, "project"));
    }
    if (json_is_object(json_object_get(record, "recording")))
        survey->recorded_at = MIN(survey->recorded_at, facts->seq);
    uint64_t erased_by = stub_erased_by(line, length);
    if (draft || erased_by)
        LIST_PUSH(&plan->arena, survey->places, {facts->seq, draft ? UINT64_MAX : erased_by});
    if (!draft)
        return;
    struct planned_erasure *erasure = plan_stub(survey, facts->task.data, facts->seq, draft);
    if (facts->state == STATE_CREATED) {
        erasure->snapshot = arena_strdup(&plan->arena, buffer_text(&facts->policy_digest));
        erasure->created_seq = facts->seq;
    }
}

/* The message of a failed fork or removal may name one of the cell's files. */
static void visit_cell_failure(struct erase_survey *survey, const json_t *record,
                               const json_t *draft)
{
    const char *parent = record_name(json_object_get(record, "forked"), "cell_id");
    const char *cell = is_ours(survey, parent) ? parent : record_name(record, "name");
    if (draft && is_ours(survey, cell) &&
        text_equal(record_name(record, "tenant_name"), survey->plan->request->tenant))
        plan_stub(survey, cell, survey->facts.seq, draft);
}

/* An undo lists the paths that its task changed. Any record of a project has the folder's path. */
static void visit_project_record(struct erase_survey *survey, const json_t *record, json_t *draft)
{
    const char *undone = record_name(record, "undone");
    const char *task = is_ours(survey, undone) ? undone : NULL;
    if (!task && undone)
        task = json_get_string(survey->undos, undone);
    const char *path = record_name(record, "name");
    if (task && draft)
        plan_stub(survey, task, survey->facts.seq, draft);
    else if (draft && path && json_object_get(survey->projects, path))
        json_array_append_new(survey->project_records,
                              json_pack("[s, I, O]", path, (json_int_t)survey->facts.seq, draft));
    if (task)
        json_object_set_new(survey->undos, record_name(record, "undo"), json_string(task));
}

static void visit_store_record(struct erase_survey *survey, const char *line, size_t length)
{
    AUTO_JSON *record = record_parse(line, length);
    AUTO_JSON *draft = stub_draft(line, length);
    const char *kind = record_name(record, "kind");
    if (text_equal(kind, "cell") && json_object_get(record, "message"))
        visit_cell_failure(survey, record, draft);
    else if (text_equal(kind, "project") &&
             text_equal(survey->plan->request->tenant, PROJECTS_TENANT))
        visit_project_record(survey, record, draft);
}

static void plan_project_records(struct erase_survey *survey)
{
    for (size_t i = 0; i < json_array_size(survey->project_records); i++) {
        const json_t *item = json_array_get(survey->project_records, i);
        const char *path = json_string_value(json_array_get(item, 0));
        if (!json_object_get(survey->others_projects, path))
            plan_stub(survey, json_get_string(survey->projects, path),
                      (uint64_t)json_integer_value(json_array_get(item, 1)),
                      json_array_get(item, 2));
    }
    json_array_clear(survey->project_records);
}

static void visit_log_record(struct erase_survey *survey, const char *line, size_t length)
{
    AUTO_JSON *record = record_parse_small(line, length);
    const json_t *archive = json_object_get(record, "archive");
    bool is_of_tenant = text_equal(survey->facts.tenant.data, survey->plan->request->tenant);
    const char *erased = is_of_tenant ? record_name(record, "erased_task") : NULL;
    if (text_equal(survey->facts.type.data, ARCHIVE_TYPE))
        json_array_append(survey->archive_records, record);
    else if (archive && is_ours(survey, erased))
        json_array_append(survey->done_archives, json_object_get(archive, "end"));
    if (erased)
        json_object_del(survey->sandboxes, erased);
    carried_note(survey->plan->carried, &survey->store, line, length);
}

int erase_check_in_tree(struct store *store, const struct erase_source *archive, const char *line,
                        size_t length, struct error *err)
{
    AUTO_RECORD_FACTS struct record_facts facts = {0};
    const struct hash leaf = record_leaf(line, length);
    struct hash stored;
    if (record_read(line, length, &facts, err) < 0 ||
        store_subtree(store, facts.seq, 0, &stored, err) < 0)
        return -1;
    if (hash_equal(&leaf, &stored))
        return 0;
    return error_coded(err, ERROR_AUDIT_DAMAGED, "record %" PRIu64 " in %s is not the log's",
                       facts.seq, archive->path);
}

static int visit(void *context, uint64_t seq, const char *line, size_t length, struct error *err)
{
    struct erase_survey *survey = context;
    const struct record_facts *facts = &survey->facts;
    bool is_kept = seq < survey->source->segment.before.size;
    if (record_read(line, length, &survey->facts, err) < 0 ||
        (is_kept && erase_check_in_tree(&survey->store, survey->source, line, length, err) < 0))
        return -1;
    const char *type = facts->type.data;
    if (facts->state == STATE_CREATED)
        visit_created(survey, line, length);
    if (facts->task.length > 0) {
        if (text_equal(facts->tenant.data, survey->plan->request->tenant) &&
            is_ours(survey, facts->task.data))
            visit_our_record(survey, line, length);
    } else if (text_equal(type, "store")) {
        visit_store_record(survey, line, length);
    } else if (!survey->source->path &&
               (text_equal(type, ARCHIVE_TYPE) || text_equal(type, ERASURE_TYPE))) {
        visit_log_record(survey, line, length);
    }
    return 0;
}

/* Verify first: otherwise the erasure record would vouch for lines that were tampered with. */
static int survey_source(struct erase_survey *survey, struct erase_source *source,
                         struct error *err)
{
    AUTO_VERDICT struct verdict verdict = {0};
    const struct verify_request request = {.state_dir = survey->plan->request->state_dir,
                                           .export_fd = source->fd,
                                           .is_archive = source->path,
                                           .visit = visit,
                                           .context = survey};
    survey->source = source;
    if (audit_verify(&request, &verdict, err) < 0)
        return -1;
    if (verdict.damage != DAMAGE_NONE)
        return error_coded(err, ERROR_AUDIT_DAMAGED,
                           "nothing was erased, since %s does not verify (%s): %s",
                           source->path ? source->path : "the log", damage_name(verdict.damage),
                           verdict.problem.message);
    if (source->path && verdict.records != source->segment.end)
        return error_coded(err, ERROR_INVALID_USAGE,
                           "%s has several archives joined; erase from each one's own file",
                           source->path);
    if (verdict.erasures.count + source->erasures.count > MAX_ERASURES)
        return error_coded(err, ERROR_TOO_LARGE,
                           "the log has reached the cap of %d erasures; archive its older part",
                           MAX_ERASURES);
    plan_project_records(survey);
    survey->plan->verified_size = verdict.records;
    return 0;
}

static int survey_all(struct erase_survey *survey, struct error *err)
{
    struct erase_plan *plan = survey->plan;
    if (erase_open_archives(plan, &survey->store, err) < 0)
        return -1;
    LIST_EACH (archive, plan->archives) {
        if (survey_source(survey, archive, err) < 0)
            return -1;
        json_array_append_new(survey->done_archives,
                              json_integer((json_int_t)archive->segment.end));
    }
    return survey_source(survey, &plan->live, err);
}

/* Also notes the task's last record, which is all that the index has of an archived task. */
static int check_is_over(struct erase_survey *survey, const char *task, struct error *err)
{
    const char *tenant = survey->plan->request->tenant;
    AUTO_ROW sqlite3_stmt *row = NULL;
    int found = sql_query(&survey->store.sql,
                          "SELECT state, seq FROM task_records"
                          " WHERE task = ? AND tenant = ? ORDER BY task_seq DESC",
                          SQL_VALUES(SQL_TEXT(task), SQL_TEXT(tenant)), &row, err);
    if (found < 0)
        return -1;
    if (!found)
        return error_coded(
            err, ERROR_UNKNOWN_TASK,
            "the log has no task '%s' of tenant '%s'; 'sealcell audit log' lists the tasks", task,
            tenant);
    if (state_from_name(sql_bytes(row, 0, NULL)) != STATE_DESTROYED)
        return error_coded(err, ERROR_TASK_UNFINISHED,
                           "task '%s' is %s, and only a destroyed task can be erased; wait for it, "
                           "cancel it, or run 'sealcell recover'",
                           task, sql_bytes(row, 0, NULL));
    LIST_PUSH(&survey->plan->arena, survey->places, {sql_integer(row, 1), UINT64_MAX});
    return 0;
}

/* Only the index knows of a later sandbox that is wholly in an archive which was not given. */
static int find_sandboxes(struct erase_survey *survey, struct error *err)
{
    const struct erase_request *request = survey->plan->request;
    const char *stem = sandbox_id_stem(&survey->plan->arena, request->task);
    struct sql *sql = &survey->store.sql;
    AUTO_ROW sqlite3_stmt *row = NULL;
    int more = sql_query(sql,
                         "SELECT task, max(seq) FROM task_records WHERE " SQL_IS_SANDBOX_ID
                         " AND tenant = ?2 GROUP BY task",
                         SQL_VALUES(SQL_TEXT(stem), SQL_TEXT(request->tenant)), &row, err);
    for (; more > 0; more = sql_next(sql, row, err))
        json_object_set_new(survey->sandboxes, sql_bytes(row, 0, NULL),
                            json_integer((json_int_t)sql_integer(row, 1)));
    return more;
}

static bool may_have_text(const struct erase_survey *survey, const json_t *archive_record)
{
    uint64_t seq = 0, first = 0, end = 0;
    if (!record_count(archive_record, "seq", &seq) ||
        !record_count(archive_record, "first", &first) ||
        !record_count(archive_record, "end", &end))
        return false;
    for (size_t i = 0; i < json_array_size(survey->done_archives); i++)
        if (json_number_value(json_array_get(survey->done_archives, i)) == (double)end)
            return false;
    LIST_EACH (place, survey->places)
        if (place->seq >= first && place->seq < end && seq < place->whole_until)
            return true;
    return end > survey->recorded_at;
}

/* Returns the name of the oldest, or NULL. */
static const char *list_other_archives(struct erase_survey *survey)
{
    const char *name = NULL, *sandbox = NULL;
    const json_t *last = NULL;
    json_object_foreach (survey->sandboxes, sandbox, last)
        LIST_PUSH(&survey->plan->arena, survey->places,
                  {(uint64_t)json_integer_value(last), UINT64_MAX});
    for (size_t i = 0; i < json_array_size(survey->archive_records); i++) {
        const json_t *record = json_array_get(survey->archive_records, i);
        if (!may_have_text(survey, record))
            continue;
        AUTO_BUFFER struct buffer file = {0};
        json_bytes_decode(json_object_get(record, "file"), &file);
        name = name ? name : arena_strdup(&survey->plan->arena, buffer_text(&file));
        erase_plan_leave(survey->plan, "archive", buffer_text(&file));
    }
    return name;
}

static void list_own_projects(const struct erase_survey *survey)
{
    const char *path = NULL;
    const json_t *task = NULL;
    json_object_foreach (survey->projects, path, task)
        if (!json_object_get(survey->others_projects, path))
            json_array_append_new(survey->plan->projects, json_string(path));
}

static int make_plan(struct erase_survey *survey, struct error *err)
{
    struct erase_plan *plan = survey->plan;
    const struct erase_request *request = plan->request;
    const char *task = NULL;
    const json_t *cell = NULL;
    if (store_open_for_reading(&survey->store, request->state_dir, err) < 0 ||
        check_is_over(survey, request->task, err) < 0 || find_sandboxes(survey, err) < 0 ||
        survey_all(survey, err) < 0)
        return -1;
    /* The survey may have seen a task that began after the store was opened. */
    if (sql_script(&survey->store.sql, "COMMIT; BEGIN", err) < 0)
        return -1;
    json_object_foreach (plan->tasks, task, cell)
        if (check_is_over(survey, task, err) < 0)
            return -1;
    list_own_projects(survey);
    const char *archive = list_other_archives(survey);
    if (archive && plan->archives.count == 0 && plan->live.erasures.count == 0 &&
        store_check_not_archived(&survey->store, request->tenant, request->task, err) < 0)
        return error_coded(err, ERROR_ARCHIVED_TASK,
                           "task '%s' was moved to the archive %s; pass that file with --archive",
                           request->task, archive);
    return 0;
}

int erase_plan_make(const struct erase_request *request, struct erase_plan *out, struct error *err)
{
    *out = (struct erase_plan){.request = request,
                               .live.fd = -1,
                               .tasks = json_object(),
                               .snapshot_uses = json_object(),
                               .carried = json_array(),
                               .left = json_array(),
                               .projects = json_array()};
    json_object_set_new(out->tasks, request->task, json_string(request->task));
    struct erase_survey survey = {.plan = out, .recorded_at = UINT64_MAX};
    json_t **objects[] = {&survey.undos, &survey.projects, &survey.others_projects,
                          &survey.sandboxes};
    json_t **arrays[] = {&survey.project_records, &survey.archive_records, &survey.done_archives};
    AUTO_JSON *owner = json_array();
    for (size_t i = 0; i < COUNT_OF(objects); i++)
        json_array_append_new(owner, *objects[i] = json_object());
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        json_array_append_new(owner, *arrays[i] = json_array());
    int result = make_plan(&survey, err);
    store_close(&survey.store);
    record_facts_free(&survey.facts);
    return result;
}
