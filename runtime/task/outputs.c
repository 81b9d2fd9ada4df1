#include "runtime/task/outputs.h"

#include <fcntl.h>

#include "base/fs/fd.h"
#include "compiler/plan/project.h"
#include "runtime/image/layer.h"
#include "runtime/project/project.h"
#include "runtime/streams/signals.h"
#include "runtime/task/task.h"

int outputs_prepare(struct task *task, struct error *err)
{
    struct outputs *outputs = &task->outputs;
    if (task->request->artifacts.patterns.count > 0 || task->request->workspace ||
        task->request->keeps_layer)
        outputs->folder.left_out.secret_scan = task->egress.secret_scan = &outputs->secret_scan;
    if (named_workspace_lock(task, err) < 0 || pausing_lock(task, err) < 0)
        return -1;
    return artifacts_prepare(&outputs->artifacts, task->arena, &task->request->artifacts, task->id,
                             task->request->inputs.dir, err);
}

int outputs_begin(struct task *task, struct error *err)
{
    struct outputs *outputs = &task->outputs;
    struct workspace workspace;
    if (outputs->artifacts.taken) {
        if (task->backend->open_workspace(task->sandbox, &workspace, err) < 0)
            return -1;
        bool is_on_host =
            workspace.host_path && !task->plan->target.rootfs && !task->plan->target.guest;
        outputs->workspace_path = is_on_host ? arena_strdup(task->arena, workspace.host_path)
                                             : plan_workspace_path(task->plan);
        outputs->workspace =
            fcntl(task->project ? task->project->dir : workspace.dir, F_DUPFD_CLOEXEC, 0);
        if (task->project)
            outputs->artifacts.hidden = task->project->hidden;
        if (outputs->workspace < 0)
            return error_errno(err, "cannot hold the workspace open");
    }
    if (task->request->keeps_layer &&
        (outputs->layer = task->backend->take_layer(task->sandbox, err)) < 0)
        return -1;
    if (pausing_fill_layer(task, err) < 0 || named_workspace_fill(task, err) < 0)
        return -1;
    return pausing_fill(task, err);
}

static int take_artifacts(struct task *task, struct error *err)
{
    struct outputs *outputs = &task->outputs;
    if (outputs->workspace < 0 || !task->started_at || task->outcome.reason == REASON_FAILED) {
        artifacts_forgo(&outputs->artifacts, "not_run");
        return 0;
    }
    if (task->report.all_dead)
        return artifacts_take(&outputs->artifacts, outputs->workspace, outputs->workspace_path,
                              task->plan->policy, &outputs->secret_scan, err);
    artifacts_forgo(&outputs->artifacts, "still_running");
    return error_coded(err, ERROR_STILL_RUNNING,
                       "no artifact was kept: not every process of the task was confirmed dead");
}

/* Only a command that succeeded makes an image. */
static int keep_layer(struct task *task, struct error *err)
{
    struct layer_copy *copy = task->request->keeps_layer;
    AUTO_FD int layer = fd_take(&task->outputs.layer);
    if (layer < 0 || !task->started_at || outcome_exit_status(&task->outcome) != 0)
        return 0;
    if (!task->report.all_dead)
        return error_coded(err, ERROR_STILL_RUNNING,
                           "no image was made: not every process of the task was confirmed dead");
    copy->secrets = &task->outputs.secret_scan;
    copy->interrupt = task->signals;
    signals_narrow(task->signals);
    int result = layer_keep(copy, layer, task->plan, err);
    copy->cancel_signal = signals_next(task->signals);
    signals_widen(task->signals);
    if (copy->cancel_signal != 0)
        return error_coded(err, ERROR_CANCELLED, "no image was made: the build was interrupted");
    if (result < 0) {
        error_context(err, "cannot make an image of the task's files");
        return error_classify(err, ERROR_INVALID_IMAGE);
    }
    json_object_set(task->observed, "layer", copy->taken);
    return 0;
}

/* The checkpoint comes first, so that neither output nor artifacts take the room that it needs. */
void outputs_finish(struct task *task)
{
    struct outputs *outputs = &task->outputs;
    struct error later;
    if (outputs->folder.has_session && task->report.disk_bytes > 0)
        streams_make_room(&task->streams, (uint64_t)task->report.disk_bytes);
    outputs->has_failed |= named_workspace_save(task, &outputs->error) < 0;
    outputs->has_failed |= pausing_save(task, outputs->has_failed ? &later : &outputs->error) < 0;
    outputs->has_failed |= keep_layer(task, outputs->has_failed ? &later : &outputs->error) < 0;
    if (take_artifacts(task, outputs->has_failed ? &later : &outputs->error) < 0)
        outputs->has_failed = true;
    /* A replay's verdict says whether the recorded task kept the same files. */
    outputs->is_incomplete = outputs->artifacts.withheld > 0 && !task->request->replay;
    fd_close(&outputs->workspace);
    secret_scan_free(&outputs->secret_scan);
    artifacts_report(&outputs->artifacts, task->observed);
}

bool outputs_are_unsaved(const struct outputs *outputs)
{
    return outputs->folder.is_unsaved || outputs->tmp.is_unsaved || outputs->upper.is_unsaved;
}

void outputs_free(struct outputs *outputs)
{
    fd_close(&outputs->layer);
    fd_close(&outputs->workspace);
    secret_scan_free(&outputs->secret_scan);
    artifacts_free(&outputs->artifacts);
    task_folder_free(&outputs->folder);
    task_folder_free(&outputs->tmp);
    task_folder_free(&outputs->upper);
    json_decref(outputs->named);
}
