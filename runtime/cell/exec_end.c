/* How a command ended: its outcome, its hint, its `exec_end` record and its result. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/wait.h>

#include "audit/format/stub.h"
#include "base/clock.h"
#include "base/text.h"
#include "runtime/cell/exec.h"

static struct outcome outcome_of_end(const struct live_exec *live, const struct reply *reply)
{
    bool exited = WIFEXITED(reply->status);
    struct outcome outcome = {exited ? REASON_EXITED : REASON_SIGNALED, exited,
                              WEXITSTATUS(reply->status), exited ? 0 : WTERMSIG(reply->status)};
    if (live->cut_short != REASON_NONE)
        outcome.reason = live->cut_short;
    else if (reply->output_bytes > live->received && live->plan.policy->output_kills.set)
        outcome.reason = REASON_OUTPUT;
    return outcome;
}

static struct outcome outcome_of_failure(const struct request *request, const struct reply *reply)
{
    struct outcome outcome = {REASON_FAILED};
    struct error *err = &outcome.error;
    if (reply->step == STEP_EXEC)
        outcome_set_exec_failure(&outcome, request->argv[0], reply->errnum);
    else if (reply->step == STEP_FILE)
        cell_file_error("write", request->inputs.files.items[reply->file].path, reply->errnum, err);
    else if (reply->step == STEP_CWD)
        error_coded(err, ERROR_SETUP_FAILED, "cwd: cannot enter '%.400s'%s: %s", request->cwd,
                    *request->cwd == '/' ? "" : " in the workspace", strerror(reply->errnum));
    else
        error_coded(err, ERROR_SETUP_FAILED, "cannot %s: %s",
                    reply->step == STEP_TERMINAL ? "open a terminal" : "start the command",
                    strerror(reply->errnum));
    if ((reply->step == STEP_SPAWN || reply->step == STEP_TERMINAL) && reply->errnum == EAGAIN)
        outcome.hint = "the cell is at its pids limit; wait for its background processes to end, "
                       "or open a new cell";
    return outcome;
}

/* A shell passes its child's SIGKILL on as an exit code. */
static bool died_of_sigkill(const struct outcome *outcome)
{
    return (outcome->reason == REASON_SIGNALED && outcome->signal == SIGKILL) ||
           (outcome->reason == REASON_EXITED && outcome->exit_code == EXIT_SIGNALED + SIGKILL);
}

/* The hint that a task would have got, had these been its denials. */
static const char *hint_given(struct live_exec *live, const struct outcome *outcome,
                              const struct sandbox_report *report, const struct denial_lists *lists)
{
    AUTO_JSON *observed = json_pack("{s:o}", "denials", denial_lists_join(lists));
    AUTO_JSON *syscalls = denial_lists_join(&(struct denial_lists){.syscalls = lists->syscalls});
    struct task as_task = {.arena = &live->arena,
                           .request = &live->request,
                           .plan = &live->plan,
                           .outcome = *outcome,
                           .report = *report,
                           .observed = observed};
    as_task.report.denials = syscalls;
    return task_hint(&as_task);
}

static const char *put_before(struct arena *arena, const char *first, const char *hint)
{
    return hint ? arena_printf(arena, "%s; %s", first, hint) : first;
}

static const char *choose_hint(struct live_exec *live, const struct outcome *outcome,
                               const struct sandbox_report *report)
{
    struct arena *arena = &live->arena;
    const char *hint = hint_given(live, outcome, report, &live->own);
    if (live->shared.refusals || live->shared.syscalls) {
        struct denial_lists all = {0};
        denial_lists_add(&all, &live->own);
        denial_lists_add(&all, &live->shared);
        const char *wider = hint_given(live, outcome, report, &all);
        denial_lists_free(&all);
        if (wider && !text_equal(wider, hint))
            hint = arena_printf(arena, "other commands were running, so this may be theirs: %s",
                                wider);
    }
    if (outcome->reason != REASON_MEMORY && (live->own.had_oom_kill || live->shared.had_oom_kill))
        hint = put_before(arena, "the cell ran out of memory, and one of its processes was killed",
                          hint);
    if (live->is_over_quota)
        hint = put_before(arena,
                          "the output was cut, because the cell's commands had together reached "
                          "its quota for output",
                          hint);
    return hint;
}

/* `denials` are complete only for a kind that has none among the shared ones. */
static json_t *describe_denials(const struct live_exec *live, const json_t *watched)
{
    const struct denial_lists *shared = &live->shared;
    json_t *kinds = json_array();
    for (size_t i = 0; i < json_array_size(watched); i++) {
        json_t *kind = json_array_get(watched, i);
        if (!(text_equal(json_string_value(kind), "syscall") ? shared->syscalls : shared->refusals))
            json_array_append(kinds, kind);
    }
    return json_pack("{s:o, s:o, s:o*}", "denials", denial_lists_join(&live->own),
                     "denials_observed", kinds, "shared_denials",
                     shared->syscalls || shared->refusals ? denial_lists_join(shared) : NULL);
}

