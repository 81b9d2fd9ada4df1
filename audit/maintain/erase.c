#include "audit/maintain/erase.h"

#include <string.h>

#include "audit/format/stub.h"
#include "audit/maintain/erase_archive.h"
#include "audit/store/archived.h"
#include "base/clock.h"

struct erase_step {
    struct erase_plan *plan;
    const struct erase_source *source;
    struct planned_erasure *erasure;
    /* Set in the log's turn. */
    uint64_t seq;
    bool has_deleted_snapshot;
};

/* From the last stub to the first, since each holds the digest of the next. Returns the heads. */
static json_t *complete_stubs(const struct erase_step *step)
{
    json_t *heads = json_array();
    char next[SHA256_HEX_SIZE] = "";
    char alone[SHA256_HEX_SIZE];
    for (size_t i = step->erasure->stubs.count; i-- > 0;) {
        struct planned_stub *stub = &step->erasure->stubs.items[i];
        AUTO_JSON *draft = record_parse(stub->line, strlen(stub->line));
        AUTO_BUFFER struct buffer line = {0};
        stub_complete(draft, step->seq, stub->is_of_task && *next ? next : NULL, &line);
        stub->line = arena_strdup(&step->plan->arena, line.data);
        sha256_hex(line.data, line.length, stub->is_of_task ? next : alone);
        if (!stub->is_of_task)
            json_array_insert_new(heads, 0, json_string(alone));
    }
    if (*next)
        json_array_insert_new(heads, 0, json_string(next));
    return heads;
}

/* The archive record has a digest of the lines that it kept, so a change to them needs a new one.
 */
static int replace_lines(const struct erase_step *step, struct store *store, json_t *record,
                         struct error *err)
{
    uint64_t first_live = 0;
    bool changes_kept = false;
    if (store_first_live(store, &first_live, err) < 0)
        return -1;
    LIST_EACH (stub, step->erasure->stubs) {
        if (sql_run(&store->sql, "UPDATE records SET line = ? WHERE seq = ?",
                    SQL_VALUES(SQL_TEXT(stub->line), SQL_INTEGER(stub->seq)), err) < 0)
            return -1;
        changes_kept |= stub->seq < first_live;
    }
    if (!changes_kept)
        return 0;
    struct segment rest;
    char root[SHA256_HEX_SIZE];
    if (store_segment(store, first_live, &rest, err) < 0)
        return -1;
    segment_format_root(&rest.before, root);
    json_object_set_new(record, "kept",
                        json_pack("{s:s, s:s}", "root", root, "sha256", rest.kept_sha256));
    return 0;
}

/* 1 where a task that is not erased, here or in an archive, has the snapshot; 0; or -1. */
static int is_snapshot_needed(const struct erase_step *step, struct store *store, struct error *err)
{
    const struct erase_plan *plan = step->plan;
    const char *digest = step->erasure->snapshot;
    if (json_get_integer(plan->snapshot_uses, digest) > 0)
        return 1;
    int found = store_archives_name_snapshot(store, digest, err);
    if (found != 0)
        return found;
    return sql_run(&store->sql,
                   "SELECT 1 FROM records WHERE seq >= ? AND instr(line, ?)"
                   " AND instr(line, '\"state\":\"created\"')",
                   SQL_VALUES(SQL_INTEGER(plan->verified_size), SQL_TEXT(digest)), err);
}

/* A policy names paths and hosts, and one may have been written for this task alone. */
static int drop_snapshot(struct erase_step *step, struct store *store, json_t *record,
                         struct error *err)
{
    const struct planned_erasure *erasure = step->erasure;
    const char *digest = erasure->snapshot;
    json_t *uses = step->plan->snapshot_uses;
    if (!step->source->path)
        json_object_set_new(uses, digest, json_integer(json_get_integer(uses, digest) - 1));
    else if (store_forget_archived_snapshot(store, digest, step->source->segment.end,
                                            erasure->created_seq, err) < 0 ||
             store_sign_archived_snapshots(store, record, err) < 0)
        return -1;
    int is_needed = is_snapshot_needed(step, store, err);
    if (is_needed != 0)
        return is_needed;
    step->has_deleted_snapshot = true;
    json_object_set_new(record, "snapshot", json_string(digest));
    return sql_run(&store->sql, "DELETE FROM snapshots WHERE sha256 = ?",
                   SQL_VALUES(SQL_TEXT(digest)), err);
}

