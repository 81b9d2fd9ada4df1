#include "runtime/cell/exec.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "runtime/task/records.h"

enum {
    KILL_TIMEOUT_MS = 10000, /* after which a command that outlives SIGKILL breaks the cell */
    DEFAULT_OUTPUT_QUOTA = 256 * 1024 * 1024
};

void execs_open(struct cell *cell)
{
    cell->execs = must_alloc(sizeof *cell->execs);
    *cell->execs = (struct cell_execs){
        .used_ids = json_object(),
        .told_denials = json_object(),
        .store = {&cell->task->streams, .file = -1, .quota = DEFAULT_OUTPUT_QUOTA}};
    TAILQ_INIT(&cell->execs->list);
}

bool exec_is_in_sandbox(const struct cell_exec *exec)
{
    return exec->stage == EXEC_STARTING || exec->stage == EXEC_RUNNING;
}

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
    exec->cell->busy_count--;
}

static void forget(struct cell_exec *exec)
{
    struct cell_execs *execs = exec->cell->execs;
    leave_live(exec);
    TAILQ_REMOVE(&execs->list, exec, in_cell);
    for (size_t i = 0; i < COUNT_OF(exec->output); i++)
        stored_stream_free(&execs->store, &exec->output[i]);
    free(exec->task_id);
    free(exec->result);
    free(exec);
}

/* One whose only client has had its result goes before any that a client may come back for. */
bool execs_forget_one(struct cell *cell, bool needs_bytes)
{
    struct cell_exec *exec, *chosen = NULL;
    TAILQ_FOREACH (exec, &cell->execs->list, in_cell) {
        if (exec->live || !TAILQ_EMPTY(&exec->followers) ||
            (needs_bytes && exec->output[0].end + exec->output[1].end == 0))
            continue;
        if (!chosen || !exec->task_id)
            chosen = exec;
        if (!exec->task_id)
            break;
    }
    if (chosen)
        forget(chosen);
    return chosen != NULL;
}

static size_t count_execs(const struct cell *cell, bool are_live)
{
    size_t count = 0;
    const struct cell_exec *exec;
    TAILQ_FOREACH (exec, &cell->execs->list, in_cell)
        count += (exec->live != NULL) == are_live;
    return count;
}

void exec_follow(struct cell_exec *exec, struct exec_follower *follower, struct cell_call *call,
                 call_callback *on_change)
{
    follower->exec = exec;
    follower->call = call;
    follower->on_change = on_change;
    TAILQ_INSERT_TAIL(&exec->followers, follower, in_exec);
}

static bool is_awaited(const struct cell_exec *exec)
{
    const struct exec_follower *follower;
    TAILQ_FOREACH (follower, &exec->followers, in_exec)
        if (follower->awaits_result)
            return true;
    return false;
}

void exec_unfollow(struct exec_follower *follower)
{
    struct cell_exec *exec = follower->exec;
    if (!exec)
        return;
    TAILQ_REMOVE(&exec->followers, follower, in_exec);
    follower->exec = NULL;
    if (follower->awaits_result && !is_awaited(exec) && !exec->cell->has_stopped)
        exec_cancel(exec);
}

void exec_notify(struct cell_exec *exec)
{
    for (struct exec_follower *follower = TAILQ_FIRST(&exec->followers), *next; follower;
         follower = next) {
        next = TAILQ_NEXT(follower, in_exec);
        follower->on_change(follower->call);
    }
}

/* The proxy's records name a command only while no other is running. */
static void tell_proxy(struct cell *cell)
{
    const struct cell_exec *exec, *running = NULL;
    size_t count = 0;
    TAILQ_FOREACH (exec, &cell->execs->list, in_cell) {
        count += exec_is_in_sandbox(exec);
        running = exec_is_in_sandbox(exec) ? exec : running;
    }
    if (count == 1)
        egress_begin_exec(&cell->task->egress, running->number);
    else
        egress_end_exec(&cell->task->egress);
}

/* Takes the reference to `result`. */
static void finish(struct cell_exec *exec, json_t *result)
{
    struct cell *cell = exec->cell;
    AUTO_BUFFER struct buffer text = {0};
    bool was_in_sandbox = exec_is_in_sandbox(exec);
    json_append_canonical(&text, result);
    json_decref(result);
    exec->result = must_strdup(text.data);
    leave_live(exec);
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
    if (live->cut_short == REASON_NONE)
        live->cut_short = reason;
    live->was_killed = signal == SIGKILL;
    job_send(&live->job, (struct executor_job){JOB_SIGNAL, .signal = signal, .ends_session = true});
    uint64_t delay_ms = live->was_killed ? KILL_TIMEOUT_MS : live->plan.limits[LIMIT_GRACE].value;
    loop_set_timer(&exec->cell->loop, &live->deadline, clock_now_ms() + delay_ms, on_deadline,
                   exec);
}

static void on_deadline(void *owner)
{
    struct cell_exec *exec = owner;
    if (exec->live->was_killed)
        cell_break(exec->cell, "stopped answering");
    else
        cut_short(exec, REASON_WALL_TIME, exec->live->cut_short == REASON_NONE ? SIGTERM : SIGKILL);
}

/* Keeps only what its outcome and its hint can need. */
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
                             .driver = whole.driver};
    memcpy(kept->limits, whole.limits, sizeof kept->limits);
    for (size_t i = 0; i < count; i++)
        kept->argv[i] = arena_strdup(arena, whole.argv[i]);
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
    return reply->kind == REPLY_DATA || reply->kind == REPLY_CREDIT ||
           reply->kind == REPLY_INPUT_CLOSED;
}

