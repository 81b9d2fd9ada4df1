#include "runtime/task/outputs.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "runtime/task/task.h"

#define GIB (UINT64_C(1) << 30)

/* Time to unpack and to store, on top of the task's own. */
enum {
    LEASE_MARGIN_MS = 30 * 60 * 1000
};

static json_t *name_checkpoint(const json_t *record)
{
    if (!record)
        return json_null();
    return json_pack("{s:O, s:O}", "checkpoint", json_object_get(record, "checkpoint"), "sha256",
                     json_object_get(record, "sha256"));
}

static int lock_workspace(struct task *task, struct error *err)
{
    struct workspace_store *workspace_store = &task->outputs.workspace_store;
    const struct limit *limits = task->plan->limits;
    const char *name = task->request->workspace;
    struct workspace_store_claim claim = {task->id, KEEP_FOREVER, .creates = true};
    if (limits[LIMIT_WALL].set)
        claim.lease_ms = limits[LIMIT_WALL].value + limits[LIMIT_GRACE].value + LEASE_MARGIN_MS;
    if (workspace_store_locate(workspace_store, task->arena, task->journal.state_dir,
                               task->journal.tenant, err) < 0 ||
        workspace_store_lock(workspace_store, name, &claim, err) < 0)
        return -1;
    if (workspace_store_has_expired(workspace_store))
        return error_coded(err, ERROR_WORKSPACE_EXPIRED,
                           "workspace '%s' has expired; 'sealcell workspace restore %s %u' renews "
                           "it, and 'sealcell workspace rm %s' frees the name",
                           name, name, workspace_store->newest, name);
    if (workspace_store->record && (task->request->inputs.dir || task->request->inputs.archive))
        return error_coded(err, ERROR_INVALID_USAGE,
                           "--input only seeds a new workspace, and '%s' exists; leave --input out "
                           "to go on from checkpoint %u, or choose another name",
                           name, workspace_store->newest);
    task->outputs.summary =
        json_pack("{s:s, s:s, s:o}", "name", name, "owner", workspace_store->tenant, "before",
                  name_checkpoint(workspace_store->record));
    return 0;
}

/* Files are made as the task's user: a tmpfs in its user namespace can hold no other owner. */
static int unpack_newest(struct task *task, const struct workspace *workspace, struct error *err)
{
    struct workspace_store *workspace_store = &task->outputs.workspace_store;
    AUTO_MANIFEST struct manifest manifest = {0};
    if (workspace_store_read_manifest(workspace_store, workspace_store->newest, &manifest, err) < 0)
        return -1;
    setfsgid(workspace->gid);
    setfsuid(workspace->uid);
    int result =
        manifest_unpack(&manifest, &workspace_store->objects, workspace->dir, task->signals, err);
    setfsuid(geteuid());
    setfsgid(getegid());
    if (result < 0 && err->errnum == ENOSPC)
        error_remedy(err,
                     "it is more than the task's 'disk' or 'files' limit, or the disk is full");
    return result < 0 ? error_context(err, "checkpoint %u of '%s'", workspace_store->newest,
                                      workspace_store->name)
                      : 0;
}

/* Holes and hard links let a tree claim far more bytes than its disk holds, and each is hashed. */
static uint64_t largest_checkpoint(const struct limit *disk)
{
    return !disk->set ? 64 * GIB : disk->value > 4 * GIB ? disk->value : 4 * GIB;
}

static int store_checkpoint(struct task *task, struct error *err)
{
    struct outputs *outputs = &task->outputs;
    struct workspace_store *workspace_store = &outputs->workspace_store;
    AUTO_JSON *record = json_pack("{s:s}", "task", task->id);
    if (workspace_store_begin(workspace_store, err) == 0 &&
        manifest_capture(&workspace_store->objects, outputs->workspace,
                         largest_checkpoint(&task->plan->limits[LIMIT_DISK]), record,
                         &outputs->left_out, err) == 0 &&
        workspace_store_commit(workspace_store, record, task->request->keep_ms, err) == 0) {
        outputs->after = name_checkpoint(record);
        return 0;
    }
    if (!workspace_store_was_fenced(workspace_store, err))
        err->code = ERROR_CHECKPOINT_FAILED;
    return error_context(err, "the task's changes were not saved");
}

int outputs_prepare(struct task *task, struct error *err)
{
    struct outputs *outputs = &task->outputs;
    if (task->request->artifacts.patterns.count > 0 || task->request->workspace)
        outputs->left_out.secret_scan = task->egress.secret_scan = &outputs->secret_scan;
    if (task->request->workspace && lock_workspace(task, err) < 0)
        return -1;
    return artifacts_prepare(&outputs->artifacts, task->arena, &task->request->artifacts, task->id,
                             err);
}

int outputs_begin(struct task *task, struct error *err)
{
    struct outputs *outputs = &task->outputs;
    struct workspace workspace;
    if (!outputs->artifacts.taken && !outputs->summary)
        return 0;
    if (task->backend->open_workspace(task->sandbox, &workspace, err) < 0)
        return -1;
    outputs->workspace = fcntl(workspace.dir, F_DUPFD_CLOEXEC, 0);
    if (outputs->workspace < 0)
        return error_errno(err, "cannot hold the workspace open");
    return outputs->workspace_store.record ? unpack_newest(task, &workspace, err) : 0;
}

static void take_files(struct task *task)
{
    struct outputs *outputs = &task->outputs;
    outputs->has_failed =
        artifacts_take(&outputs->artifacts, outputs->workspace, task->plan->policy,
                       &outputs->secret_scan, &outputs->error) < 0;
    if (outputs->summary && store_checkpoint(task, &outputs->error) < 0)
        outputs->has_failed = true;
}

void outputs_finish(struct task *task)
{
    struct outputs *outputs = &task->outputs;
    if (outputs->workspace < 0 || !task->started_at || task->outcome.reason == REASON_FAILED) {
        artifacts_forgo(&outputs->artifacts, "not_run");
    } else if (!task->report.all_dead) {
        artifacts_forgo(&outputs->artifacts, "still_running");
        outputs->has_failed = true;
        error_coded(&outputs->error, ERROR_STILL_RUNNING,
                    "no file was kept: not every process of the task was confirmed dead");
    } else {
        take_files(task);
    }
    fd_close(&outputs->workspace);
    secret_scan_free(&outputs->secret_scan);
    artifacts_report(&outputs->artifacts, task->observed);
    workspace_store_close(&outputs->workspace_store);
    if (!outputs->summary)
        return;
    json_t *summary = json_copy(outputs->summary);
    json_object_set(summary, "after", outputs->after ? outputs->after : json_null());
    skips_report(&outputs->left_out, "", summary);
    json_object_set_new(task->observed, "workspace", summary);
}

void outputs_free(struct outputs *outputs)
{
    fd_close(&outputs->workspace);
    secret_scan_free(&outputs->secret_scan);
    artifacts_free(&outputs->artifacts);
    workspace_store_close(&outputs->workspace_store);
    json_decref(outputs->summary);
    json_decref(outputs->after);
    json_decref(outputs->left_out.listed);
}
