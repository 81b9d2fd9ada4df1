/*
 * The task process: sets the task up through the kernel's backend, handles the supervisor's
 * requests, and reports events.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "backends/guest/protocol/control.h"
#include "backends/guest/protocol/guest_config.h"
#include "backends/microvm/agent/disk.h"
#include "base/fs/fd.h"
#include "base/ipc/fd_passing.h"
#include "compiler/plan/guest.h"
#include "programs/agent/agent.h"
#include "programs/agent/fuse_bridge.h"
#include "programs/agent/sync_proc.h"

struct task_proc {
    struct arena arena;
    const struct guest_kernel *kernel;
    struct agent_sockets sockets;
    struct ledger ledger;
    struct sandbox *sandbox; /* NULL before it is made, and after it is collected */
    int events;              /* -1 unless the task is running */
    int sync_news;           /* -1 without a sync process */
    bool has_fuse_server, hides_streams, shares_terminal, is_lingering, is_frozen, has_started,
        has_ended;
};

static void send_guest_event(const struct task_proc *task_proc, enum note_kind kind,
                             const struct guest_event *guest_event)
{
    AUTO_BUFFER struct buffer guest_event_bytes = {0};
    AUTO_BUFFER struct buffer note = {0};
    guest_event_encode(guest_event, &guest_event_bytes);
    buffer_putc(&note, (char)kind);
    buffer_append(&note, guest_event_bytes.data, guest_event_bytes.length);
    send_with_fds(task_proc->sockets.notes, note.data, note.length, NULL, 0);
}

static int send_descriptors(const struct task_proc *task_proc, enum note_kind kind, int fd,
                            int second)
{
    const char byte = (char)kind;
    return send_with_fds(task_proc->sockets.notes, &byte, 1, (int[]){fd, second}, 0);
}

/* `event` is NULL when the supervisor has asked for the end. */
static void end_task(struct task_proc *task_proc, const struct sandbox_event *event)
{
    if (task_proc->has_ended)
        return;
    struct guest_event last = {GUEST_EVENT_SANDBOX,
                               event ? *event : (struct sandbox_event){EVENT_NONE}};
    struct guest_event report = {
        GUEST_EVENT_REPORT, .report = {UNMEASURED, UNMEASURED, UNMEASURED, UNMEASURED, UNMEASURED}};
    if (task_proc->sandbox)
        task_proc->kernel->backend->collect(task_proc->sandbox, &report.report);
    guest_disk_measure(&report.report);
    if (!report.report.denials)
        report.report.denials = json_array();
    struct error loss;
    if (((task_proc->has_fuse_server && fuse_bridge_flush(&loss) < 0) ||
         guest_disk_check(&loss) < 0) &&
        last.event.kind != EVENT_SETUP_FAILED) {
        error_context(&loss, "the task's files may be incomplete");
        last.event = (struct sandbox_event){EVENT_CRASHED, .error = loss};
    }
    if (last.event.kind != EVENT_NONE)
        send_guest_event(task_proc, NOTE_LAST_GUEST_EVENT, &last);
    send_guest_event(task_proc, NOTE_LAST_GUEST_EVENT, &report);
    json_decref(report.report.denials);
    task_proc->sandbox = NULL;
    task_proc->events = -1;
    task_proc->has_ended = true;
}

static void fail_setup(struct task_proc *task_proc, const struct error *err)
{
    end_task(task_proc, &(struct sandbox_event){EVENT_SETUP_FAILED, .error = *err});
}

/* gVisor lets a process's user open its pipes through /proc, dumpable or not; never a socket. */
static int make_pipe(const struct task_proc *task_proc, int number, int *task_end)
{
    int ends[2];
    if (task_proc->hides_streams ? fd_socket_pair(SOCK_STREAM, &ends[0], &ends[1]) < 0
                                 : pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    bool is_input = number == STDIN_FILENO;
    AUTO_FD int ours = ends[is_input];
    *task_end = ends[!is_input];
    return send_descriptors(task_proc, (enum note_kind)number, ours, is_input ? *task_end : -1);
}

static bool has_shared_files(const struct plan *plan)
{
    LIST_EACH (op, plan->mounts)
        if (op->kind == MOUNT_BIND && path_is_within(op->source, GUEST_FUSE_MOUNT))
            return true;
    return false;
}

static int make_streams(const struct task_proc *task_proc, bool merges_output,
                        struct sandbox_spec *spec)
{
    int *stdio = spec->stdio;
    if (task_proc->has_fuse_server && !task_proc->hides_streams && has_shared_files(spec->plan) &&
        send_descriptors(task_proc, NOTE_PUMP_PIPES, -1, -1) < 0)
        return -1;
    bool pipes_terminal = task_proc->shares_terminal && task_proc->kernel->lacks_extproc;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (stdio[fd] < 0 && !pipes_terminal)
            continue;
        if (fd == STDERR_FILENO && merges_output
                ? (stdio[fd] = fcntl(stdio[STDOUT_FILENO], F_DUPFD_CLOEXEC, 0)) < 0
                : make_pipe(task_proc, fd, &stdio[fd]) < 0)
            return -1;
    }
    return 0;
}

