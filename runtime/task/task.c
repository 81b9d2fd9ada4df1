#include "runtime/task/task.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/text.h"
#include "runtime/advice/file_denials.h"
#include "runtime/egress/records.h"
#include "runtime/files/unpack.h"
#include "runtime/home/kept_home.h"
#include "runtime/image/working_dir.h"
#include "runtime/project/project.h"
#include "runtime/replay/replay.h"
#include "runtime/state/registry.h"
#include "runtime/state/state_dir.h"
#include "runtime/streams/signals.h"
#include "runtime/task/project.h"
#include "runtime/task/records.h"
#include "runtime/task/recovery.h"
#include "runtime/task/replaying.h"
#include "runtime/task/secrets.h"
#include "runtime/task/steps.h"
#include "runtime/task/teardown.h"
#include "runtime/task/withholding.h"

enum {
    SANDBOX_ID_SIZE = 17,
    ROOM_FOR_RECORDS = 64 * 1024,
    ROOM_FOR_A_LIST = 1280 * 1024
};

static int refuse_used_id(const struct task *task, struct error *err)
{
    return error_coded(err, ERROR_DUPLICATE_TASK, "the task id '%s' has been used before",
                       task->id);
}

static int check_id_is_new(struct task *task, struct error *err)
{
    AUTO_JSON *records = NULL;
    struct journal *journal = &task->journal;
    if (journal_open_log(journal, err) < 0 ||
        audit_log_task_records(journal->log, journal->tenant, task->id, &records, err) < 0)
        return err->code == ERROR_ARCHIVED_TASK ? refuse_used_id(task, err) : -1;
    return json_array_size(records) > 0 ? refuse_used_id(task, err) : 0;
}

/* The header lets recovery write the first record, should we die before we do. */
static int write_header(struct task *task, struct error *err)
{
    json_t *created = journal_enter(&task->journal, STATE_CREATED, task_created_fields(task));
    if (secrets_redact_created(task, created, err) < 0)
        return -1;
    return ledger_set_header(
        &task->ledger,
        json_pack("{s:O, s:s}", "created", created, "snapshot", task->plan->policy->snapshot), err);
}

/* Enough for the records of its end, with each list at its cap. */
static off_t room_for_records(const struct task *task)
{
    const struct request *request = task->request;
    int long_lists = task->plan->network.is_on + request->traces + (request->workspace != NULL) +
                     2 * (request->artifacts.patterns.count > 0) + 2 * (request->project != NULL);
    return ROOM_FOR_RECORDS + (off_t)long_lists * ROOM_FOR_A_LIST;
}

static int admit(struct task *task, struct error *err)
{
    task->journal.wait.interrupt = task->signals;
    const char *name = registry_name(task->arena, task->journal.tenant, task->id);
    if ((task->was_spare ? ledger_move(&task->ledger, task->registry, name, err)
                         : ledger_create(task->registry, name, &task->ledger, err)) < 0)
        return err->errnum == EEXIST ? refuse_used_id(task, err)
                                     : error_classify(err, ERROR_STATE_UNAVAILABLE);
    if ((!task->request->task_id || check_id_is_new(task, err) == 0) &&
        (task->was_spare || backend_note_supervisor(&task->ledger, err) == 0) &&
        journal_reserve(&task->journal, room_for_records(task), err) == 0 &&
        write_header(task, err) == 0)
        return 0;
    struct error ignored;
    journal_file_remove(task->journal.state_dir, name, &ignored);
    if (!task->was_spare)
        ledger_remove(&task->ledger, &ignored);
    return -1;
}

/* The prefix keeps a workspace's name apart from a folder's path. */
static const char *project_of(const struct task *task)
{
    const struct request *request = task->request;
    if (request->project)
        return request->project;
    if (request->workspace)
        return arena_printf(task->arena, "workspace:%s", request->workspace);
    if (!request->inputs.dir || task->plan->policy->credentials.count == 0)
        return NULL;
    AUTO_FREE char *path = realpath(request->inputs.dir, NULL);
    return arena_strdup(task->arena, path ? path : request->inputs.dir);
}

