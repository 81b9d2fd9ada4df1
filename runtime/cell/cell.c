/* A cell's life: its start, the traffic between its caller and its executor, and its end. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/ipc/spawn.h"
#include "base/text.h"
#include "runtime/cell/session.h"
#include "runtime/request/caller.h"
#include "runtime/task/withholding.h"

enum {
    CELL_ID_HEX_SIZE = 17,
    LAZY_COMMIT_MS = 1000, /* how long a record waits for the next command's commit */
    LAST_WORDS_MS = 10000  /* how long the backend gets to say why the executor has gone */
};

enum cell_watched {
    WATCH_CALLER,
    WATCH_REPLIES,
    WATCH_JOBS,
    WATCH_COMMIT,
    WATCH_CHECKPOINT
};

static const struct cell_service *const services[IPC_MSG_KIND_COUNT] = {
    [IPC_MSG_EXEC] = &exec_service,
    [IPC_MSG_READ_FILE] = &read_service,
    [IPC_MSG_WRITE_FILE] = &write_service,
    [IPC_MSG_LIST_FILES] = &list_service,
    [IPC_MSG_CHECKPOINT] = &checkpoint_service,
};

static void end_cell(struct cell *cell, enum reason reason)
{
    if (cell->end == REASON_NONE)
        cell->end = reason;
}

static void break_cell(struct cell *cell, const char *how)
{
    if (cell->end == REASON_NONE)
        error_coded(&cell->task->outcome.error, ERROR_CRASHED, "the cell's executor %s", how);
    end_cell(cell, REASON_CRASHED);
}

/* If the executor has gone, its other pipe shows that. */
static void send_jobs(struct cell *cell)
{
    ssize_t written =
        write(cell->to_executor, cell->outbox.data + cell->sent, cell->outbox.length - cell->sent);
    if (written < 0 && errno == EAGAIN)
        return;
    cell->sent = written < 0 ? cell->outbox.length : cell->sent + (size_t)written;
    if (cell->sent == cell->outbox.length) {
        buffer_free(&cell->outbox);
        cell->sent = 0;
    }
}

void cell_send_job(struct cell *cell, const struct executor_job *job)
{
    job_encode(job, &cell->outbox);
    send_jobs(cell);
}

static void check_sent(struct cell *cell, int result)
{
    if (result < 0)
        end_cell(cell, REASON_CANCELLED);
}

void cell_answer(struct cell *cell, const void *body, size_t length)
{
    check_sent(cell, ipc_msg_send(cell->socket, IPC_MSG_ANSWER, body, length, NULL));
}

void cell_refuse(struct cell *cell, const struct error *err)
{
    check_sent(cell, ipc_msg_send_refusal(cell->socket, err));
}

void cell_record_first(struct cell *cell, const char *type, json_t *fields)
{
    if (cell->caller)
        json_object_set(fields, "caller", cell->caller);
    journal_note(&cell->task->journal, type, fields);
    cell->record = RECORD_PENDING;
    cell->deadline = NO_DEADLINE;
}

static void become_idle(struct cell *cell)
{
    uint64_t now = clock_now_ms();
    cell->serving = NULL;
    arena_free(&cell->scratch);
    ipc_msg_free(&cell->message);
    cell->deadline = now + cell->task->request->idle_ms;
    if (json_array_size(cell->task->journal.pending) > 0)
        cell->commit_by = MIN(cell->commit_by, now + LAZY_COMMIT_MS);
}

/* After a failure, records that no job waits for stay pending until the next commit. */
static void after_commit(struct cell *cell, int result, const struct error *err)
{
    if (cell->record != RECORD_UNDER_WAY)
        return;
    cell->record = RECORD_NOT_NEEDED;
    if (result == 0) {
        cell->deadline = clock_now_ms() + EXECUTOR_TIMEOUT_MS;
        if (cell->serving->proceed(cell) == 0)
            return;
    } else {
        if (!journal_undo(&cell->task->journal))
            cell->serving->abandon(cell, err->message);
        cell_refuse(cell, err);
    }
    become_idle(cell);
}

static void end_commit(struct cell *cell)
{
    struct error err;
    cell->commit_done = -1;
    after_commit(cell, journal_commit_end(&cell->task->journal, &err), &err);
}

/* It goes on in the background, since this loop also keeps the cell's limits. */
static void begin_commit_if_due(struct cell *cell)
{
    struct error err;
    if (cell->commit_done >= 0 ||
        (cell->record != RECORD_PENDING && clock_now_ms() < cell->commit_by))
        return;
    cell->commit_by = NO_DEADLINE;
    if (json_array_size(cell->task->journal.pending) == 0)
        return;
    if (cell->record == RECORD_PENDING)
        cell->record = RECORD_UNDER_WAY;
    cell->commit_done = journal_commit_begin(&cell->task->journal, &err);
    if (cell->commit_done < 0)
        after_commit(cell, -1, &err);
}

