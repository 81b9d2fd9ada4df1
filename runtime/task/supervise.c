/* The watchdog: one poll loop over the sandbox, the caller's signals, the streams and ports. */
#include <errno.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "runtime/egress/records.h"
#include "runtime/streams/signals.h"
#include "runtime/streams/time_warning.h"
#include "runtime/task/driver.h"
#include "runtime/task/project.h"
#include "runtime/task/task.h"

/* A stop this soon after Ctrl-Z is the user's doing. Any other must not suspend the watchdog. */
enum {
    SUSPEND_WINDOW_MS = 3000
};

enum {
    MAX_LATE_EVENTS = 8,
    EVIDENCE_INTERVAL_MS = 5000
};

struct watchdog {
    struct task *task;
    uint64_t deadline; /* of the wall time, then of the grace period */
    struct time_warning wall_warning, cpu_warning;
    bool has_status, is_over;
    uint64_t evidence_due;
    int commit_done; /* readable when the commit of evidence has ended; or -1 */
};

static void send_signal(const struct watchdog *watchdog, enum signal_scope scope, int signal)
{
    watchdog->task->backend->signal(watchdog->task->sandbox, scope, signal);
}

static bool is_ending(const struct watchdog *watchdog)
{
    return watchdog->task->outcome.reason != REASON_NONE;
}

/* The first cause stands. */
static void end_now(struct watchdog *watchdog, enum reason reason)
{
    if (!is_ending(watchdog))
        watchdog->task->outcome.reason = reason;
    watchdog->is_over = true;
}

static void end_with_grace(struct watchdog *watchdog, enum reason reason, int signal)
{
    struct task *task = watchdog->task;
    if (is_ending(watchdog))
        return;
    task->outcome.reason = reason;
    if (reason != REASON_CANCELLED && reason != REASON_PAUSED && reason != REASON_EXITED)
        task->outcome.processes = task->backend->list_processes(task->sandbox);
    publish_close(&task->publisher);
    egress_revoke(&task->egress, &task->journal);
    send_signal(watchdog, SIGNAL_ALL_AND_LINGER, signal);
    watchdog->deadline = clock_now_ms() + task->plan->limits[LIMIT_GRACE].value;
}

static void on_limit(struct watchdog *watchdog, enum limit_id limit)
{
    if (limit == LIMIT_WALL)
        end_now(watchdog, REASON_WALL_TIME);
    else if (limit == LIMIT_CPU)
        end_with_grace(watchdog, REASON_CPU_TIME, SIGTERM);
    else
        end_now(watchdog, limit == LIMIT_MEMORY ? REASON_MEMORY : REASON_SIGNALED);
    watchdog->task->outcome.exceeded[limit] = true;
}

/* That a rule lapsed matters more than any other cause of the task's end. */
static void keep_paths_covered(struct watchdog *watchdog, bool has_project_event)
{
    struct task *task = watchdog->task;
    struct error err;
    if (denial_watch_handle(&task->denial_watch, task->backend, task->sandbox, &err) == 0 &&
        (!has_project_event || task_project_handle(task, &err) == 0))
        return;
    task->outcome.reason = REASON_CRASHED;
    task->outcome.error = err;
    watchdog->is_over = true;
}

/* A task that goes on filling the disk loses the rest of its grace period. */
static void keep_space_free(struct watchdog *watchdog)
{
    struct task *task = watchdog->task;
    const char *shortage =
        watchdog->is_over ? NULL : space_watch_sample(&task->space_watch, task->arena);
    if (!shortage)
        return;
    if (task->space_watch.is_lowered) {
        end_now(watchdog, REASON_DISK);
        return;
    }
    if (!is_ending(watchdog))
        task->outcome.hint = shortage;
    space_watch_lower(&task->space_watch);
    end_with_grace(watchdog, REASON_DISK, SIGTERM);
}

/* Nothing may run unwatched. Wall time goes on. */
static void suspend(struct watchdog *watchdog)
{
    struct task *task = watchdog->task;
    task->backend->pause(task->sandbox, true);
    terminal_restore(&task->streams.terminal);
    signals_suspend_self();
    terminal_update(&watchdog->task->streams.terminal);
    keep_paths_covered(watchdog, false);
    if (watchdog->is_over)
        return;
    task->backend->pause(task->sandbox, false);
    send_signal(watchdog, SIGNAL_COMMAND, SIGCONT);
}

static void on_signal(struct watchdog *watchdog, int signal)
{
    if (signal == SIGTERM || signal == SIGHUP) {
        watchdog->task->outcome.cancel_signal = signal;
        end_with_grace(watchdog, REASON_CANCELLED, signal);
    } else if (signal == SIGTSTP) {
        suspend(watchdog);
    } else if (signal == SIGCONT || signal == SIGWINCH) {
        terminal_update(&watchdog->task->streams.terminal);
    } else if (signal != 0) {
        send_signal(watchdog, SIGNAL_COMMAND, signal);
    }
}

