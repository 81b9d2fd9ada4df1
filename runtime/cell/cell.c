/*
 * A cell's life: its start, its socket, its idle time and its end.
 *
 * When a cell ends, its open streams get a few seconds to finish, and its result waits for them. A
 * stream that nobody reads is cut sooner.
 */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/ipc/spawn.h"
#include "base/text.h"
#include "runtime/cell/exec.h"
#include "runtime/task/spare.h"
#include "runtime/task/withholding.h"

enum {
    MAX_CLOSING_MS = 5000,
    CELL_ID_HEX_SIZE = 17
};

void cell_end(struct cell *cell, enum reason reason)
{
    if (!cell->is_over)
        cell->end = reason;
    cell->is_over = true;
}

void cell_break(struct cell *cell, const char *how)
{
    if (!cell->is_over)
        error_coded(&cell->task->outcome.error, ERROR_CRASHED, "the cell's executor %s", how);
    cell_end(cell, REASON_CRASHED);
}

bool cell_is_idle(const struct cell *cell)
{
    return cell->executor.has_said_hello && !cell->has_stopped && TAILQ_EMPTY(&cell->calls) &&
           cell->busy_count == 0;
}

static void describe_workspace(struct cell *cell, json_t *ready)
{
    AUTO_ARENA struct arena arena = {0};
    json_t *summary = cell->task->outputs.named;
    string_list notes = named_workspace_notes(&arena, summary);
    string_list of_files = withholding_notes(&arena, cell->task);
    LIST_EACH (note, of_files)
        LIST_PUSH(&arena, notes, *note);
    pausing_add_notes(cell->task, &arena, &notes);
    json_t *told = json_array();
    LIST_EACH (note, notes)
        json_array_append_new(told, json_message(*note));
    json_object_update_new(ready, json_pack("{s:O*, s:o}", "workspace", summary, "notes", told));
}

static void describe_pausing(const struct task *task, json_t *ready)
{
    const struct request *request = task->request;
    if (!request->pausing)
        return;
    json_object_update_new(ready, json_pack("{s:s, s:s?, s:O*, s:o*}", "task_id", task->id,
                                            "policy_name", request->pausing->settings.policy,
                                            "forked_from", request->pausing->cell.forked_from,
                                            "labels", labels_to_json(&request->labels)));
    json_object_update_new(
        ready, json_pack("{s:b, s:b, s:b, s:b}", "auto_pause", request->auto_pause, "auto_resume",
                         request->auto_resume, "workspace_is_home", request->workspace_is_home,
                         "public_ports", request->has_public_ports));
}

int cell_send_description(struct cell *cell)
{
    const struct task *task = cell->task;
    json_t *ready = json_pack("{s:s, s:s, s:o, s:o, s:I}", "cell_id", task_cell_id(task), "backend",
                              task->plan->target.backend, "policy", plan_policy_json(task->plan),
                              "limits", limits_to_json(task->plan->limits), "idle_ms",
                              (json_int_t)task->request->idle_ms);
    json_object_set_new(ready, "network_mode",
                        json_string(task->plan->network.is_on ? "policy" : "none"));
    plan_describe_system(task->plan, ready);
    describe_workspace(cell, ready);
    describe_pausing(task, ready);
    json_object_update_new(ready, life_describe(cell));
    return ipc_msg_send_json(cell->socket, IPC_MSG_READY, ready, NULL);
}

/*
 * The executor exits once its pipes close, and a guest may see that before the request that begins
 * the grace period. So it is told now, with no signal, not to kill the other processes at that
 * exit.
 */
static void let_processes_outlive_executor(const struct task *task)
{
    if (task->plan->target.guest)
        task->backend->signal(task->sandbox, SIGNAL_ALL_AND_LINGER, 0);
}

void cell_announce(struct cell *cell)
{
    let_processes_outlive_executor(cell->task);
    /* Denials from the executor's start-up are not charged to any command. */
    json_decref(execs_observe(cell, false, &(struct sandbox_report){0}));
    pausing_note_start(cell->task);
    pause_track_usage(cell);
    if (cell_send_description(cell) < 0)
        cell_end(cell, REASON_CANCELLED);
}