struct limit task_longest_wall(const struct task *task)
{
    const struct plan *plan = task->plan;
    return (task->request->max_hold_ms ? plan->policy->limits : plan->limits)[LIMIT_WALL];
}

/* Init keeps the wall limit too, in case the supervisor is stopped, and is not told of extensions.
 */
static const struct plan *plan_for_sandbox(const struct task *task)
{
    if (!task->request->max_hold_ms)
        return task->plan;
    struct plan *plan = arena_alloc(task->arena, sizeof *plan);
    *plan = *task->plan;
    plan->limits[LIMIT_WALL] = task_longest_wall(task);
    return plan;
}

int task_create_sandbox(struct task *task, uint64_t idle_ms, struct error *err)
{
    const bool may_keep_layer = task->plan->has_layer && task->plan->policy->executor;
    struct sandbox_spec spec = {.plan = plan_for_sandbox(task),
                                .id = task->sandbox_id,
                                .argv = task->request->argv,
                                .idle_ms = idle_ms,
                                .cwd = working_dir_of_task(task->plan, task->request),
                                .egress_listeners = -1,
                                .trace = task->trace.against ? &task->trace : NULL,
                                .covers = task->project ? &task->project->covers : NULL,
                                .hands_over_tmp = task->plan->policy->executor != NULL,
                                .hands_over_layer = task->request->keeps_layer || may_keep_layer,
                                .hands_over_upper = may_keep_layer,
                                .interrupt = task->signals};
    LIST_EACH (variable, task->request->env)
        LIST_PUSH(task->arena, spec.variables, *variable);
    if (task_project_begin(task, err) < 0 ||
        denial_watch_begin(&task->denial_watch, task->plan, err) < 0 ||
        named_workspace_load(task, err) < 0 || pausing_load(task, err) < 0)
        return -1;
    spec.lower = task->outputs.folder.lower;
    pausing_adapt_spec(task, &spec);
    if (withholding_choose_input(task, &spec, err) < 0)
        return -1;
    task->egress.project = project_of(task);
    int result = streams_open(&task->streams, task->request, task->plan, &spec, err);
    if (result == 0)
        result = egress_start(&task->egress, &task->journal, task->signals, &spec, err);
    if (result == 0)
        result = secrets_restore_command(task, err);
    if (result == 0)
        result = kept_home_prepare(&spec, err);
    if (result == 0)
        result = task->backend->create(task->host, &spec, &task->ledger, &task->sandbox, err);
    streams_close_task_ends(&spec);
    fd_close(&spec.egress_listeners);
    return result;
}

static int enter_preparing(struct task *task, struct error *err)
{
    const struct task_watcher *watcher = task->streams.watcher = task->request->watcher;
    json_t *record =
        journal_enter(&task->journal, STATE_PREPARING,
                      json_pack("{s:o}", "enforcement", plan_enforcement_json(task->plan)));
    if (watcher)
        watcher->on_admission(watcher->context);
    int result = task->was_spare ? 0 : task_create_sandbox(task, 0, err);
    if (result == 0)
        result = publish_listen(&task->publisher, &task->ledger, err);
    json_object_set_new(record, "resources", json_copy(task->ledger.resources));
    return result;
}

/* The recording has git's index as the task gets it. */
static int after_input_dir(void *context, struct error *err)
{
    return withholding_tell_git(context, err) < 0 ? -1 : recorder_keep_input_dir(context, err);
}