static void on_end(struct watchdog *watchdog, int status)
{
    struct outcome *outcome = &watchdog->task->outcome;
    watchdog->has_status = true;
    outcome->has_exit_code = WIFEXITED(status);
    outcome->exit_code = WEXITSTATUS(status);
    outcome->signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    if (!is_ending(watchdog))
        end_now(watchdog, WIFEXITED(status) ? REASON_EXITED : REASON_SIGNALED);
}

static void on_exec_failure(struct watchdog *watchdog, int exec_errno)
{
    struct task *task = watchdog->task;
    const char *program =
        task->plan->policy->digest_command.set ? "the command" : task->request->argv[0];
    outcome_set_exec_failure(&task->outcome, program, exec_errno);
    watchdog->has_status = true;
    end_now(watchdog, REASON_FAILED);
}

static void on_event(struct watchdog *watchdog)
{
    struct task *task = watchdog->task;
    struct sandbox_event event = {0};
    task->backend->next_event(task->sandbox, &event);
    switch (event.kind) {
    case EVENT_NONE:
        break;
    case EVENT_ENDED:
        on_end(watchdog, event.status);
        break;
    case EVENT_STOPPED:
        if (task->streams.terminal.suspend_typed_at &&
            clock_now_ms() - task->streams.terminal.suspend_typed_at < SUSPEND_WINDOW_MS)
            suspend(watchdog);
        break;
    case EVENT_INPUT_READ:
        input_note_read(&task->streams.input, (uint64_t)event.input_read);
        break;
    case EVENT_EXEC_FAILED:
        on_exec_failure(watchdog, event.status);
        break;
    case EVENT_SETUP_FAILED:
        task->outcome.error = event.error;
        watchdog->has_status = true;
        end_now(watchdog, REASON_FAILED);
        break;
    case EVENT_LIMIT:
        on_limit(watchdog, event.limit);
        break;
    case EVENT_SYSCALL:
        task->outcome.syscall = event.syscall;
        end_now(watchdog, REASON_SYSCALL);
        break;
    case EVENT_EMPTY:
    case EVENT_CRASHED:
        error_coded(&task->outcome.error, ERROR_CRASHED,
                    "the sandbox died while the task was running%s%.900s",
                    *event.error.message ? ": " : "", event.error.message);
        end_now(watchdog, REASON_CRASHED);
        break;
    }
}

static uint64_t ask_driver(const struct watchdog *watchdog,
                           struct pollfd entries[DRIVER_POLL_COUNT])
{
    struct task_driver *driver = watchdog->task->request->driver;
    if (driver && !is_ending(watchdog))
        return driver->want(driver, entries);
    if (driver)
        driver->stop(driver);
    for (size_t i = 0; i < DRIVER_POLL_COUNT; i++)
        entries[i].fd = -1;
    return NO_DEADLINE;
}

static void move_driver(struct watchdog *watchdog, const struct pollfd entries[DRIVER_POLL_COUNT])
{
    struct task_driver *driver = watchdog->task->request->driver;
    enum reason reason =
        driver && !is_ending(watchdog) ? driver->move(driver, entries) : REASON_NONE;
    /* A cell that is closed waits for its processes only if what they write last could be read. */
    if (reason == REASON_WALL_TIME || reason == REASON_CANCELLED || reason == REASON_PAUSED ||
        (reason == REASON_EXITED && outputs_outlive_task(watchdog->task)))
        end_with_grace(watchdog, reason, SIGTERM);
    else if (reason != REASON_NONE)
        end_now(watchdog, reason);
}

/*
 * Passes the proxy's evidence to the log, on another thread. Records stay pending after a failure,
 * for the next commit. Returns when to call it again; the end of a commit wakes the loop too.
 */
static uint64_t record_evidence(struct watchdog *watchdog)
{
    struct task *task = watchdog->task;
    struct task_driver *driver = task->request->driver;
    if (task->egress.control < 0 || task->journal.under_way || is_ending(watchdog))
        return NO_DEADLINE;
    if (clock_now_ms() < watchdog->evidence_due)
        return watchdog->evidence_due;
    bool has_more = egress_records_note_next(&task->journal, &task->egress.recorded);
    watchdog->evidence_due = clock_now_ms() + (has_more ? 0 : EVIDENCE_INTERVAL_MS);
    if (json_array_size(task->journal.pending) == 0)
        return watchdog->evidence_due;
    if (driver)
        driver->commit(driver);
    else
        watchdog->commit_done = journal_commit_begin(&task->journal, &(struct error){0});
    return watchdog->evidence_due;
}

static uint64_t serve_egress(struct watchdog *watchdog)
{
    uint64_t refresh_due = egress_refresh(&watchdog->task->egress);
    uint64_t evidence_due = record_evidence(watchdog);
    return MIN(refresh_due, evidence_due);
}

/* Returns when to call it again. Each of the backend's CPU samples wakes the loop too. */
static uint64_t warn_of_time_limits(struct watchdog *watchdog)
{
    struct task *task = watchdog->task;
    if (is_ending(watchdog))
        return NO_DEADLINE;
    time_warning_give(&watchdog->cpu_warning, &task->streams,
                      task->backend->sampled_cpu_ms(task->sandbox));
    uint64_t now = clock_now_ms();
    uint64_t wait_ms =
        time_warning_give(&watchdog->wall_warning, &task->streams, now - task->started_at);
    return wait_ms ? now + wait_ms : NO_DEADLINE;
}

