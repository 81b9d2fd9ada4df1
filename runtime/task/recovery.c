/*
 * A state folder that was copied, restored or moved to another file system has ledgers of tasks
 * that may still run from the original. Those are out_of_reach while their supervisors live, and
 * are then recorded as crashed. For another container's task, telling that takes
 * CAP_DAC_READ_SEARCH or a reboot.
 */
#include "runtime/task/recovery.h"

#include <errno.h>
#include <fcntl.h>

#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"
#include "runtime/egress/leases.h"
#include "runtime/egress/records.h"
#include "runtime/publish/publish.h"
#include "runtime/state/registry.h"
#include "runtime/task/named_workspace.h"
#include "runtime/task/pausing.h"
#include "runtime/task/project.h"
#include "runtime/task/recorder.h"
#include "runtime/task/spare_ledger.h"
#include "runtime/task/teardown.h"
#include "runtime/workspace/private.h"

static const json_t *find_transition(const json_t *records, enum task_state state)
{
    for (size_t i = 0; i < json_array_size(records); i++)
        if (state_from_name(json_get_string(json_array_get(records, i), "state")) == state)
            return json_array_get(records, i);
    return NULL;
}

/* Ledgers are not synced, so after a power cut the log may know more than they do. */
static int restore_ledger(struct ledger *ledger, const json_t *records, struct error *err)
{
    json_t *created = (json_t *)find_transition(records, STATE_CREATED);
    const json_t *resources =
        json_object_get(find_transition(records, STATE_PREPARING), "resources");
    if (!ledger->header && created &&
        ledger_set_header(ledger, json_pack("{s:O}", "created", created), err) < 0)
        return -1;
    for (size_t i = json_array_size(ledger->resources); i < json_array_size(resources); i++)
        if (ledger_add(ledger, json_incref(json_array_get(resources, i)), err) < 0)
            return -1;
    return 0;
}

static void enter_destroying(struct journal *journal, const json_t *records)
{
    const json_t *running = find_transition(records, STATE_RUNNING);
    const json_t *header = journal->ledger->header;
    bool is_copy = backend_ledger_is_a_copy(journal->ledger);
    const char *why = is_copy ? "its supervisor is gone and this ledger is a copy, so only the "
                                "original state folder can say how it ended"
                              : "its supervisor died";
    if (journal->state == STATE_NONE)
        journal_enter(journal, STATE_CREATED, json_incref(json_object_get(header, "created")));
    /* A command that had ended keeps its outcome. */
    if (journal->state != STATE_COLLECTING && state_may_follow(journal->state, STATE_CRASHED))
        journal_enter(journal, STATE_CRASHED,
                      json_pack("{s:s, s:n, s:n, s:s, s:b}", "reason", "crashed", "exit_code",
                                "signal", "message", why, "recovered", true));
    if (journal->state == STATE_CLEANUP_FAILED)
        journal_enter(journal, STATE_QUARANTINED, json_pack("{s:b}", "recovered", true));
    bool has_evidence = journal->state == STATE_DESTROYING || journal->state == STATE_QUARANTINED;
    json_t *record = journal_enter(journal, STATE_DESTROYING,
                                   has_evidence ? NULL : egress_records_totals(journal, false));
    if (!has_evidence) {
        const char *created = json_get_string(find_transition(records, STATE_CREATED), "time");
        json_object_set_new(record, "recording", recorder_recover(journal, created));
        publish_add_lost_evidence(journal->ledger, records, record);
        pausing_inherit_evidence(json_object_get(json_object_get(header, "created"), "cell"),
                                 record);
    }
    json_object_set_new(record, "recovered", json_true());
    json_object_set_new(record, "workspace", named_workspace_recover(journal, running));
    json_object_set_new(record, "kept", pausing_recover(journal));
    task_project_recover(journal, record);
    if (!has_evidence)
        json_object_set_new(record, "message",
                            json_string(is_copy ? why
                                                : "its supervisor died before it had measured the "
                                                  "task and kept its artifacts"));
}

static const struct backend *backend_of(const struct ledger *ledger, struct error *err)
{
    const char *name = json_get_string(json_object_get(ledger->header, "created"), "backend");
    return backend_find(name ? name : "", err);
}

/*
 * What is in reach must go even if that cannot be recorded yet, and a credential can be revoked
 * from anywhere. The ledger stays for the record.
 */