static void describe_workspace(struct cell *cell, json_t *ready)
{
    json_t *summary = cell->task->outputs.named;
    string_list notes = named_workspace_notes(&cell->scratch, summary);
    string_list of_files = withholding_notes(&cell->scratch, cell->task);
    LIST_EACH (note, of_files)
        LIST_PUSH(&cell->scratch, notes, *note);
    json_t *told = json_array();
    LIST_EACH (note, notes)
        json_array_append_new(told, json_message(*note));
    json_object_update_new(ready, json_pack("{s:O*, s:o}", "workspace", summary, "notes", told));
}

static int hear_hello(struct cell *cell, const struct reply *reply)
{
    const struct task *task = cell->task;
    if (reply->kind != REPLY_HELLO)
        return -1;
    /* Denials from the executor's start-up are not charged to any command. */
    struct sandbox_report report;
    json_decref(cell_observe(cell, false, &report));
    json_decref(report.denials);
    json_t *ready = json_pack("{s:s, s:s, s:o, s:o, s:I}", "cell_id", task->id, "backend",
                              task->plan->target.backend, "policy", plan_policy_json(task->plan),
                              "limits", limits_to_json(task->plan->limits), "idle_ms",
                              (json_int_t)task->request->idle_ms);
    json_object_set_new(ready, "network_mode",
                        json_string(task->plan->network.is_on ? "policy" : "none"));
    plan_describe_system(task->plan, ready);
    describe_workspace(cell, ready);
    check_sent(cell, ipc_msg_send_json(cell->socket, IPC_MSG_READY, ready, NULL));
    return 1;
}

static const struct cell_service hello_service = {.hear = hear_hello};

/* Takes the message. */
static void serve(struct cell *cell, struct ipc_msg *ipc_msg)
{
    struct error err;
    cell->message = *ipc_msg;
    *ipc_msg = IPC_MSG_NONE;
    cell->serving = services[cell->message.kind];
    cell->deadline = clock_now_ms() + EXECUTOR_TIMEOUT_MS;
    if (cell->serving->begin(cell, &cell->message.body, &err) == 0)
        return;
    cell_refuse(cell, &err);
    become_idle(cell);
}

static void hear_caller(struct cell *cell)
{
    AUTO_IPC_MSG struct ipc_msg ipc_msg = IPC_MSG_NONE;
    /* While a message waits, only a hang-up is watched for. */
    int received = cell->has_early ? 0 : ipc_msg_receive(cell->socket, &ipc_msg);
    if (received < 0 && errno == EAGAIN)
        return;
    if (received > 0 && ipc_msg.kind == IPC_MSG_CLOSE) {
        cell->was_drained = text_equal(buffer_text(&ipc_msg.body), CLOSE_FOR_DRAIN);
        end_cell(cell, REASON_EXITED);
    } else if (received > 0 && ipc_msg.kind == IPC_MSG_INTERRUPT) {
        if (cell->serving && cell->serving->interrupt)
            cell->serving->interrupt(cell);
    } else if (received > 0 && ipc_msg.kind == IPC_MSG_CALLER) {
        AUTO_JSON *given = ipc_msg_json(&ipc_msg);
        json_decref(cell->caller);
        cell->caller = caller_checked(given);
    } else if (received <= 0 || !services[ipc_msg.kind]) {
        end_cell(cell, REASON_CANCELLED);
    } else if (cell->serving) {
        cell->early = ipc_msg;
        cell->has_early = true;
        ipc_msg = IPC_MSG_NONE;
    } else {
        serve(cell, &ipc_msg);
    }
}

static void abandon_job(struct cell *cell, const char *why)
{
    if (cell->record != RECORD_NOT_NEEDED)
        cell->serving->abandon(cell, why);
    cell->record = RECORD_NOT_NEEDED;
}

/* Returns the size of the reply that it took, or 0. */
static size_t take_reply(struct cell *cell, size_t offset)
{
    AUTO_ARENA struct arena arena = {0};
    struct reply reply;
    ssize_t size =
        reply_decode(&arena, cell->inbox.data + offset, cell->inbox.length - offset, &reply);
    if (size == 0)
        return 0;
    bool is_expected = cell->serving && cell->record == RECORD_NOT_NEEDED;
    int heard = size > 0 && is_expected ? cell->serving->hear(cell, &reply) : -1;
    if (heard < 0) {
        break_cell(cell, size < 0 ? "sent a malformed message" : "sent a message out of turn");
        return 0;
    }
    if (heard > 0)
        become_idle(cell);
    return (size_t)size;
}

