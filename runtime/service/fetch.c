/* Fetching what is stored for a tenant. The frontend can open no file, so it asks for each. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "audit/receipt/make.h"
#include "audit/store/log.h"
#include "audit/tenant/history.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"
#include "runtime/request/request.h"
#include "runtime/service/delivery.h"
#include "runtime/service/fetch.h"
#include "runtime/service/pausable.h"
#include "runtime/service/queue_store.h"
#include "runtime/service/spool.h"
#include "runtime/state/registry.h"
#include "runtime/task/recovery.h"

enum {
    MAX_RECOVERY_TRIES = 8 /* a quarantined task's ledger never goes */
};

int fetch_answer_with_file(const struct fetch *fetch, int owned)
{
    AUTO_FD int file = owned;
    ipc_msg_send(fetch->worker->socket, IPC_MSG_ANSWER, NULL, 0, (int[]){file, -1});
    return 0;
}

static int answer_with_bytes(const struct fetch *fetch, const struct buffer *bytes)
{
    AUTO_FD int file = memfd_create("answer", MFD_CLOEXEC);
    if (file < 0 || fd_write_all(file, bytes->data, bytes->length) < 0)
        return error_errno(fetch->err, "cannot hold the answer");
    return fetch_answer_with_file(fetch, fd_take(&file));
}

int fetch_answer_with_json(const struct fetch *fetch, json_t *owned)
{
    AUTO_JSON *value = owned;
    AUTO_BUFFER struct buffer text = {0};
    json_append_canonical(&text, value);
    buffer_putc(&text, '\n');
    return answer_with_bytes(fetch, &text);
}

/* A power cut can leave the file empty. */
static int open_result(const struct fetch *fetch)
{
    struct stat status;
    AUTO_FD int file = spool_open_file(fetch->spool, SPOOL_RESULT);
    return file >= 0 && fstat(file, &status) == 0 && status.st_size > 0 ? fd_take(&file) : -1;
}

static int refuse_unknown(const struct fetch *fetch)
{
    return error_coded(fetch->err, ERROR_NOT_FOUND, "there is no task or cell '%s'", fetch->name);
}

/* Waits for whoever is recovering it, and says if a dead supervisor's ledger is still there. */
static bool is_orphaned(const struct fetch *fetch, const char *task)
{
    const struct worker *worker = fetch->worker;
    AUTO_LEDGER struct ledger ledger = LEDGER_NONE;
    struct error told_by_the_log;
    AUTO_FD int ledgers = registry_open(worker->state_dir, &told_by_the_log);
    return ledger_open(ledgers, registry_name(worker->arena, worker->tenant, task), &ledger,
                       &told_by_the_log) == 0 &&
           ledger_supervisor(&ledger) < 0 && ledger_claim(&ledger, true);
}

/* Recovery passes over a ledger that another process has just claimed, so it may take a few. */
void fetch_await_recovery(const struct fetch *fetch, const char *task)
{
    AUTO_JSON *recovered = json_array();
    struct error told_by_the_log;
    for (int tries = 0; tries < MAX_RECOVERY_TRIES && is_orphaned(fetch, task); tries++)
        recovery_run(fetch->worker->state_dir, RECOVER_ORPHANS, recovered, &told_by_the_log);
}

static json_t *read_records(const struct fetch *fetch)
{
    AUTO_STORE struct store store = {0};
    AUTO_JSON *records = NULL;
    fetch_await_recovery(fetch, fetch->name);
    if (store_open_for_reading(&store, fetch->worker->state_dir, fetch->err) < 0 ||
        store_task_records(&store, fetch->worker->tenant, fetch->name, &records, fetch->err) < 0)
        return NULL;
    if (json_array_size(records) > 0)
        return json_incref(records);
    refuse_unknown(fetch);
    return NULL;
}

static json_t *result_from_records(const char *task, const json_t *records)
{
    static const char *const kept[] = {
        "state", "reason",    "exit_code", "signal", "backend", "policy",         "denials",
        "usage", "artifacts", "cleanup",   "labels", "kept",    "outside_content"};
    json_t *result = json_pack("{s:s, s:b}", "task_id", task, "from_log", true);
    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *record = json_array_get(records, i);
        bool is_transition = text_equal(json_get_string(record, "type"), "transition");
        for (size_t key = 0; key < COUNT_OF(kept) && is_transition; key++)
            if (json_object_get(record, kept[key]))
                json_object_set(result, kept[key], json_object_get(record, kept[key]));
    }
    return result;
}

json_t *fetch_logged_result(const struct fetch *fetch, const char *task)
{
    AUTO_JSON *records = read_records(&(struct fetch){fetch->worker, task, .err = fetch->err});
    return records ? result_from_records(task, records) : NULL;
}

/*
 * Leaves `task` empty unless the name is that of a cell which has been resumed. The spool comes
 * first, since the log learns of a killed supervisor's sandbox only at its recovery.
 */
static int find_newest_sandbox(const struct fetch *fetch, struct buffer *task)
{
    const struct worker *worker = fetch->worker;
    AUTO_STORE struct store store = {0};
    AUTO_FD int file = spool_open_file(fetch->spool, SPOOL_SANDBOX);
    if (file >= 0 && fd_read_all(file, MAX_TASK_ID_LENGTH, task) == 0 && task->length > 0)
        return 0;
    buffer_free(task);
    if (store_open_for_reading(&store, worker->state_dir, fetch->err) < 0)
        return -1;
    return tenant_newest_sandbox(&store, worker->tenant, fetch->name, task, fetch->err);
}