static int stage_inputs(struct task *task, json_t **summary, struct error *err)
{
    struct workspace workspace;
    withholding_filter_request(task);
    if (!inputs_exist(&task->request->inputs))
        return 0;
    if (task->backend->open_workspace(task->sandbox, &workspace, err) < 0)
        return -1;
    const struct inputs *inputs = &task->request->inputs;
    const struct staging_options options = {
        withholding_rules(task), task->arena, &task->withheld, task->signals, &task->snapshot,
        after_input_dir,         task};
    if (inputs->archive)
        return inputs_stage_archive(inputs, task->plan, &workspace, options, summary, err);
    if (inputs_stage(inputs, &workspace, options, summary, err) < 0)
        return -1;
    if (inputs->dir)
        json_object_set_new(*summary, "original", json_string(task->input_shown));
    return 0;
}

static bool was_cancelled(struct task *task)
{
    int signal = signals_next(task->signals);
    if (signal != 0)
        task->outcome = (struct outcome){REASON_CANCELLED, .cancel_signal = signal};
    return signal != 0;
}

/* The sandbox sets itself up while this commit reaches the disk. No user code runs without it. */
static int commit_running(struct task *task, json_t *input, struct error *err)
{
    journal_enter(&task->journal, STATE_RUNNING,
                  json_pack("{s:O*, s:O*}", "input", input, "workspace", task->outputs.named));
    if (journal_commit(&task->journal, err) == 0)
        return 0;
    journal_undo(&task->journal);
    return -1;
}

static int start(struct task *task, struct error *err)
{
    AUTO_JSON *input = NULL;
    struct sandbox_handles handles;
    if (enter_preparing(task, err) < 0 || outputs_begin(task, err) < 0 ||
        replay_stage(task, err) < 0 || stage_inputs(task, &input, err) < 0 ||
        (!task->request->inputs.dir && withholding_tell_git(task, err) < 0) ||
        recorder_begin(task, err) < 0 || named_workspace_protect(task, err) < 0 ||
        pausing_protect(task, err) < 0 || task_project_protect(task, err) < 0 ||
        space_watch_begin(&task->space_watch, task->plan, err) < 0 ||
        (!task->was_spare && task->backend->finish_preparing(task->sandbox, err) < 0) ||
        was_cancelled(task) || commit_running(task, input, err) < 0 || was_cancelled(task))
        return -1;
    /* First, so that every key that is pressed once the command runs is the command's. */
    terminal_update(&task->streams.terminal);
    if (task->backend->start(task->sandbox, &handles, err) < 0)
        return -1;
    task->started_at = clock_now_ms();
    task->events = handles.events;
    return streams_attach_terminal(&task->streams, handles.terminal, err);
}

static json_t *figure(int64_t value)
{
    return value == UNMEASURED ? json_null() : json_integer(value);
}

/* An empty list of denials says something only of the kinds that were observed throughout. */
static void add_denials(struct task *task)
{
    const struct trace *trace = &task->trace;
    json_t *denials = json_object_get(task->observed, "denials");
    json_t *kinds = json_array();
    json_array_extend(denials, task->report.denials);
    if (task->request->traces)
        json_array_extend(denials, task->file_denials = file_denials(trace));
    if (task->started_at && task->report.saw_syscalls)
        json_array_append_new(kinds, json_string("syscall"));
    if (task->started_at && task->plan->network.is_on &&
        !json_object_get(task->observed, "evidence_lost"))
        json_array_append_new(kinds, json_string("network"));
    if (task->started_at && task->request->traces && !trace->is_partial)
        json_array_append_new(kinds, json_string("file"));
    json_object_set_new(task->observed, "denials_observed", kinds);
}