static int release_unrecorded(struct journal *journal)
{
    struct error ignored;
    const struct backend *backend = backend_of(journal->ledger, &ignored);
    if (backend && backend_check_reach(journal->ledger, &ignored) == 0) {
        leases_end_proxy(journal);
        json_decref(named_workspace_recover(journal, NULL));
        json_decref(pausing_recover(journal));
        task_project_recover(journal, NULL);
        leases_end_savers(journal);
        backend->destroy(journal->ledger, &ignored);
    }
    leases_revoke(journal, &ignored);
    return -1;
}

/* The supervisor finished the task, and its last commit failed or was not seen to be synced. */
static int record_saved_end(struct journal *journal, json_t **result, struct error *err)
{
    size_t count = json_array_size(journal->pending);
    AUTO_JSON *end = count > 0 ? json_incref(json_array_get(journal->pending, count - 1)) : NULL;
    if ((end ? journal_commit(journal, err) : audit_log_sync(journal->log, err)) < 0 ||
        teardown_forget(journal, err) < 0)
        return -1;
    if (end)
        *result = json_pack("{s:s, s:O}", "state", state_name(STATE_DESTROYED), "cleanup",
                            json_object_get(end, "cleanup"));
    return 0;
}

/* Sets `result` if there was anything to finish. */
static int recover_task(struct journal *journal, json_t **result, struct error *err)
{
    struct ledger *ledger = journal->ledger;
    AUTO_JSON *records = NULL;
    if (journal_open_log(journal, err) < 0 ||
        audit_log_task_records(journal->log, journal->tenant, journal->task, &records, err) < 0) {
        if (err->code == ERROR_ARCHIVED_TASK) /* as only a destroyed task can be */
            return teardown_forget(journal, err);
        return release_unrecorded(journal);
    }
    if (json_array_size(records) == 0 && !ledger->header)
        return teardown_forget(journal, err);
    if (json_array_size(records) == 0)
        journal->snapshot = json_get_string(ledger->header, "snapshot");
    if (journal_resume(journal, records, err) < 0)
        return release_unrecorded(journal);
    if (journal->state == STATE_DESTROYED) {
        egress_records_recover(journal, records);
        return record_saved_end(journal, result, err);
    }
    const struct backend *backend =
        restore_ledger(ledger, records, err) < 0 ? NULL : backend_of(ledger, err);
    AUTO_PROOF struct cleanup_proof proof = {0};
    /* Again, since only the log may have named the supervisor. */
    if (backend_check_orphaned(ledger, err) < 0)
        return -1;
    if (!backend || backend_check_reach(ledger, err) < 0)
        return release_unrecorded(journal);
    leases_end_proxy(journal);
    egress_records_recover(journal, records);
    enter_destroying(journal, records);
    if (teardown_finish(backend, journal, &proof, err) < 0)
        return -1;
    *result = json_pack("{s:s, s:o}", "state", state_name(journal->state), "cleanup",
                        proof_to_json(&proof));
    return 0;
}

static int recover_spare(struct journal *journal, json_t **result, struct error *err)
{
    const json_t *fields = spare_ledger_fields(journal->ledger);
    const char *name = json_get_string(fields, "backend");
    const struct backend *backend = backend_find(name ? name : "", err);
    AUTO_PROOF struct cleanup_proof proof = {0};
    if (!backend || backend_check_reach(journal->ledger, err) < 0)
        return -1;
    journal->task = json_get_string(fields, "sandbox");
    journal->tenant = json_get_string(fields, "tenant");
    leases_end_proxy(journal);
    if (spare_ledger_tear_down(backend, journal, SPARE_ORPHANED, &proof, err) < 0)
        return -1;
    *result = json_pack("{s:s, s:o, s:b}", "state",
                        state_name(proof_is_complete(&proof) ? STATE_DESTROYED : STATE_QUARANTINED),
                        "cleanup", proof_to_json(&proof), "spare", true);
    return 0;
}

/* A ledger can move from the spares to the tasks at any moment, and gets its new header later. */
static int recover_ledger(struct journal *journal, bool is_among_tasks, json_t **result,
                          struct error *err)
{
    if (backend_check_orphaned(journal->ledger, err) < 0)
        return -1;
    if (spare_ledger_fields(journal->ledger))
        return recover_spare(journal, result, err);
    if (is_among_tasks)
        return recover_task(journal, result, err);
    return journal->ledger->header ? 0 : ledger_remove(journal->ledger, err);
}

