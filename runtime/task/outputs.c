#include "runtime/task/outputs.h"

#include <fcntl.h>

#include "base/clock.h"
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

bool outputs_outlive_task(const struct task *task)
{
    LIST_EACH (grant, task->plan->grants)
        if ((grant->rights & RIGHT_WRITE) && !(grant->rights & RIGHT_DEVICE))
            return true;
    return task->outputs.named || task->request->artifacts.patterns.count > 0 || task->project;
}

int outputs_keep_folder(struct task *task, enum own_folder folder, int *sync_channel,
                        struct error *err)
{
    const struct write_back *write_back = task->backend->write_back;
    return write_back ? write_back->keep(task->sandbox, folder, (string_list){0}, sync_channel, err)
                      : 0;
}

static int keep_artifacts(struct task *task, struct error *err)
{
    const struct write_back *write_back = task->backend->write_back;
    const string_list patterns = task->request->artifacts.patterns;
    return write_back ? write_back->keep(task->sandbox, OWN_WORKSPACE, patterns, NULL, err) : 0;
}

int outputs_begin(struct task *task, struct error *err)
{
    struct outputs *outputs = &task->outputs;
    struct workspace workspace;
    if (outputs->artifacts.taken) {
        if (task->backend->open_workspace(task->sandbox, &workspace, err) < 0 ||
            keep_artifacts(task, err) < 0)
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
    AUTO_KEPT_TRUST struct kept_trust trust = {0};
    if (pausing_fill_layer(task, &trust, err) < 0 || named_workspace_fill(task, err) < 0 ||
        pausing_fill(task, err) < 0)
        return -1;
    return kept_trust_renew(&trust, task->arena, &outputs->trust_notes, err);
}

static int take_artifacts(struct task *task, struct error *err)
{
    struct outputs *outputs = &task->outputs;
    if (outputs->workspace < 0 || !task->started_at || task->outcome.reason == REASON_FAILED) {
        artifacts_forgo(&outputs->artifacts, "not_run");
        return 0;
    }
    outputs->artifacts.is_sync_cut = task->report.lost.in[OWN_WORKSPACE];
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

static void describe_recovered(const char *what, const json_t *checkpoint, struct buffer *out)
{
    const json_t *recovered = json_object_get(checkpoint, "recovered");
    const char *when = json_get_string(recovered, "time");
    if (recovered)
        buffer_printf(out, "; %s is as of %s", what, when ? when : "the task's start");
}

/* A guest that is lost takes the task's last changes with it, so this says how old the rest is. */
static void report_lost_changes(struct task *task)
{
    struct outputs *outputs = &task->outputs;
    const struct lost_changes *lost = &task->report.lost;
    const json_t *kept = json_object_get(task->observed, "kept");
    const json_t *named = json_object_get(json_object_get(task->observed, "workspace"), "after");
    AUTO_BUFFER struct buffer ages = {0};
    if (!lost->cause || task->outcome.reason == REASON_FAILED)
        return;
    describe_recovered("the workspace",
                       named ? named : json_object_get(kept, kept_part_names[KEPT_WORKSPACE]),
                       &ages);
    describe_recovered("the tmp folder", json_object_get(kept, kept_part_names[KEPT_TMP]), &ages);
    if (outputs->workspace >= 0 && lost->in[OWN_WORKSPACE]) {
        char when[TIMESTAMP_SIZE];
        clock_format_seconds(lost->synced_at, when);
        json_object_set_new(task->observed, "artifacts_as_of", json_string(when));
        buffer_printf(&ages, "; the artifacts are as of %s", when);
    }
    if (ages.length == 0 || outputs_are_unsaved(outputs))
        return;
    outputs->has_failed = outputs->has_lost_changes = true;
    error_coded(&outputs->error, ERROR_CRASHED,
                "the task's last changes were lost with its guest%s (%.700s)", buffer_text(&ages),
                lost->cause);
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
    report_lost_changes(task);
    /* A replay's verdict says whether the recorded task kept the same files. */
    outputs->is_incomplete = outputs->artifacts.withheld > 0 && !task->request->replay;
    fd_close(&outputs->workspace);
    secret_scan_free(&outputs->secret_scan);
    artifacts_report(&outputs->artifacts, task->observed);
}

bool outputs_are_unsaved(const struct outputs *outputs)
{
    return outputs->folder.is_unsaved || outputs->tmp.is_unsaved || outputs->upper.is_unsaved ||
           outputs->has_lost_changes;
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