static void collect(struct task *task)
{
    struct sandbox_report *report = &task->report;
    int64_t wall_time =
        task->started_at ? (int64_t)(clock_now_ms() - task->started_at) : UNMEASURED;
    *report = (struct sandbox_report){UNMEASURED, UNMEASURED, UNMEASURED, UNMEASURED, UNMEASURED};
    egress_revoke(&task->egress, &task->journal);
    if (task->outcome.reason != REASON_EXITED && task->outcome.reason != REASON_SIGNALED)
        publish_close(&task->publisher);
    if (task->sandbox)
        task->backend->collect(task->sandbox, report);
    publish_drain(&task->publisher);
    publish_close(&task->publisher);
    egress_finish(&task->egress);
    egress_records_note_rest(&task->journal, &task->egress.recorded);
    bool is_partial = task->egress.ended_badly || task->egress.lost_evidence;
    task->observed = egress_records_totals(&task->journal, is_partial && task->started_at);
    publish_add_evidence(&task->publisher, task->observed);
    if (task->request->pausing)
        pausing_inherit_evidence(task->request->pausing->origin, task->observed);
    add_denials(task);
    json_t *uncovered = denial_watch_to_json(&task->denial_watch);
    if (uncovered)
        json_object_set_new(task->observed, "uncovered", uncovered);
    streams_drain(&task->streams, report);
    if (task->streams.is_incomplete)
        json_object_set_new(task->observed, "output_incomplete", json_true());
    json_t *usage = json_pack(
        "{s:o, s:o, s:o, s:o, s:o, s:o, s:I}", "wall_time_ms", figure(wall_time), "cpu_time_ms",
        figure(report->cpu_time_ms), "peak_memory_bytes", figure(report->peak_memory_bytes),
        "peak_resident_bytes", figure(report->peak_resident_bytes), "process_count_peak",
        figure(report->process_count_peak), "disk_bytes", figure(report->disk_bytes),
        "output_bytes", (json_int_t)task->streams.total);
    json_object_set_new(task->observed, "usage", usage);
}

/* The kernel's evidence may arrive after the command's own status. */
static void settle_reason(struct task *task)
{
    struct outcome *outcome = &task->outcome;
    bool ended_by_itself = outcome->reason == REASON_EXITED || outcome->reason == REASON_SIGNALED;
    if (task->report.out_of_memory && (ended_by_itself || outcome->reason == REASON_CRASHED))
        outcome->reason = REASON_MEMORY;
    else if (ended_by_itself && task->streams.truncated && task->plan->policy->output_kills.set)
        outcome->reason = REASON_OUTPUT;
}

static void finish(struct task *task)
{
    collect(task);
    settle_reason(task);
    journal_enter(&task->journal, outcome_state(&task->outcome), task_ending_fields(task));
    journal_save(&task->journal);
    /* Pruning opens the log anew, and one process's fcntl locks do not exclude each other. */
    if (task->journal.under_way)
        journal_commit_end(&task->journal, &(struct error){0});
    task_project_end(task);
    outputs_finish(task);
    recorder_finish(task);
    journal_enter(&task->journal, STATE_DESTROYING, task_destroying_fields(task));
    journal_save(&task->journal);
    /* The task is over, so only the keyboard may cut the wait for its last commit short. */
    signals_narrow_to_keyboard(task->signals);
    task->is_recorded =
        teardown_finish(task->backend, &task->journal, &task->proof, &task->record_error) == 0;
    signals_widen(task->signals);
    /* It never ran, the log never heard of it, and nothing is left: there is nothing to recover. */
    if (!task->journal.has_committed && proof_is_complete(&task->proof)) {
        pausing_forget_sandbox(task);
        teardown_forget(&task->journal, &(struct error){0});
    }
    ledger_close(&task->ledger);
    input_snapshot_release(&task->snapshot);
    input_snapshots_trim(task->journal.state_dir);
}

static int prepare_trace(struct task *task, struct error *err)
{
    const struct plan *narrower = task->request->learns_beyond;
    const struct plan_target *target = &task->plan->target;
    if (!task->request->traces && !narrower)
        return 0;
    if (target->guest)
        return error_coded(err, ERROR_UNSUPPORTED,
                           "the %s backend cannot trace files; trace the command on namespace, "
                           "with --with 'isolation namespace', if you trust it that far",
                           target->backend);
    if (!target->seccomp_listener)
        return error_coded(err, ERROR_UNSUPPORTED,
                           "cannot trace files here: that takes a seccomp listener, and sealcell "
                           "runs under another program's");
    task->trace = (struct trace){narrower ? narrower : task->plan, .is_learning = narrower};
    return 0;
}

