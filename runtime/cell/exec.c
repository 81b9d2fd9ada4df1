/* One command in a cell: its record, its deadline, its output and its answer. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "runtime/cell/session.h"
#include "runtime/task/records.h"

/* How long a command may take to die of SIGKILL before the cell counts as broken. */
enum {
    KILL_TIMEOUT_MS = 10000
};

static json_t *describe_command(const struct cell *cell)
{
    const struct request *request = &cell->command.request;
    const struct policy *policy = cell->command.plan.policy;
    json_t *fields = task_command_fields(policy, request->argv);
    json_object_set_new(fields, "exec", json_integer((json_int_t)cell->command_count));
    if (request->task_id)
        json_object_set_new(fields, "exec_id", json_string(request->task_id));
    if (*request->cwd)
        json_object_set_new(fields, "cwd", json_text(request->cwd));
    AUTO_JSON *limits = limits_to_json(request->limits);
    if (json_object_size(limits) > 0)
        json_object_set(fields, "limits", limits);
    json_object_update_new(fields, task_stdin_fields(policy, request));
    AUTO_JSON *files = json_array();
    LIST_EACH (file, request->inputs.files)
        json_array_append_new(files, cell_describe_file(file));
    if (json_array_size(files) > 0)
        json_object_set(fields, "input_files", files);
    return fields;
}

static void send_command(struct cell *cell)
{
    const struct cell_command *command = &cell->command;
    const struct request *request = &command->request;
    struct executor_job job = {JOB_RUN,
                               request->cwd,
                               {request->inputs.files.items, request->inputs.files.count},
                               .input = request->stdin_bytes,
                               .input_length = request->stdin_length,
                               .output_limit = command->plan.limits[LIMIT_OUTPUT].value,
                               .output_kills = command->plan.policy->output_kills.set};
    for (char **word = request->argv; *word; word++)
        LIST_PUSH(&cell->scratch, job.words, *word);
    cell_send_job(cell, &job);
}

static int begin(struct cell *cell, const struct buffer *body, struct error *err)
{
    if (cell_admit_command(cell, body, err) < 0)
        return -1;
    cell_record_first(cell, "exec", describe_command(cell));
    return 0;
}

/* Its `exec` record stands, so its number and its id are used. */
static void count_command(struct cell *cell)
{
    cell->command_count++;
    if (cell->command.request.task_id)
        json_object_set_new(cell->used_ids, cell->command.request.task_id, json_true());
}

static void cut_short(struct cell *cell, enum reason reason, int signal)
{
    struct cell_command *command = &cell->command;
    if (command->cut_short == REASON_NONE)
        command->cut_short = reason;
    command->was_killed = signal == SIGKILL;
    cell_send_job(cell, &(struct executor_job){JOB_SIGNAL, .signal = signal});
    cell->deadline =
        clock_now_ms() +
        (command->was_killed ? KILL_TIMEOUT_MS : command->plan.limits[LIMIT_GRACE].value);
}

static bool expire(struct cell *cell)
{
    if (cell->command.was_killed)
        return false;
    cut_short(cell, REASON_WALL_TIME, cell->command.cut_short == REASON_NONE ? SIGTERM : SIGKILL);
    return true;
}

static void interrupt(struct cell *cell)
{
    if (cell->record != RECORD_NOT_NEEDED)
        cell->command.cut_short = REASON_CANCELLED;
    else if (!cell->command.was_killed)
        cut_short(cell, REASON_CANCELLED, SIGKILL);
}

/* It goes where the task's own would, so that a cell that ends now has it in its result. */
static int keep_output(struct cell *cell, const struct reply *reply)
{
    struct cell_command *command = &cell->command;
    struct streams *streams = &cell->task->streams;
    command->kept_bytes += reply->length;
    if (command->kept_bytes > command->plan.limits[LIMIT_OUTPUT].value)
        return -1;
    /* It never spills to the state folder: the answer must hold all of it in memory anyway. */
    buffer_append(&streams->outputs[reply->stream].capture.recent, reply->bytes, reply->length);
    return 0;
}