/* A cell's driver may change the limit. */
static uint64_t wall_deadline(const struct task *task)
{
    const struct limit *wall = &task->plan->limits[LIMIT_WALL];
    return wall->set ? task->started_at + wall->value : NO_DEADLINE;
}

static void watch_once(struct watchdog *watchdog)
{
    struct task *task = watchdog->task;
    uint64_t egress_wakes_by = serve_egress(watchdog);
    uint64_t warning_due = warn_of_time_limits(watchdog);
    task_project_warn(task);
    struct pollfd entries[6 + STREAM_POLL_COUNT + DRIVER_POLL_COUNT + PUBLISH_POLL_COUNT] = {
        {task->events, POLLIN},          {task->signals, POLLIN},
        {task->egress.control, POLLIN},  {task->denial_watch.events, POLLIN},
        {watchdog->commit_done, POLLIN}, {task_project_events(task), POLLIN}};
    uint64_t streams_wake_by = streams_want(&task->streams, entries + 6);
    struct pollfd *driven = entries + 6 + STREAM_POLL_COUNT;
    uint64_t driver_wakes_by = ask_driver(watchdog, driven);
    uint64_t wake_by = MIN(streams_wake_by, driver_wakes_by);
    wake_by = MIN(wake_by, egress_wakes_by);
    wake_by = MIN(wake_by, warning_due);
    wake_by = MIN(wake_by, task->space_watch.due);
    struct pollfd *published = driven + DRIVER_POLL_COUNT;
    size_t count =
        (size_t)(published - entries) + publish_want(&task->publisher, published, &wake_by);
    if (poll(entries, count, clock_timeout_ms(MIN(watchdog->deadline, wake_by))) < 0 &&
        errno != EINTR) {
        error_errno(&task->outcome.error, "cannot watch the task");
        end_now(watchdog, REASON_CRASHED);
        return;
    }
    if (entries[3].revents || entries[5].revents)
        keep_paths_covered(watchdog, entries[5].revents);
    if (entries[4].revents) {
        watchdog->commit_done = -1;
        journal_commit_end(&task->journal, &(struct error){0});
    }
    streams_move(&task->streams, entries + 6);
    if (!watchdog->is_over)
        publish_move(&task->publisher, published, task->backend, task->sandbox);
    if (entries[0].revents && !watchdog->is_over)
        on_event(watchdog);
    if (entries[1].revents && !watchdog->is_over)
        on_signal(watchdog, signals_next(task->signals));
    if (entries[2].revents && !is_ending(watchdog)) {
        error_coded(&task->outcome.error, ERROR_CRASHED,
                    "the egress proxy died while the task was running");
        end_now(watchdog, REASON_CRASHED);
    }
    keep_space_free(watchdog);
    move_driver(watchdog, driven);
    if (!is_ending(watchdog))
        watchdog->deadline = wall_deadline(task);
    if (task->streams.truncated && task->plan->policy->output_kills.set)
        end_now(watchdog, REASON_OUTPUT);
    if (clock_now_ms() < watchdog->deadline)
        return;
    /* If we were held up, the task may have ended in time. */
    for (int i = 0; i < MAX_LATE_EVENTS && !watchdog->is_over; i++)
        on_event(watchdog);
    if (is_ending(watchdog))
        watchdog->is_over = true;
    else
        end_with_grace(watchdog, REASON_WALL_TIME, SIGTERM);
}

void task_supervise(struct task *task)
{
    struct watchdog watchdog = {.task = task,
                                .deadline = wall_deadline(task),
                                .evidence_due = task->started_at + EVIDENCE_INTERVAL_MS,
                                .commit_done = -1};
    struct task_driver *driver = task->request->driver;
    watchdog.wall_warning = time_warning_plan(&task->streams, task->plan, LIMIT_WALL);
    watchdog.cpu_warning = time_warning_plan(&task->streams, task->plan, LIMIT_CPU);
    signals_widen(task->signals);
    if (driver)
        driver->begin(driver, task);
    keep_paths_covered(&watchdog, false);
    while (!watchdog.is_over)
        watch_once(&watchdog);
    terminal_restore(&task->streams.terminal);
    /* A Ctrl-C that the command survived was meant for the command alone. */
    if (task->outcome.signal != SIGINT)
        signals_note_interrupt(INTERRUPT_NONE);
    else if (task->streams.terminal.interrupt_typed)
        signals_note_interrupt(INTERRUPT_AS_KEY);
    /* A kill rule is reported as seccomp's own kill action would be. */
    if (!watchdog.has_status)
        task->outcome.signal = task->outcome.reason == REASON_SYSCALL ? SIGSYS : SIGKILL;
    if (driver) {
        driver->stop(driver);
        driver->conclude(driver);
    }
}