static int erase_in_turn(void *context, struct log_turn *turn, struct error *err)
{
    struct erase_step *step = context;
    const struct erase_request *request = step->plan->request;
    const struct erase_source *source = step->source;
    char now[TIMESTAMP_SIZE];
    clock_timestamp(now);
    step->seq = turn->seq;
    turn->record =
        json_pack("{s:s, s:s, s:s, s:s, s:s, s:o, s:I, s:o}", "type", ERASURE_TYPE, "time", now,
                  "tenant_name", request->tenant, "erased_task", step->erasure->task, "reason",
                  request->reason, "caller", json_deep_copy(request->caller), "stubs",
                  (json_int_t)step->erasure->stubs.count, "heads", complete_stubs(step));
    if (source->path)
        json_object_set_new(
            turn->record, "archive",
            json_pack("{s:I, s:I, s:o}", "first", (json_int_t)source->segment.before.size, "end",
                      (json_int_t)source->segment.end, "file", json_text(source->path)));
    else if (replace_lines(step, turn->store, turn->record, err) < 0)
        return -1;
    return step->erasure->snapshot && drop_snapshot(step, turn->store, turn->record, err) < 0 ? -1
                                                                                              : 0;
}

static int commit_erasures(struct audit_log *log, struct erase_plan *plan,
                           const struct erase_source *source, json_t *done, struct error *err)
{
    LIST_EACH (erasure, source->erasures) {
        struct erase_step step = {plan, source, erasure};
        plan->has_begun = true;
        if (audit_log_change(log, erase_in_turn, &step, err) < 0)
            return -1;
        json_array_append_new(
            done, json_pack("{s:I, s:s, s:I, s:o, s:s?}", "record", (json_int_t)step.seq, "task",
                            erasure->task, "stubs", (json_int_t)erasure->stubs.count, "archive",
                            json_message(source->path), "snapshot",
                            step.has_deleted_snapshot ? erasure->snapshot : NULL));
    }
    return 0;
}

/* The new file is begun first, so that a folder that cannot be written leaves no record. */
static int erase_from_archive(struct audit_log *log, struct erase_plan *plan,
                              const struct erase_source *source, json_t *done, struct error *err)
{
    AUTO_PENDING_FILE struct pending_file file = PENDING_FILE_NONE;
    if (source->erasures.count == 0)
        return 0;
    if (erase_archive_begin(source, &file, err) < 0 ||
        commit_erasures(log, plan, source, done, err) < 0)
        return -1;
    if (erase_archive_replace(plan, source, &file, err) < 0)
        return error_remedy(err, "%s still has the text, so run the command again", source->path);
    return 0;
}

static void list_shared_snapshots(struct erase_plan *plan, const struct erase_source *source,
                                  const json_t *done)
{
    LIST_EACH (erasure, source->erasures) {
        bool is_deleted = false;
        for (size_t i = 0; erasure->snapshot && i < json_array_size(done); i++) {
            const char *deleted = json_get_string(json_array_get(done, i), "snapshot");
            is_deleted |= deleted && strcmp(deleted, erasure->snapshot) == 0;
        }
        if (!is_deleted)
            erase_plan_leave(plan, "policy", erasure->snapshot);
    }
}

int audit_erase(struct audit_log *log, struct erase_plan *plan, json_t *done, struct error *err)
{
    LIST_EACH (archive, plan->archives)
        if (erase_from_archive(log, plan, archive, done, err) < 0)
            return error_classify(err, ERROR_AUDIT_UNAVAILABLE);
    if (commit_erasures(log, plan, &plan->live, done, err) < 0)
        return -1;
    LIST_EACH (archive, plan->archives)
        list_shared_snapshots(plan, archive, done);
    list_shared_snapshots(plan, &plan->live, done);
    return 0;
}