void task_init(struct task *task, struct arena *arena, const struct compiled *compiled,
               const struct request *request)
{
    char *sandbox_id = arena_alloc(arena, SANDBOX_ID_SIZE);
    random_hex(sandbox_id, SANDBOX_ID_SIZE);
    *task = (struct task){
        .arena = arena,
        .request = request,
        .backend = compiled->backend,
        .plan = compiled->plan,
        .host = compiled->host,
        .id = request->task_id ? request->task_id : arena_printf(arena, "t-%s", sandbox_id),
        .sandbox_id = sandbox_id,
        .registry = -1,
        .spares = -1,
        .signals = -1,
        .home_lock = -1,
        .ledger = LEDGER_NONE,
        .denial_watch = DENIAL_WATCH_NONE,
        .egress = EGRESS_NONE,
        .outputs = OUTPUTS_NONE,
        .recorder = RECORDER_NONE,
    };
    task->journal =
        journal_of(compiled->state_dir, request->tenant ? request->tenant : DEFAULT_TENANT,
                   task->id, &task->ledger);
    task->journal.snapshot = task->plan->policy->snapshot;
    streams_init(&task->streams, compiled->state_dir);
    replay_prepare(task);
}

int task_take_charge(struct task *task, struct error *err)
{
    if ((task->registry = registry_open(task->journal.state_dir, err)) < 0)
        return -1;
    if (!recovery_has_work(task->journal.state_dir, task->registry))
        return 0;
    AUTO_JSON *recovered = json_array();
    return recovery_run(task->journal.state_dir, RECOVER_ORPHANS, recovered, err);
}

int task_carry_out(struct task *task, struct error *err)
{
    if (publish_prepare(&task->publisher, task->request, task->plan, err) < 0 ||
        task_project_prepare(task, err) < 0 ||
        kept_home_lock(task->plan, &task->home_lock, err) < 0 || outputs_prepare(task, err) < 0 ||
        recorder_prepare(task, err) < 0 ||
        (task->signals < 0 && (task->signals = signals_open(err)) < 0) || admit(task, err) < 0)
        return -1;

    struct error failure;
    if (start(task, &failure) == 0)
        task_supervise(task);
    else if (task->outcome.reason == REASON_NONE && !was_cancelled(task))
        task->outcome = (struct outcome){REASON_FAILED, .error = failure};
    finish(task);
    signals_close(&task->signals);
    streams_flush(&task->streams);
    return 0;
}

int task_run(struct task *task, struct arena *arena, const struct compiled *compiled,
             const struct request *request, struct error *err)
{
    task_init(task, arena, compiled, request);
    if (prepare_trace(task, err) < 0 ||
        inputs_check(&request->inputs, &task->plan->withheld, err) < 0 ||
        task_take_charge(task, err) < 0)
        return -1;
    return task_carry_out(task, err);
}

void task_free(struct task *task)
{
    signals_close(&task->signals);
    ledger_close(&task->ledger);
    fd_close(&task->registry);
    fd_close(&task->spares);
    journal_close(&task->journal);
    publish_close(&task->publisher);
    task_project_free(task);
    outputs_free(&task->outputs);
    recorder_free(&task->recorder);
    streams_free(&task->streams);
    denial_watch_free(&task->denial_watch);
    space_watch_free(&task->space_watch);
    fd_close(&task->home_lock);
    proof_free(&task->proof);
    trace_free(&task->trace);
    json_decref(task->file_denials);
    json_decref(task->withheld_command);
    json_decref(task->observed);
    json_decref(task->report.denials);
    json_decref(task->outcome.processes);
}