static int hear(void *owner, const struct reply *reply)
{
    struct cell_exec *exec = owner;
    if (!is_possible(exec, reply))
        return -1;
    if (reply->kind >= REPLY_FIRST_FINAL) {
        finish(exec, exec_conclude(exec, reply));
        return 0;
    }
    exec->stage = EXEC_RUNNING;
    if (reply->kind == REPLY_DATA)
        exec_keep_output(exec, reply);
    else if (reply->kind == REPLY_INPUT_CLOSED)
        exec_close_input(exec);
    exec_send_input(exec);
    exec_notify(exec);
    return 0;
}

static void send_command(struct cell_exec *exec)
{
    struct live_exec *live = exec->live;
    const struct request *request = &live->request;
    struct executor_job job = {JOB_RUN,
                               .credit = live->plan.limits[LIMIT_OUTPUT].value,
                               .path = request->cwd,
                               .files = {request->inputs.files.items, request->inputs.files.count},
                               .env = env_to_texts(&live->request_arena, &request->env),
                               .has_input = !live->input_is_closed,
                               .output_limit = live->plan.limits[LIMIT_OUTPUT].value,
                               .output_kills = live->plan.policy->output_kills.set};
    for (char **word = request->argv; *word; word++)
        LIST_PUSH(&live->request_arena, job.words, *word);
    job_open(exec->cell, &live->job, job, hear, exec);
}

static bool any_is_in_sandbox(const struct cell *cell)
{
    const struct cell_exec *exec;
    TAILQ_FOREACH (exec, &cell->execs->list, in_cell)
        if (exec_is_in_sandbox(exec))
            return true;
    return false;
}

static void start(struct cell_exec *exec)
{
    struct cell *cell = exec->cell;
    struct live_exec *live = exec->live;
    if (any_is_in_sandbox(cell))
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
    if (exec->task_id)
        json_object_del(execs->used_ids, exec->task_id);
    execs->next_number -= exec->number + 1 == execs->next_number;
    forget(exec);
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
    if (exec->task_id)
        json_object_set_new(fields, "exec_id", json_string(exec->task_id));
    if (*request->cwd)
        json_object_set_new(fields, "cwd", json_text(request->cwd));
    AUTO_JSON *limits = limits_to_json(request->limits);
    if (json_object_size(limits) > 0)
        json_object_set(fields, "limits", limits);
    json_object_update_new(fields, task_env_and_labels_fields(request));
    json_object_update_new(fields, task_stdin_fields(policy, request));
    AUTO_JSON *files = json_array();
    LIST_EACH (file, request->inputs.files)
        json_array_append_new(files, cell_describe_file(file));
    if (json_array_size(files) > 0)
        json_object_set(fields, "input_files", files);
    return fields;
}

static int check_room(struct cell *cell, const struct request *request, struct error *err)
{
    if (count_execs(cell, true) >= MAX_LIVE_EXECS)
        return error_coded(err, ERROR_FULL, "the cell has its cap of %d commands running",
                           MAX_LIVE_EXECS);
    if (request->stdin_length > 0 && !execs_make_room(cell, request->stdin_length))
        return error_coded(err, ERROR_FULL, "stdin: the cell's streams are at their quota");
    return 0;
}

struct cell_exec *exec_create(struct cell_call *call, struct error *err)
{
    struct cell *cell = call->cell;
    struct cell_execs *execs = cell->execs;
    struct live_exec *live = must_alloc(sizeof *live);
    const struct request *request = &live->request;
    if (exec_admit(cell, live, call, err) < 0 || check_room(cell, request, err) < 0) {
        free_live(cell, live);
        return NULL;
    }
    while (count_execs(cell, false) >= MAX_ENDED_EXECS && execs_forget_one(cell, false))
        continue;
    struct cell_exec *exec = must_alloc(sizeof *exec);
    *exec = (struct cell_exec){cell, .number = execs->next_number++, .live = live};
    TAILQ_INIT(&exec->followers);
    TAILQ_INSERT_TAIL(&execs->list, exec, in_cell);
    cell->busy_count++;
    if (request->task_id) {
        exec->task_id = must_strdup(request->task_id);
        json_object_set_new(execs->used_ids, request->task_id, json_true());
    }
    for (size_t i = 0; i < COUNT_OF(live->digests); i++)
        digest_begin(&live->digests[i]);
    stored_stream_append(&execs->store, &live->input, request->stdin_bytes, request->stdin_length);
    live->input_is_complete = true;
    live->input_is_closed = request->stdin_length == 0;
    record_first(cell, &live->record, "exec", describe_command(exec), call->caller, on_recorded,
                 exec);
    return exec;
}

/* A command that the cell's end cuts short has no last record, and the oldest gives its output. */
void execs_stop(struct cell *cell, const char *why)
{
    bool has_output = false;
    struct cell_exec *exec;
    TAILQ_FOREACH (exec, &cell->execs->list, in_cell) {
        if (exec->stage == EXEC_RECORDING)
            json_decref(exec_conclude_unbegun(exec, &(struct outcome){REASON_FAILED}, why));
        if (exec_is_in_sandbox(exec) && !has_output) {
            exec_give_output_to_task(exec);
            has_output = true;
        }
        leave_live(exec);
    }
}

void execs_close(struct cell *cell)
{
    struct cell_execs *execs = cell->execs;
    if (!execs)
        return;
    for (struct cell_exec *exec = TAILQ_FIRST(&execs->list), *next; exec; exec = next) {
        next = TAILQ_NEXT(exec, in_cell);
        forget(exec);
    }
    stream_store_free(&execs->store);
    json_decref(execs->used_ids);
    json_decref(execs->told_denials);
    free(execs);
    cell->execs = NULL;
}