static void end_closed(void *owner)
{
    struct cell *cell = owner;
    cell_end(cell, cell->closes_as);
}

/* The executor is killed with the cell, so it first gets a moment to remove temporary files. */
static void advance_closing(struct cell *cell)
{
    if (!file_changes_discard_pending(cell))
        end_closed(cell);
    else if (!cell->closing_timer.loop)
        loop_set_timer(&cell->loop, &cell->closing_timer, clock_now_ms() + MAX_CLOSING_MS,
                       end_closed, cell);
}

void cell_close(struct cell *cell, enum reason reason)
{
    if (cell->closes_as == REASON_NONE)
        cell->closes_as = reason;
    advance_closing(cell);
}

static void hear_socket(void *owner)
{
    struct cell *cell = owner;
    AUTO_IPC_MSG struct ipc_msg ipc_msg = IPC_MSG_NONE;
    int received = ipc_msg_receive(cell->socket, &ipc_msg);
    if (received < 0 && errno == EAGAIN)
        return;
    if (received <= 0 || (ipc_msg.kind != IPC_MSG_CALL && ipc_msg.kind != IPC_MSG_CLOSE)) {
        cell_end(cell, REASON_CANCELLED);
    } else if (ipc_msg.kind == IPC_MSG_CALL) {
        loop_stop_timer(&cell->idle_timer);
        if (!cell->has_stopped)
            calls_accept(cell, &ipc_msg);
    } else if (text_equal(buffer_text(&ipc_msg.body), CLOSE_FOR_DRAIN)) {
        cell->is_draining = true;
        file_watches_drain(cell);
    } else {
        cell_close(cell, REASON_EXITED);
    }
}

static void on_idle_limit(void *owner)
{
    struct cell *cell = owner;
    struct task *task = cell->task;
    char idle[LIMIT_TEXT_SIZE];
    if (pause_instead_of_closing(cell, "idle"))
        return;
    task->outcome.hint =
        arena_printf(task->arena, "the cell was idle for its limit of %s; open a new one",
                     limit_format(LIMIT_WALL, task->request->idle_ms, idle));
    cell_end(cell, REASON_WALL_TIME);
}

static void track_idleness(struct cell *cell)
{
    if (!cell_is_idle(cell)) {
        loop_stop_timer(&cell->idle_timer);
    } else if (cell->is_draining) {
        cell->was_drained = !pause_instead_of_closing(cell, "drain");
        cell_end(cell, REASON_EXITED);
    } else if (!cell->idle_timer.loop) {
        uint64_t deadline = clock_now_ms() + cell->task->request->idle_ms;
        loop_set_timer(&cell->loop, &cell->idle_timer, MAX(deadline, cell->life.held_until),
                       on_idle_limit, cell);
    }
}

/* Each call takes up to three. The sandbox exists by now, so it does not inherit this. */
static void allow_many_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

static void begin(struct task_driver *driver, struct task *task)
{
    struct cell *cell = (struct cell *)driver;
    cell->task = task;
    allow_many_descriptors();
    execs_open(cell);
    pause_load_ids(cell);
    life_begin(cell);
    executor_link_open(cell);
    loop_watch(&cell->loop, &cell->socket_watch, cell->socket, EPOLLIN, hear_socket, cell);
}

static uint64_t want(struct task_driver *driver, struct pollfd entries[DRIVER_POLL_COUNT])
{
    const struct loop *loop = saves_active_loop((struct cell *)driver);
    entries[0] = (struct pollfd){loop->epoll, POLLIN};
    return loop->failure ? 0 : loop_next_deadline(loop);
}

static enum reason move(struct task_driver *driver, const struct pollfd entries[DRIVER_POLL_COUNT])
{
    struct cell *cell = (struct cell *)driver;
    (void)entries;
    loop_run(saves_active_loop(cell), &cell->is_over);
    if (cell->closing_timer.loop)
        advance_closing(cell);
    saves_advance(cell);
    calls_free_ended(cell);
    int failure = saves_active_loop(cell)->failure;
    if (failure && !cell->is_over) {
        error_coded(&cell->task->outcome.error, ERROR_CRASHED, "cannot watch the cell: %s",
                    strerror(failure));
        cell_end(cell, REASON_CRASHED);
    }
    if (!cell->is_over)
        track_idleness(cell);
    return cell->end;
}

