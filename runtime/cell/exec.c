#include "runtime/cell/exec.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/text.h"
#include "runtime/task/records.h"

enum {
    KILL_TIMEOUT_MS = 10000, /* after which a command that outlives SIGKILL breaks the cell */
    /* More than a command's pipes hold, so that no reader can hold up the end of one that must end.
     */
    LAST_OUTPUT_CREDIT = 4 * 1024 * 1024,
    EXEC_ID_HEX_SIZE = 17
};

static void free_live(struct cell *cell, struct live_exec *live)
{
    record_abandon(&live->record);
    job_close(&live->job);
    loop_stop_timer(&live->deadline);
    stored_stream_free(&cell->execs->store, &live->input);
    denial_lists_free(&live->own);
    denial_lists_free(&live->shared);
    arena_free(&live->request_arena);
    arena_free(&live->arena);
    free(live);
}

static void leave_live(struct cell_exec *exec)
{
    if (!exec->live)
        return;
    free_live(exec->cell, exec->live);
    exec->live = NULL;
    exec->stage = EXEC_ENDED;
    exec->end_order = exec->cell->execs->end_count++;
    exec->cell->busy_count--;
}

/* The proxy's records name a command only while no other is running. */
static void tell_proxy(struct cell *cell)
{
    const struct cell_exec *exec;
    TAILQ_FOREACH (exec, &cell->execs->list, in_cell)
        if (exec_is_in_sandbox(exec))
            break;
    if (exec && execs_count(cell).in_sandbox == 1)
        egress_begin_exec(&cell->task->egress, exec->number);
    else
        egress_end_exec(&cell->task->egress);
}

/* Takes the reference to `result`. */
static void keep_result(struct cell_exec *exec, json_t *result)
{
    AUTO_BUFFER struct buffer text = {0};
    if (*exec->live->salt)
        json_object_set_new(result, "salt", json_string(exec->live->salt));
    leave_live(exec);
    json_object_update_new(result, exec_identity(exec));
    json_append_canonical(&text, result);
    json_decref(result);
    exec->result = must_strdup(text.data);
}

/* So does this. */
static void finish(struct cell_exec *exec, json_t *result)
{
    struct cell *cell = exec->cell;
    bool was_in_sandbox = exec_is_in_sandbox(exec);
    keep_result(exec, result);
    if (was_in_sandbox)
        tell_proxy(cell);
    if (was_in_sandbox && cell->task->request->caller)
        ipc_msg_send(cell->socket, IPC_MSG_EXEC_ENDED, NULL, 0, NULL);
    exec_notify(exec);
    for (size_t i = 0; i < COUNT_OF(exec->output); i++)
        stored_stream_seal(&cell->execs->store, &exec->output[i]);
}

static void on_deadline(void *owner);

static void cut_short(struct cell_exec *exec, enum reason reason, int signal)
{
    struct live_exec *live = exec->live;
    if (live->cut_short == REASON_NONE && !live->exited_at)
        live->cut_short = reason;
    live->was_killed = signal == SIGKILL;
    job_send(&live->job,
             (struct executor_job){JOB_SIGNAL, .credit = live->is_rolling ? LAST_OUTPUT_CREDIT : 0,
                                   .signal = signal, .ends_session = true});
    uint64_t delay_ms = live->was_killed ? KILL_TIMEOUT_MS : live->plan.limits[LIMIT_GRACE].value;
    loop_set_timer(&exec->cell->loop, &live->deadline, clock_now_ms() + delay_ms, on_deadline,
                   exec);
}

static void on_deadline(void *owner)
{
    struct cell_exec *exec = owner;
    const struct live_exec *live = exec->live;
    bool gets_grace = live->cut_short == REASON_NONE && !live->exited_at;
    if (live->was_killed)
        cell_break(exec->cell, "stopped answering");
    else
        cut_short(exec, REASON_WALL_TIME, gets_grace ? SIGTERM : SIGKILL);
}