static void hear_executor(struct cell *cell)
{
    ssize_t got = frames_read(cell->from_executor, &cell->inbox);
    if (got == 0 || (got < 0 && errno != EAGAIN)) {
        fd_close(&cell->from_executor);
        abandon_job(cell, "the cell's executor has gone");
        cell->checkpoint_done = -1;
        cell->serving = &hello_service;
        cell->deadline = clock_now_ms() + LAST_WORDS_MS;
        return;
    }
    size_t taken = 0;
    for (size_t size = 1; size > 0 && cell->end == REASON_NONE; taken += size)
        size = take_reply(cell, taken);
    frames_consume(&cell->inbox, taken);
}

static void expire(struct cell *cell)
{
    struct task *task = cell->task;
    char idle[LIMIT_TEXT_SIZE];
    if (!cell->serving) {
        task->outcome.hint =
            arena_printf(task->arena, "the cell was idle for its limit of %s; open a new one",
                         limit_format(LIMIT_WALL, task->request->idle_ms, idle));
        end_cell(cell, REASON_WALL_TIME);
    } else if (!cell->serving->expire || !cell->serving->expire(cell)) {
        break_cell(cell, "stopped answering");
    }
}

static void begin(struct task_driver *driver, struct task *task)
{
    struct cell *cell = (struct cell *)driver;
    cell->task = task;
    cell->to_executor = fd_take(&task->streams.input.to);
    cell->from_executor = fd_take(&task->streams.outputs[0].from);
    cell->serving = &hello_service;
    cell->deadline = clock_now_ms() + EXECUTOR_TIMEOUT_MS;
}

static uint64_t want(struct task_driver *driver, struct pollfd entries[DRIVER_POLL_COUNT])
{
    const struct cell *cell = (struct cell *)driver;
    entries[WATCH_CALLER] = (struct pollfd){cell->socket, cell->has_early ? 0 : POLLIN};
    entries[WATCH_REPLIES] = (struct pollfd){cell->from_executor, POLLIN};
    entries[WATCH_JOBS] = (struct pollfd){cell->outbox.length ? cell->to_executor : -1, POLLOUT};
    entries[WATCH_COMMIT] = (struct pollfd){cell->commit_done, POLLIN};
    entries[WATCH_CHECKPOINT] = (struct pollfd){cell->checkpoint_done, POLLIN};
    if (cell->has_early && !cell->serving)
        return 0;
    return MIN(cell->deadline, cell->commit_done < 0 ? cell->commit_by : NO_DEADLINE);
}

static enum reason move(struct task_driver *driver, const struct pollfd entries[DRIVER_POLL_COUNT])
{
    struct cell *cell = (struct cell *)driver;
    if (entries[WATCH_JOBS].revents)
        send_jobs(cell);
    if (entries[WATCH_CHECKPOINT].revents) {
        cell_end_checkpoint(cell);
        become_idle(cell);
    }
    if (entries[WATCH_REPLIES].revents)
        hear_executor(cell);
    if (cell->has_early && !cell->serving && cell->end == REASON_NONE) {
        cell->has_early = false;
        serve(cell, &cell->early);
    }
    if (entries[WATCH_CALLER].revents && cell->end == REASON_NONE)
        hear_caller(cell);
    /* After the caller, whose interrupt can still keep a command from beginning. */
    if (entries[WATCH_COMMIT].revents && cell->end == REASON_NONE)
        end_commit(cell);
    if (clock_now_ms() >= cell->deadline && cell->end == REASON_NONE)
        expire(cell);
    if (cell->end == REASON_NONE)
        begin_commit_if_due(cell);
    return cell->end;
}

static void commit(struct task_driver *driver)
{
    ((struct cell *)driver)->commit_by = 0;
}

static void stop(struct task_driver *driver)
{
    struct cell *cell = (struct cell *)driver;
    fd_close(&cell->to_executor);
    fd_close(&cell->from_executor);
}

static void blame_executor(struct outcome *outcome)
{
    struct error *err = &outcome->error;
    if (outcome->exec_errno) {
        error_coded(err, ERROR_SETUP_FAILED, "cannot start the cell's executor: %s",
                    strerror(outcome->exec_errno));
        outcome->exec_errno = 0;
        return;
    }
    outcome->reason = REASON_CRASHED;
    if (outcome->has_exit_code)
        error_coded(err, ERROR_CRASHED, "the cell's executor exited with %d", outcome->exit_code);
    else
        error_coded(err, ERROR_CRASHED, "the cell's executor was killed by signal %d",
                    outcome->signal);
}

