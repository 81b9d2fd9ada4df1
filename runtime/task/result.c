/* The result object, and the exit status that goes with it. */
#include <string.h>

#include "runtime/task/task.h"
#include "runtime/task/withholding.h"

static bool run_failure(const struct task *task, struct error *err)
{
    if (task->outcome.reason == REASON_FAILED || task->outcome.reason == REASON_CRASHED) {
        *err = task->outcome.error;
        error_classify(err, ERROR_SETUP_FAILED);
    } else if (!task->is_recorded) {
        *err = task->record_error;
        if (!task->journal.has_committed) {
            error_context(err, "the task never began, and is not in the log");
            return true;
        }
        error_context(err, "the task ran, but its end is not in the log");
        error_remedy(err, "'sealcell recover' will record it");
    } else if (task->outputs.has_failed) {
        *err = task->outputs.error;
    } else if (task->recorder.has_failed) {
        *err = task->recorder.error;
    } else if (task->streams.ran_out_of_room) {
        error_coded(err, ERROR_STREAM_LOST,
                    "the task's output was cut, because the state folder has no room for it: %s",
                    strerror(task->streams.loss_errno));
    } else if (task->streams.loss_errno != 0) {
        error_coded(err, ERROR_STREAM_LOST, "cannot relay the task's input or output: %s",
                    strerror(task->streams.loss_errno));
    } else if (task->outputs.is_incomplete) {
        *err = task->outputs.artifacts.withholding;
    } else {
        return false;
    }
    return true;
}

bool task_failure(const struct task *task, struct error *err)
{
    /* Nothing matters more to the user. */
    if (outputs_are_unsaved(&task->outputs)) {
        *err = task->outputs.error;
        return true;
    }
    if (proof_is_complete(&task->proof))
        return run_failure(task, err);
    AUTO_BUFFER struct buffer leftovers = {0};
    proof_describe_leftovers(&task->proof, &leftovers);
    error_coded(err, ERROR_CLEANUP_FAILED,
                "task %s is quarantined: %.700s; 'sealcell recover' tries again", task->id,
                buffer_text(&leftovers));
    return true;
}

int task_exit_status(const struct task *task)
{
    if (!proof_is_complete(&task->proof) && !task->outputs.folder.is_kept)
        return EXIT_NOT_CLEAN;
    if (!task->is_recorded || task->outputs.has_failed || task->recorder.has_failed ||
        task->streams.loss_errno != 0 || task->outputs.is_incomplete)
        return EXIT_REFUSED;
    return outcome_exit_status(&task->outcome);
}

static json_t *audit_json(const struct task *task)
{
    const struct audit_position *position = &task->journal.position;
    if (!task->is_recorded)
        return json_null();
    return json_pack("{s:I, s:I, s:s}", "first", (json_int_t)position->first, "last",
                     (json_int_t)position->last, "checkpoint", buffer_text(&position->checkpoint));
}

json_t *task_result(const struct task *task)
{
    json_t *result = json_pack(
        "{s:s, s:s, s:b, s:o, s:s, s:o, s:[], s:o, s:o, s:O*}", "task_id", task->id, "state",
        state_name(task->journal.state), "truncated", task->streams.truncated, "hint",
        json_message(task_hint(task)), "backend", task->plan->target.backend, "policy",
        plan_policy_json(task->plan), "artifacts", "cleanup", proof_to_json(&task->proof), "audit",
        audit_json(task), "processes", task->outcome.processes);
    json_object_update(result, task->observed);
    json_object_update_new(result, outcome_to_json(&task->outcome));
    json_object_set_new(result, "labels", labels_to_json(&task->request->labels));
    if (*task->salt)
        json_object_set_new(result, "salt", json_string(task->salt));
    if (task->request->pausing && task->request->pausing->resumes)
        json_object_set_new(result, "cell_id", json_string(task_cell_id(task)));
    withholding_report(task, result);
    plan_describe_system(task->plan, result);
    struct error err;
    if (task_failure(task, &err))
        json_object_set_new(result, "error", json_from_error(&err));
    return result;
}

void task_print_result(const struct task *task, FILE *out)
{
    AUTO_JSON *result = task_result(task);
    task_print_with_output(task, result, out);
}

void task_print_with_output(const struct task *task, const json_t *object, FILE *out)
{
    AUTO_BUFFER struct buffer text = {0};
    json_append_canonical(&text, object);
    /* The output may be large, so it is streamed into the object in place of the last brace. */
    fwrite(text.data, 1, text.length - 1, out);
    fputc(',', out);
    capture_print_json(&task->streams.outputs[0].capture, "stdout", out);
    fputc(',', out);
    capture_print_json(&task->streams.outputs[1].capture, "stderr", out);
    fputs("}\n", out);
}