/* Keeps only what its outcome, its hint and a list of running commands can need. */
static void shrink_request(struct live_exec *live)
{
    struct arena *arena = &live->arena;
    const struct request whole = live->request;
    struct request *kept = &live->request;
    size_t count = 0;
    while (whole.argv[count])
        count++;
    *kept = (struct request){.argv = arena_alloc(arena, (count + 1) * sizeof *kept->argv),
                             .cwd = arena_strdup(arena, whole.cwd),
                             .keeps_stdin = whole.keeps_stdin,
                             .terminal = whole.terminal,
                             .driver = whole.driver};
    memcpy(kept->limits, whole.limits, sizeof kept->limits);
    for (size_t i = 0; i < count; i++)
        kept->argv[i] = arena_strdup(arena, whole.argv[i]);
    LIST_EACH (variable, whole.env)
        LIST_PUSH(arena, kept->env,
                  {.name = arena_strdup(arena, variable->name),
                   .value = arena_strdup(arena, variable->value)});
    LIST_EACH (file, whole.inputs.files)
        LIST_PUSH(arena, kept->inputs.files, {.path = arena_strdup(arena, file->path)});
    arena_free(&live->request_arena);
}

void exec_cancel(struct cell_exec *exec)
{
    struct live_exec *live = exec->live;
    if (exec->stage == EXEC_RECORDING && live->cut_short == REASON_NONE) {
        live->cut_short = REASON_CANCELLED;
        shrink_request(live);
    } else if (exec_is_in_sandbox(exec) && !live->was_killed) {
        cut_short(exec, REASON_CANCELLED, SIGKILL);
    }
}

static bool is_possible(const struct cell_exec *exec, const struct reply *reply)
{
    const struct live_exec *live = exec->live;
    if (exec->stage == EXEC_STARTING)
        return reply->kind == REPLY_STARTED ||
               (reply->kind == REPLY_FAILED &&
                (reply->step != STEP_FILE || reply->file < live->request.inputs.files.count));
    if (reply->kind == REPLY_ENDED)
        return (WIFEXITED(reply->status) || WIFSIGNALED(reply->status)) &&
               reply->output_bytes >= live->received;
    if (reply->kind == REPLY_EXITED)
        return !live->exited_at;
    return reply->kind == REPLY_DATA || reply->kind == REPLY_CREDIT ||
           reply->kind == REPLY_INPUT_CLOSED;
}

static int hear(void *owner, const struct reply *reply)
{
    struct cell_exec *exec = owner;
    if (!is_possible(exec, reply))
        return -1;
    if (reply->kind >= REPLY_FIRST_FINAL) {
        exec_record_keys(exec);
        finish(exec, exec_conclude(exec, reply));
        return 0;
    }
    exec->stage = EXEC_RUNNING;
    if (reply->kind == REPLY_STARTED)
        exec->pid = reply->pid;
    else if (reply->kind == REPLY_DATA)
        exec_keep_output(exec, reply);
    else if (reply->kind == REPLY_INPUT_CLOSED)
        exec_close_input(exec);
    else if (reply->kind == REPLY_EXITED)
        exec->live->exited_at = clock_now_ms();
    exec_send_input(exec);
    exec_notify(exec);
    exec_roll_output(exec);
    return 0;
}

/* A TERM that the policy only passes on is that of the service's terminal, and not of this one. */
static bool is_term_chosen(const struct cell_exec *exec)
{
    LIST_EACH (rule, exec->live->plan.policy->env)
        if (rule->value && text_equal(rule->name, "TERM"))
            return true;
    return env_has(&exec->live->request.env, "TERM") ||
           env_has(&exec->cell->task->request->env, "TERM");
}