/* The executor's own status says nothing about the work that was done in the cell. */
static void conclude(struct task_driver *driver)
{
    struct cell *cell = (struct cell *)driver;
    struct outcome *outcome = &cell->task->outcome;
    abandon_job(cell, "the cell ended first");
    bool was_closed = cell->end == REASON_EXITED;
    if (!was_closed && (outcome->reason == REASON_EXITED || outcome->reason == REASON_SIGNALED ||
                        outcome->exec_errno))
        blame_executor(outcome);
    if (cell->was_drained && outcome->reason == REASON_EXITED) {
        outcome->reason = REASON_CANCELLED;
        outcome->hint =
            "the service closed the cell, because it was stopping or had dropped the "
            "tenant; open a new one, and use a named workspace for files that must last";
    }
    outcome->has_exit_code = was_closed && !cell->was_drained;
    outcome->exit_code = 0;
    if (was_closed)
        outcome->signal = 0;
    if (outcome->reason == REASON_CANCELLED && !outcome->cancel_signal)
        outcome->cancel_signal = SIGTERM;
}

bool cell_was_busy(const struct task *task)
{
    const struct cell *cell = (struct cell *)task->request->driver;
    return cell->serving || cell->has_early;
}

int cell_compile(struct arena *arena, const struct policy *given, const char *backend_name,
                 struct request *request, struct compiled *out, struct error *err)
{
    const char *found = spawn_find_helper(arena, EXECUTOR_PROGRAM, err);
    char executor[PATH_MAX];
    if (!found)
        return -1;
    if (!realpath(found, executor))
        return error_errno(err, "cannot find %s", found);
    struct policy *policy = arena_alloc(arena, sizeof *policy);
    *policy = *given;
    policy->executor = arena_strdup(arena, executor);
    struct diagnostics diags = {.arena = arena};
    request->argv = NULL;
    request->captures = true;
    if (compile_request(arena, policy, backend_name, request, out, &diags, err) < 0)
        return -1;
    request->argv = arena_alloc(arena, 3 * sizeof *request->argv);
    request->argv[0] = arena_strdup(arena, plan_executor_path(out->plan));
    request->argv[1] = arena_strdup(arena, EXECUTOR_ARGUMENT);
    return 0;
}

static void complete_request(struct arena *arena, struct request *request, struct cell *cell)
{
    char hex[CELL_ID_HEX_SIZE];
    random_hex(hex, sizeof hex);
    if (!request->task_id)
        request->task_id = arena_printf(arena, "c-%s", hex);
    if (!request->idle_ms)
        request->idle_ms = DEFAULT_IDLE_MS;
    request->cwd = request->stdin_bytes = "";
    request->stdin_length = 0;
    request->stdin_stays_open = true;
    request->driver = &cell->driver;
}

static void cell_free(struct cell *cell)
{
    stop(&cell->driver);
    ipc_msg_free(&cell->early);
    ipc_msg_free(&cell->message);
    buffer_free(&cell->outbox);
    buffer_free(&cell->inbox);
    arena_free(&cell->scratch);
    json_decref(cell->caller);
    json_decref(cell->used_ids);
    json_decref(cell->told_denials);
}

int cell_run(int socket, struct arena *arena, const struct policy *policy, const char *backend_name,
             struct request *request, cell_ended_fn *ended, void *context)
{
    struct cell cell = {.driver = {begin, want, move, commit, stop, conclude},
                        .socket = socket,
                        .early = IPC_MSG_NONE,
                        .message = IPC_MSG_NONE,
                        .commit_done = -1,
                        .checkpoint_done = -1,
                        .to_executor = -1,
                        .from_executor = -1,
                        .commit_by = NO_DEADLINE,
                        .used_ids = json_object(),
                        .told_denials = json_object()};
    struct request own = *request;
    struct compiled compiled = {0};
    struct error err;
    complete_request(arena, &own, &cell);
    request->task_id = own.task_id;
    int result = cell_compile(arena, policy, backend_name, &own, &compiled, &err);
    if (result == 0) {
        struct task task;
        result = task_run(&task, arena, &compiled, &own, &err);
        if (result == 0)
            ended(&task, context);
        task_free(&task);
    }
    if (result < 0)
        ipc_msg_send_refusal(socket, &err);
    compiled_leave(&compiled);
    cell_free(&cell);
    return result;
}