static int wake(struct task_proc *task_proc, struct welcome *welcome, struct backend_host **host,
                struct error *err)
{
    if (recv(task_proc->sockets.guest_config, welcome, sizeof *welcome, MSG_WAITALL) !=
        sizeof *welcome)
        return error_set(err, "the guest got no resume info");
    if (task_proc->kernel->shares_files) {
        AUTO_FD int stream = fd_take(&task_proc->sockets.fuse);
        AUTO_FD int device = fuse_bridge_mount(err);
        if (device < 0)
            return -1;
        if (send_descriptors(task_proc, NOTE_FUSE, device, stream) < 0)
            return error_errno(err, "cannot connect the share to the host");
        task_proc->has_fuse_server = true;
    }
    return task_proc->kernel->wake(&task_proc->arena, &welcome->resume_info, host,
                                   &task_proc->ledger, err);
}

static int await_copy_in(const struct task_proc *task_proc, struct error *err)
{
    int heard;
    while ((heard = sync_proc_hear(task_proc->sync_news, err)) == 0)
        send_guest_event(task_proc, NOTE_GUEST_EVENT, &(struct guest_event){GUEST_EVENT_SYNCING});
    return heard < 0 ? -1 : 0;
}

static int fill_disk(struct task_proc *task_proc, const struct plan *plan, struct error *err)
{
    if (guest_disk_mount(plan, err) < 0)
        return -1;
    task_proc->sync_news = sync_proc_start(plan, fd_take(&task_proc->sockets.sync), err);
    if (task_proc->sync_news < 0 || await_copy_in(task_proc, err) < 0)
        return -1;
    return guest_disk_limit(err);
}

static int prepare(struct task_proc *task_proc, struct error *err)
{
    const struct backend *backend = task_proc->kernel->backend;
    struct welcome welcome;
    struct backend_host *host = NULL;
    struct sandbox_spec *spec = arena_alloc(&task_proc->arena, sizeof *spec);
    AUTO_BUFFER struct buffer guest_config = {0};
    if (wake(task_proc, &welcome, &host, err) < 0)
        return error_classify(err, ERROR_BACKEND_UNAVAILABLE);
    if (fd_read_named(task_proc->sockets.guest_config, "the guest's configuration",
                      GUEST_CONFIG_CAP, &guest_config, err) < 0 ||
        guest_config_decode(&task_proc->arena, guest_config.data, guest_config.length, spec, err) <
            0)
        return -1;
    if (spec->plan->guest_disk.exists && fill_disk(task_proc, spec->plan, err) < 0)
        return -1;
    /* A cell's commands must not open the executor's. */
    task_proc->hides_streams = spec->plan->is_cell;
    task_proc->shares_terminal = spec_shares_terminal(spec);
    if (make_streams(task_proc, welcome.merges_output, spec) < 0)
        return error_errno(err, "cannot make the task's streams");
    if (plan_network_has_way_in(&spec->plan->network))
        spec->egress_listeners = task_proc->sockets.egress_listeners;
    int result = backend->create(host, spec, &task_proc->ledger, &task_proc->sandbox, err);
    for (size_t i = 0; i < COUNT_OF(spec->stdio); i++)
        if (spec->stdio[i] >= 0)
            close(spec->stdio[i]);
    fd_close(&task_proc->sockets.egress_listeners);
    return result < 0 ? -1 : backend->finish_preparing(task_proc->sandbox, err);
}

static void report_readiness(struct task_proc *task_proc, int result, const struct error *err)
{
    if (result == 0) {
        send_guest_event(task_proc, NOTE_GUEST_EVENT, &(struct guest_event){GUEST_EVENT_READY});
        return;
    }
    fd_close(&task_proc->sync_news);
    fail_setup(task_proc, err);
}

/* The task's files can no longer reach the host, so it must not go on writing them. */
static void report_sync_failure(struct task_proc *task_proc)
{
    struct error err;
    AUTO_BUFFER struct buffer note = {0};
    if (sync_proc_hear(task_proc->sync_news, &err) >= 0)
        return;
    fd_close(&task_proc->sync_news);
    buffer_putc(&note, (char)NOTE_FAILURE);
    buffer_append(&note, err.message, strlen(err.message));
    send_with_fds(task_proc->sockets.notes, note.data, note.length, NULL, 0);
}

static int start(struct task_proc *task_proc, struct error *err)
{
    struct sandbox_handles handles;
    if (task_proc->kernel->backend->start(task_proc->sandbox, &handles, err) < 0)
        return -1;
    AUTO_FD int master = handles.terminal;
    task_proc->events = handles.events;
    task_proc->has_started = true;
    enum note_kind kind = task_proc->shares_terminal ? NOTE_SHARED_TERMINAL : NOTE_TERMINAL;
    if (master >= 0 && send_descriptors(task_proc, kind, master, -1) < 0)
        return error_errno(err, "cannot use the task's terminal");
    return 0;
}