static void send_command(struct cell_exec *exec)
{
    struct live_exec *live = exec->live;
    const struct request *request = &live->request;
    uint64_t limit = live->plan.limits[LIMIT_OUTPUT].value;
    struct executor_job job = {JOB_RUN,
                               .credit = live->is_rolling ? ROLLING_OUTPUT_WINDOW : limit,
                               .path = request->cwd,
                               .files = {request->inputs.files.items, request->inputs.files.count},
                               .env = env_to_texts(&live->request_arena, &request->env),
                               .has_input = !live->input_is_closed,
                               .output_limit = live->is_rolling ? JSON_MAX_INTEGER : limit,
                               .output_kills = live->plan.policy->output_kills.set,
                               .rows = request->terminal.rows,
                               .cols = request->terminal.cols,
                               .raises_signals = live->plan.target.isolation == ISOLATION_GVISOR};
    if (job.files.count > 0)
        job.flags = file_link_flag(exec->cell);
    for (char **word = request->argv; *word; word++)
        LIST_PUSH(&live->request_arena, job.words, *word);
    if (job.rows && !is_term_chosen(exec))
        LIST_PUSH(&live->request_arena, job.env, "TERM=xterm-256color");
    job_open(exec->cell, &live->job, job, hear, exec);
}

static void start(struct cell_exec *exec)
{
    struct cell *cell = exec->cell;
    struct live_exec *live = exec->live;
    if (execs_count(cell).in_sandbox > 0)
        json_decref(execs_observe(cell, false, &(struct sandbox_report){0}));
    exec->stage = EXEC_STARTING;
    tell_proxy(cell);
    send_command(exec);
    shrink_request(live);
    const struct limit *wall = &live->request.limits[LIMIT_WALL];
    live->started_at = clock_now_ms();
    loop_set_timer(&cell->loop, &live->deadline,
                   wall->set ? live->started_at + wall->value : NO_DEADLINE, on_deadline, exec);
}

static void refuse_followers(struct cell_exec *exec, const struct error *err)
{
    for (struct exec_follower *follower; (follower = TAILQ_FIRST(&exec->followers));) {
        follower->awaits_result = false;
        call_refuse(follower->call, err);
    }
}

/* It has no record, so its number and its id are free again. */
static void withdraw(struct cell_exec *exec)
{
    struct cell_execs *execs = exec->cell->execs;
    if (exec->is_named)
        pause_mark_id(exec->cell, exec->id, false);
    execs->next_number -= exec->number + 1 == execs->next_number;
    leave_live(exec);
    exec_forget(exec);
}

static void on_recorded(void *owner, const struct error *failure, bool stands)
{
    struct cell_exec *exec = owner;
    if (failure)
        refuse_followers(exec, failure);
    if (!stands)
        withdraw(exec);
    else if (failure)
        finish(exec,
               exec_conclude_unbegun(exec, &(struct outcome){REASON_FAILED, .error = *failure},
                                     failure->message));
    else if (exec->live->cut_short != REASON_NONE)
        finish(exec, exec_conclude_unbegun(exec, &(struct outcome){REASON_CANCELLED},
                                           "it was cancelled"));
    else
        start(exec);
}

static json_t *describe_command(const struct cell_exec *exec)
{
    const struct request *request = &exec->live->request;
    const struct policy *policy = exec->live->plan.policy;
    json_t *fields = task_command_fields(policy, request->argv);
    json_object_set_new(fields, "exec", json_integer((json_int_t)exec->number));
    json_object_update_new(fields, json_pack("{s:s, s:o*, s:o*}", "exec_id", exec->id, "tty",
                                             exec_describe_terminal(exec), "keep_stdin",
                                             request->keeps_stdin ? json_true() : NULL));
    if (*request->cwd)
        json_object_set_new(fields, "cwd", json_text(request->cwd));
    AUTO_JSON *limits = limits_to_json(request->limits);
    if (json_object_size(limits) > 0)
        json_object_set(fields, "limits", limits);
    json_object_update_new(fields, task_request_fields(policy, request, exec->live->salt));
    AUTO_JSON *files = json_array();
    LIST_EACH (file, request->inputs.files)
        json_array_append_new(files, cell_describe_file(file));
    if (json_array_size(files) > 0)
        json_object_set(fields, "input_files", files);
    return fields;
}