static void commit(struct task_driver *driver)
{
    records_commit_soon((struct cell *)driver);
}

void cell_stop_work(struct cell *cell, const char *why)
{
    if (cell->has_stopped)
        return;
    cell->was_busy = !cell_is_idle(cell);
    cell->has_stopped = true;
    saves_stop(cell);
    executor_link_close(cell);
    calls_stop(cell);
    file_changes_stop(cell);
    file_watches_stop(cell);
    execs_stop(cell, why);
    calls_announce_end(cell);
}

static void stop(struct task_driver *driver)
{
    struct cell *cell = (struct cell *)driver;
    cell_stop_work(cell, "the cell ended first");
    calls_free_ended(cell);
    /* Saving the cell's files may need the disk that their output takes. */
    while (execs_forget_one(cell, 0))
        continue;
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
    bool was_closed = cell->end == REASON_EXITED;
    pausing_note_usage(cell->task);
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
    if (was_closed || outcome->reason == REASON_PAUSED)
        outcome->signal = 0;
    if (outcome->reason == REASON_CANCELLED && !outcome->cancel_signal)
        outcome->cancel_signal = SIGTERM;
}

bool cell_was_busy(const struct task *task)
{
    const struct cell *cell = (struct cell *)task->request->driver;
    return cell->was_busy || !cell->has_stopped;
}

static char **executor_command(struct arena *arena, const struct plan *plan)
{
    char **argv = arena_alloc(arena, 4 * sizeof *argv);
    argv[0] = arena_strdup(arena, plan_executor_path(plan));
    argv[1] = arena_strdup(arena, EXECUTOR_ARGUMENT);
    if (plan->policy->workspace_is_home)
        argv[2] = arena_strdup(arena, WORKSPACE_HOME);
    return argv;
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
    request->argv = executor_command(arena, out->plan);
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

static int cell_open(struct cell *cell, int socket, struct error *err)
{
    *cell = (struct cell){.driver = {begin, want, move, commit, stop, conclude},
                          .socket = socket,
                          .executor = {.to = -1, .from = -1},
                          .records.commit_by = NO_DEADLINE};
    TAILQ_INIT(&cell->calls);
    TAILQ_INIT(&cell->ended_calls);
    TAILQ_INIT(&cell->executor.jobs);
    TAILQ_INIT(&cell->records.waits);
    return loop_open(&cell->loop) < 0 ? error_errno(err, "cannot supervise a cell") : 0;
}

/* It needs the task. */
static void finish_calls(struct cell *cell)
{
    calls_finish_streams(cell);
    calls_free_ended(cell);
    execs_close(cell);
}

static void cell_free(struct cell *cell)
{
    fd_close(&cell->loop.epoll);
    buffer_free(&cell->executor.inbox);
}

int cell_run(int socket, struct arena *arena, const struct policy *policy, const char *backend_name,
             struct request *request, cell_ended_fn *ended, void *context)
{
    struct cell cell;
    struct request own = *request;
    struct compiled compiled = {0};
    struct error err;
    complete_request(arena, &own, &cell);
    request->task_id = own.task_id;
    int result = cell_open(&cell, socket, &err);
    if (result == 0)
        result = cell_compile(arena, policy, backend_name, &own, &compiled, &err);
    if (result == 0) {
        struct task task;
        result = task_run(&task, arena, &compiled, &own, &err);
        finish_calls(&cell);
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

int cell_run_in_spare(int socket, struct task *spare, const struct request *request,
                      struct error *err)
{
    struct cell *cell = arena_alloc(spare->arena, sizeof *cell);
    struct request *own = arena_alloc(spare->arena, sizeof *own);
    *own = *request;
    complete_request(spare->arena, own, cell);
    own->argv = executor_command(spare->arena, spare->plan);
    own->captures = true;
    if (!spare_fits(spare, own))
        return 0;
    int result = cell_open(cell, socket, err) < 0 || spare_run(spare, own, err) < 0 ? -1 : 1;
    finish_calls(cell);
    cell_free(cell);
    return result;
}