static void recover_by_name(const char *state_dir, int dir, const char *name,
                            enum recovery_scope scope, json_t *results)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_LEDGER struct ledger ledger = LEDGER_NONE;
    struct journal journal = journal_of(state_dir, DEFAULT_TENANT, name, &ledger);
    struct error err;
    json_t *result = NULL;
    bool is_among_tasks = registry_split_name(&arena, name, &journal.tenant, &journal.task);
    bool opened = ledger_open(dir, name, &ledger, &err) == 0;
    if (opened ? !ledger_claim(&ledger, false) : err.errnum == ENOENT)
        return;
    bool failed = !opened || ledger_read(&ledger, &err) < 0;
    if (!failed && (scope == RECOVER_ALL || !ledger.quarantined))
        failed = recover_ledger(&journal, is_among_tasks, &result, &err) < 0;
    if (failed)
        result = json_pack("{s:o}", "error", json_from_error(&err));
    if (result) {
        json_object_update_new(
            result, json_pack("{s:s, s:s}", "task_id", journal.task, "tenant", journal.tenant));
        json_array_append_new(results, result);
    }
    journal_close(&journal);
}

static void wait_for_owner(int dir, const char *name)
{
    AUTO_LEDGER struct ledger ledger = LEDGER_NONE;
    if (ledger_open(dir, name, &ledger, &(struct error){0}) == 0)
        ledger_claim(&ledger, true);
}

int recovery_await_task(const char *state_dir, const char *tenant, const char *task,
                        struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_JSON *results = json_array();
    AUTO_FD int dir = registry_open(state_dir, err);
    if (dir < 0)
        return -1;
    const char *name = registry_name(&arena, tenant, task);
    wait_for_owner(dir, name);
    recover_by_name(state_dir, dir, name, RECOVER_ORPHANS, results);
    /* Another recovery may have come first. */
    wait_for_owner(dir, name);
    return 0;
}

/* An empty ledger is enough: recovery fills it from the log. */
static int recreate_lost_ledgers(const char *state_dir, int dir, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_JSON *tasks = NULL;
    struct audit_log *log = NULL;
    string_list names = {0};
    int result = audit_log_open(state_dir, &log, err) < 0
                     ? -1
                     : audit_log_unfinished_tasks(log, &tasks, err);
    audit_log_close(log);
    if (result < 0)
        return -1;
    /* A journal file goes only with its ledger. */
    dir_list(&arena, AT_FDCWD, path_join(&arena, state_dir, JOURNALS_DIR), &names);
    for (size_t i = 0; i < json_array_size(tasks); i++) {
        const json_t *task = json_array_get(tasks, i);
        LIST_PUSH(
            &arena, names,
            registry_name(&arena, json_get_string(task, "tenant"), json_get_string(task, "task")));
    }
    LIST_EACH (name, names) {
        AUTO_LEDGER struct ledger ledger = LEDGER_NONE;
        if (ledger_create(dir, *name, &ledger, err) < 0 && err->errnum != EEXIST)
            return -1;
    }
    return 0;
}

static void recover_spares(struct arena *arena, const char *state_dir, enum recovery_scope scope,
                           json_t *results)
{
    AUTO_DIR struct dir_reader spares = {0};
    if (dir_open(&spares, AT_FDCWD, path_join(arena, state_dir, SPARES_DIR)) < 0)
        return;
    while (dir_next(&spares) > 0)
        recover_by_name(state_dir, spares.fd, spares.name, scope, results);
}

static bool holds_an_orphan(int parent, const char *path)
{
    AUTO_DIR struct dir_reader ledgers = {0};
    if (dir_open(&ledgers, parent, path) < 0)
        return errno != ENOENT;
    int more;
    while ((more = dir_next(&ledgers)) > 0)
        if (!ledger_is_owned(ledgers.fd, ledgers.name))
            return true;
    return more < 0;
}

bool recovery_has_work(const char *state_dir, int registry)
{
    AUTO_ARENA struct arena arena = {0};
    return holds_an_orphan(registry, ".") || private_workspaces_have_orphan(state_dir) ||
           holds_an_orphan(AT_FDCWD, path_join(&arena, state_dir, SPARES_DIR));
}

int recovery_run(const char *state_dir, enum recovery_scope scope, json_t *results,
                 struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_FD int dir = registry_open(state_dir, err);
    if (dir < 0)
        return -1;
    int result = scope == RECOVER_ALL ? recreate_lost_ledgers(state_dir, dir, err) : 0;
    string_list names = {0};
    if (registry_names(&arena, dir, &names, err) < 0)
        return -1;
    LIST_EACH (name, names)
        recover_by_name(state_dir, dir, *name, scope, results);
    recover_spares(&arena, state_dir, scope, results);
    /* Another's leftovers must neither hold a new task up nor refuse it. */
    if (scope != RECOVER_ALL)
        private_workspaces_sweep(state_dir, false, &(struct error){0});
    else if (result == 0)
        result = private_workspaces_sweep(state_dir, true, err);
    return result;
}
