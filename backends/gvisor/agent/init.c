#include "backends/gvisor/agent/init.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/linux/denials.h"
#include "base/clock.h"
#include "base/fs/fd.h"

enum {
    SURVEY_TIMEOUT_MS = 300,
    KILL_TIMEOUT_MS = 10000,
    CHANGES_AT_A_TIME = 64
};

/* A guest runs one task. */
static struct gvisor_init init;
static int signals = -1; /* SIGCHLD, and SIGALRM for the deadline */
static struct sandbox_event pending;
static bool is_lingering, is_ending, is_empty, has_killed_background;

static int create(struct backend_host *host, const struct sandbox_spec *spec, struct ledger *ledger,
                  struct sandbox **out, struct error *err)
{
    (void)host, (void)ledger;
    *out = (struct sandbox *)&init;
    if (init_set_up(&init, spec, err) < 0)
        return -1;
    sigset_t watched;
    sigemptyset(&watched);
    sigaddset(&watched, SIGCHLD);
    sigaddset(&watched, SIGALRM);
    signals = signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK);
    return signals < 0 ? error_errno(err, "cannot watch the task's processes") : 0;
}

/* If the command has died, an event says why. */
static void open_gate(void)
{
    send(init.gate, "", 1, MSG_NOSIGNAL);
}

static int finish_preparing(struct sandbox *sandbox, struct error *err)
{
    (void)sandbox, (void)err;
    open_gate(); /* it is traced */
    open_gate(); /* its files are in place */
    return 0;
}

static int start(struct sandbox *sandbox, struct sandbox_handles *out, struct error *err)
{
    (void)sandbox;
    uint64_t deadline = init_deadline(init.launch.plan);
    if (deadline != NO_DEADLINE) {
        uint64_t left = deadline - clock_now_ms();
        const struct itimerval timer = {
            .it_value = {(time_t)(left / 1000), (suseconds_t)(left % 1000) * 1000}};
        if (setitimer(ITIMER_REAL, &timer, NULL) < 0)
            return error_errno(err, "cannot keep the task's deadline");
    }
    open_gate();
    *out = (struct sandbox_handles){signals, fd_take(&init.master)};
    return 0;
}

static struct sandbox_event end_of_command(const struct command_outcome *outcome, int status)
{
    struct sandbox_event event = {EVENT_SETUP_FAILED, .error = outcome->error};
    if (outcome->stage == COMMAND_EXECUTING)
        return (struct sandbox_event){EVENT_ENDED, .status = status};
    if (outcome->stage == COMMAND_EXEC_FAILED)
        return (struct sandbox_event){EVENT_EXEC_FAILED, .status = outcome->exec_errno};
    if (outcome->stage == COMMAND_DIED)
        error_set(&event.error, "the task was killed before its command began");
    return event;
}

static void kill_everything(void)
{
    is_ending = true;
    kill(-1, SIGKILL);
}

static void wait_for_stragglers(void)
{
    for (uint64_t deadline = clock_now_ms() + STRAGGLER_MS; clock_now_ms() < deadline;) {
        int status;
        pid_t child = waitpid(-1, &status, WNOHANG | __WALL);
        if (child < 0)
            return;
        if (child == 0)
            poll(NULL, 0, 1);
        else if (WIFSTOPPED(status))
            tracer_handle_stop(&init.tracer, child, status, &(struct sandbox_event){0});
    }
}

static void handle_change(pid_t child, int status)
{
    if (WIFSTOPPED(status) && is_ending) {
        kill(child, SIGKILL);
    } else if (WIFSTOPPED(status)) {
        tracer_handle_stop(&init.tracer, child, status, &pending);
        if (pending.kind == EVENT_STOPPED && child != init.command)
            pending.kind = EVENT_NONE;
    } else if (child == init.command) {
        init.command = 0;
        if (!is_lingering && !is_ending)
            wait_for_stragglers();
        if (!is_lingering)
            kill_everything();
        pending = end_of_command(init.outcome, status);
    } else if (is_ending && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
        has_killed_background = true;
    }
}