static void list_processes(const struct task_proc *task_proc)
{
    AUTO_JSON *processes = task_proc->events >= 0
                               ? task_proc->kernel->backend->list_processes(task_proc->sandbox)
                               : json_array();
    send_guest_event(task_proc, NOTE_GUEST_EVENT,
                     &(struct guest_event){GUEST_EVENT_PROCESSES, .processes = processes});
}

static void observe(const struct task_proc *task_proc)
{
    struct guest_event guest_event = {GUEST_EVENT_OBSERVED};
    if (task_proc->events >= 0)
        task_proc->kernel->backend->observe(task_proc->sandbox, true, &guest_event.report);
    guest_disk_measure(&guest_event.report);
    send_guest_event(task_proc, NOTE_GUEST_EVENT, &guest_event);
    json_decref(guest_event.report.denials);
}

static void set_frozen(struct task_proc *task_proc, bool is_frozen)
{
    if (task_proc->events >= 0 && task_proc->is_frozen != is_frozen)
        task_proc->kernel->backend->pause(task_proc->sandbox, is_frozen);
    task_proc->is_frozen = is_frozen;
}

static void write_back(struct task_proc *task_proc, const struct guest_request *guest_request)
{
    struct guest_event answer = {GUEST_EVENT_WRITTEN_BACK, .serial = guest_request->serial};
    set_frozen(task_proc, guest_request->freezes);
    answer.has_failed = task_proc->has_fuse_server && fuse_bridge_flush(&answer.event.error) < 0;
    send_guest_event(task_proc, NOTE_GUEST_EVENT, &answer);
}

static void handle_request(struct task_proc *task_proc, const struct guest_request *guest_request)
{
    struct error err;
    switch (guest_request->kind) {
    case GUEST_REQUEST_START:
        if (task_proc->sandbox && task_proc->events < 0 && start(task_proc, &err) < 0)
            fail_setup(task_proc, &err);
        break;
    case GUEST_REQUEST_SIGNAL:
        task_proc->is_lingering |= guest_request->scope == SIGNAL_ALL_AND_LINGER;
        if (task_proc->events >= 0)
            task_proc->kernel->backend->signal(task_proc->sandbox, guest_request->scope,
                                               guest_request->signal);
        break;
    case GUEST_REQUEST_LIST:
        list_processes(task_proc);
        break;
    case GUEST_REQUEST_OBSERVE:
        observe(task_proc);
        break;
    case GUEST_REQUEST_WRITE_BACK:
        write_back(task_proc, guest_request);
        break;
    case GUEST_REQUEST_THAW:
        set_frozen(task_proc, false);
        break;
    case GUEST_REQUEST_COPY_IN:
        report_readiness(task_proc, await_copy_in(task_proc, &err), &err);
        break;
    case GUEST_REQUEST_KEEP:
        break;
    case GUEST_REQUEST_ABANDON:
    case GUEST_REQUEST_COLLECT:
        end_task(task_proc, NULL);
        break;
    }
}

/* Returns false when the I/O process has gone. */
static bool take_guest_request(struct task_proc *task_proc)
{
    char bytes[CONTROL_MESSAGE_CAP];
    struct guest_request guest_request;
    struct error err;
    ssize_t got = TEMP_FAILURE_RETRY(recv(task_proc->sockets.notes, bytes, sizeof bytes, 0));
    if (got > 0 && guest_request_decode(bytes, (size_t)got, &guest_request, &err) == 0)
        handle_request(task_proc, &guest_request);
    return got > 0;
}

static void take_event(struct task_proc *task_proc)
{
    struct sandbox_event event = {0};
    task_proc->kernel->backend->next_event(task_proc->sandbox, &event);
    bool goes_on = event.kind == EVENT_STOPPED ||
                   (event.kind == EVENT_ENDED && task_proc->is_lingering) ||
                   (event.kind == EVENT_LIMIT && event.limit == LIMIT_CPU);
    if (goes_on)
        send_guest_event(task_proc, NOTE_GUEST_EVENT,
                         &(struct guest_event){GUEST_EVENT_SANDBOX, event});
    else if (event.kind != EVENT_NONE)
        end_task(task_proc, &event);
}

void task_proc_run(const struct guest_kernel *kernel, const struct agent_sockets *sockets)
{
    struct task_proc task_proc = {.kernel = kernel,
                                  .sockets = *sockets,
                                  .ledger = LEDGER_NONE,
                                  .events = -1,
                                  .sync_news = -1};
    struct error err;
    report_readiness(&task_proc, prepare(&task_proc, &err), &err);
    for (;;) {
        struct pollfd watched[] = {{task_proc.events, POLLIN},
                                   {sockets->notes, POLLIN},
                                   {task_proc.has_started ? task_proc.sync_news : -1, POLLIN}};
        if (poll(watched, COUNT_OF(watched), -1) < 0 && errno != EINTR)
            return;
        if (watched[2].revents)
            report_sync_failure(&task_proc);
        if (watched[0].revents)
            take_event(&task_proc);
        if (watched[1].revents && !take_guest_request(&task_proc))
            return;
    }
}