static struct outcome outcome_of_end(const struct cell_command *command, const struct reply *reply)
{
    bool exited = WIFEXITED(reply->status);
    struct outcome outcome = {exited ? REASON_EXITED : REASON_SIGNALED, exited,
                              WEXITSTATUS(reply->status), exited ? 0 : WTERMSIG(reply->status)};
    if (command->cut_short != REASON_NONE)
        outcome.reason = command->cut_short;
    else if (reply->output_bytes > command->kept_bytes && command->plan.policy->output_kills.set)
        outcome.reason = REASON_OUTPUT;
    return outcome;
}

static struct outcome outcome_of_failure(const struct cell_command *command,
                                         const struct reply *reply)
{
    const struct request *request = &command->request;
    struct outcome outcome = {REASON_FAILED};
    struct error *err = &outcome.error;
    if (reply->step == STEP_EXEC)
        outcome_set_exec_failure(&outcome, request->argv[0], reply->errnum);
    else if (reply->step == STEP_FILE)
        cell_file_error("write", request->inputs.files.items[reply->file].path, reply->errnum, err);
    else if (reply->step == STEP_CWD)
        error_coded(err, ERROR_SETUP_FAILED, "cwd: cannot enter '%.400s' in the workspace: %s",
                    request->cwd, strerror(reply->errnum));
    else
        error_coded(err, ERROR_SETUP_FAILED, "cannot start the command: %s",
                    strerror(reply->errnum));
    if (reply->step == STEP_SPAWN && reply->errnum == EAGAIN)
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

/* Returns {reason, exit_code, signal, denials, ...}, and the hint that a task would have got. */
static json_t *describe_end(struct cell *cell, struct outcome *outcome, const char **hint)
{
    struct task as_task = {.arena = &cell->scratch,
                           .request = &cell->command.request,
                           .plan = &cell->command.plan,
                           .outcome = *outcome};
    bool has_succeeded = outcome->reason == REASON_EXITED && outcome->exit_code == 0;
    as_task.observed = cell_observe(cell, !has_succeeded, &as_task.report);
    bool had_oom_kill = as_task.report.reached[LIMIT_MEMORY];
    if (had_oom_kill && died_of_sigkill(outcome))
        as_task.outcome.reason = outcome->reason = REASON_MEMORY;
    as_task.report.reached[LIMIT_MEMORY] = false;
    *hint = task_hint(&as_task);
    if (had_oom_kill && outcome->reason != REASON_MEMORY)
        *hint = arena_printf(&cell->scratch,
                             "the cell ran out of memory, and one of its processes was killed%s%s",
                             *hint ? "; " : "", *hint ? *hint : "");
    json_decref(as_task.report.denials);
    json_object_update_new(as_task.observed, outcome_to_json(outcome));
    return as_task.observed;
}

static void send_answer(struct cell *cell, const json_t *answer)
{
    AUTO_FREE char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (out)
        task_print_with_output(cell->task, answer, out);
    if (!out || fclose(out) != 0)
        abort(); /* out of memory */
    cell_answer(cell, text, length);
}

static void answer(struct cell *cell, json_t *end, const struct outcome *outcome, const char *hint,
                   bool is_truncated)
{
    const struct task *task = cell->task;
    const struct audit_position *position = &task->journal.position;
    AUTO_JSON *fields =
        json_pack("{s:s, s:s*, s:b, s:o, s:{s:I, s:I, s:s}}", "cell_id", task->id, "task_id",
                  cell->command.request.task_id, "truncated", is_truncated, "hint",
                  json_message(hint), "audit", "first", (json_int_t)cell->command.seq, "last",
                  (json_int_t)cell->command.seq, "checkpoint", buffer_text(&position->checkpoint));
    json_object_update(fields, end);
    if (outcome->reason == REASON_FAILED)
        json_object_set_new(fields, "error", json_from_error(&outcome->error));
    send_answer(cell, fields);
}

/* The record rides in the next commit. It is saved before anyone is told what it says. */
static void record_end(struct cell *cell, json_t *end)
{
    struct task *task = cell->task;
    json_t *record = journal_note(&task->journal, "exec_end", json_incref(end));
    json_object_set_new(record, "exec", json_integer((json_int_t)cell->command_count - 1));
    uint64_t printed = (uint64_t)json_get_integer(json_object_get(end, "usage"), "output_bytes");
    if (printed > 0)
        json_object_update_new(
            record, task_output_fields(&task->streams, printed > cell->command.kept_bytes));
    journal_save(&task->journal);
}

static void forget_output(struct task *task)
{
    for (size_t i = 0; i < COUNT_OF(task->streams.outputs); i++) {
        capture_free(&task->streams.outputs[i].capture);
        task->streams.outputs[i].capture = CAPTURE_IN(task->journal.state_dir);
    }
}

static json_t *end_unbegun(struct cell *cell, const struct outcome *outcome, const char *why)
{
    json_t *end = outcome_to_json(outcome);
    json_object_update_new(end, json_pack("{s:[], s:[], s:{s:i, s:i, s:i}}", "denials",
                                          "denials_observed", "usage", "wall_time_ms", 0,
                                          "cpu_time_ms", 0, "output_bytes", 0));
    AUTO_JSON *recorded = json_copy(end);
    json_object_set_new(
        recorded, "message",
        json_message(arena_printf(&cell->scratch, "the command never began: %s", why)));
    count_command(cell);
    record_end(cell, recorded);
    return end;
}

static void abandon(struct cell *cell, const char *why)
{
    json_decref(end_unbegun(cell, &(struct outcome){REASON_FAILED}, why));
}

static int proceed(struct cell *cell)
{
    struct cell_command *command = &cell->command;
    command->seq = cell->task->journal.position.last;
    if (command->cut_short != REASON_NONE) {
        const struct outcome cancelled = {command->cut_short};
        AUTO_JSON *end = end_unbegun(cell, &cancelled, "it was cancelled");
        answer(cell, end, &cancelled, NULL, false);
        return 1;
    }
    egress_begin_exec(&cell->task->egress, cell->command_count);
    send_command(cell);
    count_command(cell);
    const struct limit *wall = &command->request.limits[LIMIT_WALL];
    command->started_at = clock_now_ms();
    cell->deadline = wall->set ? command->started_at + wall->value : NO_DEADLINE;
    return 0;
}

static bool is_possible_end(const struct cell_command *command, const struct reply *reply)
{
    if (reply->kind == REPLY_ENDED)
        return (WIFEXITED(reply->status) || WIFSIGNALED(reply->status)) &&
               reply->output_bytes >= command->kept_bytes;
    return reply->kind == REPLY_FAILED &&
           (reply->step != STEP_FILE || reply->file < command->request.inputs.files.count);
}

static int hear(struct cell *cell, const struct reply *reply)
{
    const struct cell_command *command = &cell->command;
    if (reply->kind == REPLY_OUTPUT)
        return keep_output(cell, reply);
    if (!is_possible_end(command, reply))
        return -1;
    egress_end_exec(&cell->task->egress);
    json_t *usage =
        json_pack("{s:I, s:I, s:I}", "wall_time_ms",
                  (json_int_t)(clock_now_ms() - command->started_at), "cpu_time_ms",
                  (json_int_t)reply->cpu_time_ms, "output_bytes", (json_int_t)reply->output_bytes);
    struct outcome outcome = reply->kind == REPLY_ENDED ? outcome_of_end(command, reply)
                                                        : outcome_of_failure(command, reply);
    const char *hint;
    AUTO_JSON *end = describe_end(cell, &outcome, &hint);
    json_object_set_new(end, "usage", usage);
    record_end(cell, end);
    answer(cell, end, &outcome, hint, reply->output_bytes > command->kept_bytes);
    forget_output(cell->task);
    uint64_t *total = &cell->task->streams.total;
    *total = MIN(*total + reply->output_bytes, JSON_MAX_INTEGER);
    return 1;
}

const struct cell_service exec_service = {begin, hear, expire, interrupt, proceed, abandon};