/* Stops at the first event, and is bounded so that a busy task cannot starve init's requests. */
static void reap(void)
{
    struct signalfd_siginfo heard[2] = {0};
    (void)!read(signals, heard, sizeof heard);
    if (heard[0].ssi_signo == SIGALRM || heard[1].ssi_signo == SIGALRM)
        pending = (struct sandbox_event){EVENT_LIMIT, .limit = LIMIT_WALL};
    for (int handled = 0; handled < CHANGES_AT_A_TIME && pending.kind == EVENT_NONE; handled++) {
        int status;
        pid_t child = waitpid(-1, &status, WNOHANG | __WALL);
        is_empty = child < 0;
        if (is_empty)
            pending.kind = EVENT_EMPTY;
        else if (child == 0)
            return;
        else
            handle_change(child, status);
    }
    /* There is more to do, so `signals` must stay readable. */
    kill(1, SIGCHLD);
}

static void next_event(struct sandbox *sandbox, struct sandbox_event *out)
{
    (void)sandbox;
    reap();
    *out = pending;
    pending.kind = EVENT_NONE;
}

static void send_signal(struct sandbox *sandbox, enum signal_scope scope, int signal)
{
    (void)sandbox;
    if (scope == SIGNAL_ALL_AND_LINGER) {
        is_lingering = true;
        kill(-1, signal);
    } else if (scope == SIGNAL_FOREGROUND) {
        pid_t job = tcgetpgrp(init.terminal);
        if (job > 1)
            kill(-job, signal);
    } else if (init.command > 0 && kill(-init.command, signal) < 0) {
        kill(init.command, signal);
    }
}

static bool reap_by(uint64_t deadline)
{
    if (signals < 0 || clock_now_ms() >= deadline || fd_wait(signals, POLLIN, deadline) <= 0)
        return false;
    reap();
    return true;
}

static json_t *list_processes(struct sandbox *sandbox)
{
    (void)sandbox;
    AUTO_ARENA struct arena arena = {0};
    uint64_t deadline = clock_now_ms() + SURVEY_TIMEOUT_MS;
    tracer_begin_survey(&init.tracer, &arena);
    while (!tracer_survey_is_complete(&init.tracer) && pending.kind == EVENT_NONE &&
           reap_by(deadline))
        continue;
    return tracer_end_survey(&init.tracer);
}

/* The rest is measured around gVisor. */
static void observe(struct sandbox *sandbox, bool checks_limits, struct sandbox_report *out)
{
    (void)sandbox, (void)checks_limits;
    const struct limit *pids = &init.launch.plan->limits[LIMIT_PIDS];
    int64_t peak = init.tracer.process_peak;
    *out =
        (struct sandbox_report){UNMEASURED,
                                UNMEASURED,
                                peak,
                                UNMEASURED,
                                UNMEASURED,
                                .all_dead = is_empty,
                                .reached[LIMIT_PIDS] = pids->set && (uint64_t)peak >= pids->value,
                                .denials = denials_list(init.tracer.denial_counts)};
}

static void collect(struct sandbox *sandbox, struct sandbox_report *out)
{
    if (!is_ending)
        kill_everything();
    for (uint64_t deadline = clock_now_ms() + KILL_TIMEOUT_MS; !is_empty && reap_by(deadline);)
        pending.kind = EVENT_NONE;
    observe(sandbox, true, out);
    out->killed_background = has_killed_background;
}

const struct backend backend_in_gvisor = {
    .isolation = ISOLATION_GVISOR,
    .create = create,
    .finish_preparing = finish_preparing,
    .start = start,
    .next_event = next_event,
    .signal = send_signal,
    .list_processes = list_processes,
    .observe = observe,
    .collect = collect,
};