int fetch_result(const struct fetch *fetch)
{
    AUTO_BUFFER struct buffer sandbox = {0};
    int file = open_result(fetch);
    if (file >= 0)
        return fetch_answer_with_file(fetch, file);
    if (find_newest_sandbox(fetch, &sandbox) < 0)
        return -1;
    json_t *of_sandbox = sandbox.length > 0 ? fetch_logged_result(fetch, sandbox.data) : NULL;
    if (of_sandbox)
        return fetch_answer_with_json(fetch, of_sandbox);
    AUTO_JSON *records = read_records(fetch);
    if (records)
        return fetch_answer_with_json(fetch, result_from_records(fetch->name, records));
    AUTO_FD int mark = spool_open_file(fetch->spool, SPOOL_QUEUED);
    if (mark >= 0 && fetch->err->code == ERROR_NOT_FOUND)
        error_coded(fetch->err, ERROR_WITHDRAWN, "the task was queued, and never began");
    return -1;
}

/* So that a client is never told "queued" of an id that is taken, or of a task that is then lost.
 */
static int note_queued(const struct fetch *fetch)
{
    if (delivery_repeat(fetch->worker, fetch->name))
        return 0;
    if (json_object_get(fetch->worker->assignment, "digest")) {
        AUTO_JSON *records = read_records(fetch);
        if (records || fetch->err->code == ERROR_ARCHIVED_TASK)
            return error_coded(fetch->err, ERROR_DUPLICATE_TASK, "the task id '%s' has been used",
                               fetch->name);
        if (fetch->err->code != ERROR_NOT_FOUND)
            return -1;
    }
    const struct worker *worker = fetch->worker;
    if (queue_store_add(worker->queue_dir,
                        registry_name(worker->arena, worker->tenant, fetch->name),
                        json_object_get(worker->assignment, "entry"), worker->request,
                        worker->request_length, fetch->err) < 0)
        return -1;
    ipc_msg_send(fetch->worker->socket, IPC_MSG_ANSWER, NULL, 0, NULL);
    return 0;
}

static int refuse_expired(const struct fetch *fetch)
{
    AUTO_JSON *records = read_records(fetch);
    return records ? error_coded(fetch->err, ERROR_NOT_KEPT,
                                 "the output and artifacts of '%s' are not kept", fetch->name)
                   : -1;
}

static int fetch_stream(const struct fetch *fetch)
{
    const char *name = json_get_string(fetch->worker->assignment, "errand");
    /* Without a result, the stream may not be whole. */
    AUTO_FD int result = open_result(fetch);
    if (result < 0)
        return refuse_expired(fetch);
    int file = spool_open_file(fetch->spool, name);
    return file >= 0 ? fetch_answer_with_file(fetch, file)
                     : answer_with_bytes(fetch, &(struct buffer){0});
}

static int fetch_artifact(const struct fetch *fetch)
{
    AUTO_BUFFER struct buffer path = {0};
    json_bytes_decode(json_object_get(fetch->worker->assignment, "path"), &path);
    AUTO_FD int result = open_result(fetch);
    if (result < 0)
        return refuse_expired(fetch);
    int file = spool_open_file(path_join(fetch->worker->arena, fetch->spool, SPOOL_ARTIFACTS),
                               buffer_text(&path));
    if (file < 0)
        return error_coded(fetch->err, ERROR_NOT_FOUND, "'%s' has no such artifact", fetch->name);
    return fetch_answer_with_file(fetch, file);
}

static int fetch_receipt(const struct fetch *fetch)
{
    const struct receipt_request request = {fetch->worker->tenant, fetch->name};
    AUTO_STORE struct store store = {0};
    AUTO_BUFFER struct buffer file = {0};
    AUTO_RECEIPT_VERDICT struct receipt_verdict verdict = {0};
    fetch_await_recovery(fetch, fetch->name);
    if (store_open_for_reading(&store, fetch->worker->state_dir, fetch->err) < 0 ||
        receipt_make(&store, &request, &file, &verdict, fetch->err) < 0)
        return fetch->err->code == ERROR_UNKNOWN_TASK ? refuse_unknown(fetch) : -1;
    return answer_with_bytes(fetch, &file);
}

int fetch_run(const struct worker *worker, struct error *err)
{
    static const struct {
        const char *name;
        int (*run)(const struct fetch *fetch);
    } fetches[] = {
        {"queued", note_queued},
        {"result", fetch_result},
        {"stdout", fetch_stream},
        {"stderr", fetch_stream},
        {"artifact", fetch_artifact},
        {"receipt", fetch_receipt},
        {"audit_export", fetch_audit_export},
        {"audit_tasks", fetch_audit_tasks},
    };
    const char *name = json_get_string(worker->assignment, "name");
    if (name && request_check_task_id(name, err) < 0)
        return -1;
    name = name ? name : "";
    const struct fetch fetch = {
        worker, name, spool_path(worker->arena, worker->state_dir, worker->tenant, name), err};
    for (size_t i = 0; i < COUNT_OF(fetches); i++)
        if (text_equal(fetches[i].name, json_get_string(worker->assignment, "errand")))
            return fetches[i].run(&fetch);
    const char *errand = json_get_string(worker->assignment, "errand");
    return (errand && text_starts_with(errand, "cell_") ? fetch_from_cells
                                                        : fetch_from_workspaces)(&fetch, errand);
}