static json_t *describe_usage(uint64_t wall_time_ms, uint64_t cpu_time_ms, uint64_t output_bytes)
{
    return json_pack("{s:I, s:I, s:I}", "wall_time_ms", (json_int_t)wall_time_ms, "cpu_time_ms",
                     (json_int_t)cpu_time_ms, "output_bytes", (json_int_t)output_bytes);
}

static json_t *describe_output(struct cell_exec *exec, bool is_truncated)
{
    char sha256[2][SHA256_HEX_SIZE];
    for (size_t i = 0; i < COUNT_OF(sha256); i++)
        digest_end(&exec->live->digests[i], sha256[i]);
    return json_pack("{s:s, s:I, s:s, s:I, s:b}", "stdout_sha256", sha256[0], "stdout_bytes",
                     (json_int_t)exec->output[0].end, "stderr_sha256", sha256[1], "stderr_bytes",
                     (json_int_t)exec->output[1].end, "truncated", is_truncated);
}

/* It is saved before anyone is told what it says. Takes the reference to `more`. */
static void record_end(const struct cell_exec *exec, json_t *end, json_t *more)
{
    json_object_update(more, end);
    json_object_set_new(more, "exec", json_integer((json_int_t)exec->number));
    record_later(exec->cell, "exec_end", more, NULL);
}

static json_t *make_result(const struct cell_exec *exec, json_t *end, const struct outcome *outcome,
                           const char *hint, bool is_truncated)
{
    const struct task *task = exec->cell->task;
    json_int_t seq = (json_int_t)exec->live->record.seq;
    uint64_t starts[] = {exec->output[0].start, exec->output[1].start};
    json_t *result = json_pack(
        "{s:b, s:o, s:o*, s:o*}", "truncated", is_truncated || starts[0] || starts[1], "hint",
        json_message(hint), "stdout_offset", starts[0] ? json_integer((json_int_t)starts[0]) : NULL,
        "stderr_offset", starts[1] ? json_integer((json_int_t)starts[1]) : NULL);
    json_object_set_new(result, "audit",
                        seq ? json_pack("{s:I, s:I, s:s}", "first", seq, "last", seq, "checkpoint",
                                        buffer_text(&task->journal.position.checkpoint))
                            : json_null());
    json_object_update(result, end);
    if (outcome->reason == REASON_FAILED)
        json_object_set_new(result, "error", json_from_error(&outcome->error));
    return result;
}

json_t *exec_conclude(struct cell_exec *exec, const struct reply *reply)
{
    struct live_exec *live = exec->live;
    struct sandbox_report report;
    uint64_t wall_time_ms = (live->exited_at ? live->exited_at : clock_now_ms()) - live->started_at;
    struct outcome outcome = reply->kind == REPLY_ENDED ? outcome_of_end(live, reply)
                                                        : outcome_of_failure(&live->request, reply);
    bool has_succeeded = outcome.reason == REASON_EXITED && outcome.exit_code == 0;
    AUTO_JSON *watched = execs_observe(exec->cell, !has_succeeded, &report);
    if (live->own.had_oom_kill && !live->was_sent_sigkill && died_of_sigkill(&outcome))
        outcome.reason = REASON_MEMORY;

    AUTO_JSON *end = describe_denials(live, watched);
    json_object_update_new(end, outcome_to_json(&outcome));
    json_object_set_new(end, "usage",
                        describe_usage(wall_time_ms, reply->cpu_time_ms, reply->output_bytes));
    bool is_truncated = reply->output_bytes > exec->output[0].end + exec->output[1].end;
    record_end(exec, end,
               json_pack("{s:o*}", "output",
                         reply->output_bytes > 0 ? describe_output(exec, is_truncated) : NULL));
    uint64_t *total = &exec->cell->task->streams.total;
    *total = MIN(*total + reply->output_bytes, JSON_MAX_INTEGER);
    return make_result(exec, end, &outcome, choose_hint(live, &outcome, &report), is_truncated);
}

json_t *exec_conclude_unbegun(struct cell_exec *exec, const struct outcome *outcome,
                              const char *why)
{
    AUTO_JSON *end = outcome_to_json(outcome);
    json_object_update_new(end, json_pack("{s:[], s:[], s:o}", "denials", "denials_observed",
                                          "usage", describe_usage(0, 0, 0)));
    const char *message = arena_printf(&exec->live->arena, NEVER_BEGAN ": %s", why);
    record_end(exec, end, json_pack("{s:o}", "message", json_message(message)));
    return make_result(exec, end, outcome, NULL, false);
}

json_t *exec_describe_cut(struct cell_exec *exec, const char *why)
{
    const struct live_exec *live = exec->live;
    const struct outcome outcome = {REASON_CANCELLED};
    uint64_t wall_time_ms = exec_is_in_sandbox(exec) ? clock_now_ms() - live->started_at : 0;
    AUTO_JSON *end = describe_denials(live, NULL);
    json_object_update_new(end, outcome_to_json(&outcome));
    json_t *usage = describe_usage(wall_time_ms, 0, live->received);
    /* The executor reports CPU time only when a command ends. */
    if (exec_is_in_sandbox(exec))
        json_object_set_new(usage, "cpu_time_ms", json_null());
    json_object_set_new(end, "usage", usage);
    return make_result(exec, end, &outcome, why, true);
}