static char *make_id(const char *task_id)
{
    char id[sizeof "e-" - 1 + EXEC_ID_HEX_SIZE] = "e-";
    random_hex(id + strlen(id), EXEC_ID_HEX_SIZE);
    return must_strdup(task_id ? task_id : id);
}

/* Takes `live`. */
static struct cell_exec *create(struct cell_call *call, struct live_exec *live)
{
    struct cell *cell = call->cell;
    struct cell_execs *execs = cell->execs;
    const struct request *request = &live->request;
    while (execs_count(cell).ended >= MAX_ENDED_EXECS &&
           (execs_forget_one(cell, FORGET_DELIVERED) || execs_forget_one(cell, 0)))
        continue;
    struct cell_exec *exec = must_alloc(sizeof *exec);
    *exec = (struct cell_exec){cell,
                               .id = make_id(request->task_id),
                               .is_named = request->task_id != NULL,
                               .number = execs->next_number++,
                               .summary = exec_summarise(request),
                               .live = live};
    TAILQ_INIT(&exec->followers);
    TAILQ_INSERT_TAIL(&execs->list, exec, in_cell);
    cell->busy_count++;
    if (exec->is_named)
        pause_mark_id(cell, exec->id, true);
    for (size_t i = 0; i < COUNT_OF(live->digests); i++)
        digest_begin(&live->digests[i]);
    stored_stream_append(&execs->store, &live->input, request->stdin_bytes, request->stdin_length);
    live->input_is_complete = !request->keeps_stdin;
    live->input_is_closed = live->input_is_complete && request->stdin_length == 0;
    record_first(cell, &live->record, "exec", describe_command(exec), call->caller, on_recorded,
                 exec);
    return exec;
}

static void apply_options(struct live_exec *live, struct exec_options options)
{
    if (options.cwd)
        live->request.cwd = arena_strdup(&live->request_arena, options.cwd);
    if (options.timeout_ms > 0) {
        request_narrow(&live->request, LIMIT_WALL, options.timeout_ms);
        live->plan.limits[LIMIT_WALL] = live->request.limits[LIMIT_WALL];
    }
}

struct cell_exec *exec_submit(struct cell_call *call, struct exec_options options,
                              struct error *err)
{
    struct cell *cell = call->cell;
    struct live_exec *live = must_alloc(sizeof *live);
    char sha256[SHA256_HEX_SIZE] = "";
    int parsed = exec_parse(call, live, err);
    if (parsed == 0 && live->request.task_id)
        sha256_hex(call->body, call->body_length, sha256);
    struct cell_exec *exec = *sha256 ? exec_find(cell, live->request.task_id) : NULL;
    if (exec && text_equal(exec->request_sha256, sha256)) {
        free_live(cell, live);
    } else if (parsed < 0 || exec_admit(cell, live, options.detaches, err) < 0) {
        free_live(cell, live);
        return NULL;
    } else {
        apply_options(live, options);
        exec = create(call, live);
        memcpy(exec->request_sha256, sha256, sizeof sha256);
    }
    exec->is_detached |= options.detaches;
    return exec;
}

/*
 * A command that the cell's end cuts short has no last record. The oldest that a client was waiting
 * for gives its output to the cell's result.
 */
void execs_stop(struct cell *cell, const char *why)
{
    bool has_output = false;
    struct cell_exec *exec;
    TAILQ_FOREACH (exec, &cell->execs->list, in_cell) {
        if (!exec->live)
            continue;
        if (exec->stage == EXEC_RECORDING)
            json_decref(exec_conclude_unbegun(exec, &(struct outcome){REASON_FAILED}, why));
        if (exec_is_in_sandbox(exec) && !exec->is_detached && !has_output) {
            exec_give_output_to_task(exec);
            has_output = true;
        }
        exec_record_keys(exec);
        exec->was_cut = true;
        keep_result(exec, exec_describe_cut(exec, why));
    }
}
