#include "runtime/service/server.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "audit/feed/metrics.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/ipc/spawn.h"
#include "base/text.h"
#include "runtime/kept/tenant.h"
#include "runtime/service/listeners.h"
#include "runtime/service/notify.h"
#include "runtime/service/server_settings.h"
#include "runtime/service/service_log.h"
#include "runtime/service/spool.h"
#include "runtime/service/worker.h"
#include "runtime/state/state_dir.h"
#include "runtime/streams/signals.h"
#include "runtime/task/recovery.h"
#include "runtime/task/task.h"

enum {
    SWEEP_INTERVAL_MS = 60 * 1000,
    COMMIT_RETRY_MS = 1000
};

static int spawn_frontend(struct server *server, struct error *err)
{
    const char *program = spawn_find_helper(server->arena, FRONTEND_PROGRAM, err);
    AUTO_FD int theirs = -1;
    AUTO_IPC_MSG struct ipc_msg certificate = IPC_MSG_NONE;
    if (!program || server_open_certificate(server, &certificate, err) < 0)
        return -1;
    if (fd_socket_pair(SOCK_SEQPACKET, &server->control, &theirs) < 0)
        return error_errno(err, "cannot make the channel to " FRONTEND_PROGRAM);
    const struct spawn spawn = {.argv = {&program, 1},
                                .fds = {-1, -1, STDERR_FILENO, [FRONTEND_CONTROL_FD] = theirs},
                                .fd_count = FRONTEND_CONTROL_FD + 1};
    pid_t frontend = spawn_start(&spawn, true, err);
    if (frontend < 0)
        return -1;
    server->frontend = frontend;
    server_instruct_frontend(server, &certificate);
    return 0;
}

static int start_frontend(struct server *server, struct error *err)
{
    if (spawn_frontend(server, err) < 0 || server_send_sandbox_key(server, err) < 0 ||
        queue_store_restore(&server->queue, server->control, err) < 0)
        return -1;
    const struct listeners *listeners = &server->listeners;
    const int fds[] = {listeners->local >= 0 ? listeners->local : listeners->tcp,
                       listeners->local >= 0 ? listeners->tcp : -1};
    ipc_msg_send(server->control, IPC_MSG_LISTEN, NULL, 0, fds);
    listeners_close(&server->listeners);
    return 0;
}

static pid_t fork_child(struct server *server)
{
    pid_t child = fork();
    if (child == 0) {
        fd_close(&server->control);
        fd_close(&server->signals);
        if (server->measurer)
            fd_close(&server->gauges);
        queue_store_unpin(&server->queue);
    }
    return child;
}

static void spawn_worker(struct server *server, const struct ipc_msg *spawn_request)
{
    struct error err;
    pid_t worker = fork_child(server);
    if (worker == 0) {
        worker_run(&server->config, server->state_dir, server->queue.own.path, spawn_request);
        _exit(0);
    }
    if (worker < 0) {
        error_errno(&err, "cannot start a worker");
        error_classify(&err, ERROR_BACKEND_UNAVAILABLE);
        ipc_msg_send_refusal(spawn_request->fds[0], &err);
    }
}

static void sweep(struct server *server)
{
    int64_t keep_ms = json_get_integer(server->config.settings, "keep_results");
    server->next_sweep = clock_now_ms() + (uint64_t)MIN(keep_ms, SWEEP_INTERVAL_MS);
    pid_t sweeper = fork_child(server);
    server->sweeper = MAX(sweeper, 0);
    if (sweeper != 0)
        return;
    AUTO_JSON *recovered = json_array();
    recovery_run(server->state_dir, RECOVER_ORPHANS, recovered, &(struct error){0});
    spool_sweep(server->state_dir, server->config.settings);
    string_list dropped = queue_store_sweep(&server->queue, server->arena, &server->config);
    LIST_EACH (name, dropped)
        server_say(server, "the queued task %s is dropped: it is older than keep_results", *name);
    kept_cells_sweep(server->state_dir);
    worker_ship_checkpoint(server->arena);
    _exit(0);
}

static void start_commit(struct server *server)
{
    struct error err;
    server->committing = json_array_size(server->records);
    pid_t committer = fork_child(server);
    if (committer == 0) {
        if (service_log_commit(server->state_dir, server->records, &err) < 0 &&
            !server->commit_failed)
            server_say(server, "the service's own records wait for the audit log: %s", err.message);
        _exit(json_array_size(server->records) > 0);
    }
    server->committer = MAX(committer, 0);
    server->next_commit = clock_now_ms() + COMMIT_RETRY_MS;
}

static void end_commit(struct server *server, bool is_in_log)
{
    server->committer = 0;
    server->commit_failed = !is_in_log;
    if (!is_in_log)
        return;
    server->next_commit = 0;
    for (size_t i = 0; i < server->committing; i++)
        json_array_remove(server->records, 0);
}

static void end_check(struct server *server, bool can_record)
{
    if (can_record && server->check_failed)
        server_say(server, "tasks can be recorded again");
    server->checker = 0;
    server->check_failed = !can_record;
    ipc_msg_send_json(server->control, IPC_MSG_HEALTH, json_boolean(can_record), NULL);
}

static void start_check(struct server *server)
{
    struct error err;
    pid_t checker = server->checker = fork_child(server);
    if (checker == 0) {
        int result = service_log_check(server->state_dir, &err);
        if (result < 0 && !server->check_failed)
            server_say(server, "tasks cannot be recorded: %s", err.message);
        _exit(result < 0);
    }
    if (checker < 0) {
        if (!server->check_failed)
            server_say(server, "cannot check the audit log: %s", strerror(errno));
        end_check(server, false);
    }
}

static void end_measuring(struct server *server, bool is_whole)
{
    AUTO_BUFFER struct buffer gauges = {0};
    if (!is_whole || lseek(server->gauges, 0, SEEK_SET) < 0 ||
        fd_read_all(server->gauges, MAX_INLINE_IPC_MSG_SIZE, &gauges) < 0)
        buffer_free(&gauges);
    server->measurer = 0;
    fd_close(&server->gauges);
    ipc_msg_send(server->control, IPC_MSG_GAUGES, gauges.data, gauges.length, NULL);
}

static void start_measuring(struct server *server)
{
    server->gauges = memfd_create("gauges", MFD_CLOEXEC);
    server->measurer = server->gauges < 0 ? -1 : fork_child(server);
    if (server->measurer == 0) {
        struct buffer text = {0};
        audit_metrics(server->state_dir, &text, &(struct error){0});
        _exit(fd_write_all(server->gauges, text.data, text.length) < 0);
    }
    if (server->measurer < 0)
        end_measuring(server, false);
}

static void take_refusals(struct server *server, const struct ipc_msg *ipc_msg)
{
    AUTO_JSON *batch = ipc_msg_json(ipc_msg);
    service_log_add_refusals(server->records, batch);
    server->frontend_waits = true;
}

static void reap(struct server *server, int options)
{
    int status;
    for (pid_t child; (child = waitpid(-1, &status, options)) > 0;) {
        if (child == server->frontend) {
            server->frontend = 0;
            server->frontend_status = status;
        } else if (child == server->sweeper) {
            server->sweeper = 0;
        } else if (child == server->committer) {
            end_commit(server, status == 0);
        } else if (child == server->checker) {
            end_check(server, status == 0);
        } else if (child == server->measurer) {
            end_measuring(server, status == 0);
        } else if (status != 0) {
            server->next_sweep = 0;
        }
    }
}

static void on_signal(struct server *server, int signal)
{
    if (signal == SIGCHLD) {
        reap(server, WNOHANG);
    } else if (signal == SIGHUP) {
        server_reload(server);
    } else if (signal == SIGTERM || signal == SIGINT) {
        notify_send(server->notify_address, "STOPPING=1");
        ipc_msg_send(server->control, IPC_MSG_CLOSE, NULL, 0, NULL);
    }
}

static void announce(const struct server *server)
{
    const struct listeners *listeners = &server->listeners;
    if (server->options->on_ready)
        server->options->on_ready(listeners->address, server->options->context);
    server_say(server, "serving on %s%s%s", listeners->path ? listeners->path : "",
               listeners->path && listeners->address ? " and " : "",
               listeners->address ? listeners->address : "");
    notify_send(server->notify_address, "READY=1");
}

/* Returns false once the frontend has gone. */
static bool hear_frontend(struct server *server)
{
    AUTO_IPC_MSG struct ipc_msg ipc_msg = IPC_MSG_NONE;
    int received = ipc_msg_receive(server->control, &ipc_msg);
    if (received <= 0)
        return received < 0;
    if (ipc_msg.kind == IPC_MSG_SPAWN && ipc_msg.fds[1] >= 0)
        spawn_worker(server, &ipc_msg);
    else if (ipc_msg.kind == IPC_MSG_SWEEP)
        server->next_sweep = 0;
    else if (ipc_msg.kind == IPC_MSG_REFUSED)
        take_refusals(server, &ipc_msg);
    else if (ipc_msg.kind == IPC_MSG_HEALTH && !server->checker)
        start_check(server);
    else if (ipc_msg.kind == IPC_MSG_GAUGES && !server->measurer)
        start_measuring(server);
    else if (ipc_msg.kind == IPC_MSG_READY)
        announce(server);
    else if (ipc_msg.kind == IPC_MSG_SETTINGS)
        server_say(server, "reloaded");
    return true;
}

static uint64_t commit_due_at(const struct server *server)
{
    return server->committer || json_array_size(server->records) == 0 ? NO_DEADLINE
                                                                      : server->next_commit;
}

/* Whatever may wait for the log or the disk is left to a child. */
static void oversee(struct server *server)
{
    for (bool goes_on = true; goes_on;) {
        struct pollfd watched[] = {{server->signals, POLLIN}, {server->control, POLLIN}};
        poll(watched, COUNT_OF(watched),
             clock_timeout_ms(
                 MIN(server->sweeper ? NO_DEADLINE : server->next_sweep, commit_due_at(server))));
        if (watched[1].revents)
            goes_on = hear_frontend(server);
        if (watched[0].revents)
            on_signal(server, signals_next(server->signals));
        if (goes_on && clock_now_ms() >= commit_due_at(server))
            start_commit(server);
        if (server->frontend_waits && json_array_size(server->records) == 0)
            server->frontend_waits =
                ipc_msg_send(server->control, IPC_MSG_REFUSED, NULL, 0, NULL) < 0;
        if (!server->sweeper && clock_now_ms() >= server->next_sweep)
            sweep(server);
    }
}

static int watch_signals(struct server *server, struct error *err)
{
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP, SIGCHLD, SIGPIPE};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&set, numbers[i]);
    if (sigprocmask(SIG_BLOCK, &set, NULL) == 0)
        server->signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    return server->signals < 0 ? error_errno(err, "cannot watch for signals") : 0;
}

static int recover(const struct server *server, struct error *err)
{
    AUTO_JSON *results = json_array();
    if (recovery_run(server->state_dir, RECOVER_ALL, results, err) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *result = json_array_get(results, i);
        const char *failure = json_get_string(json_object_get(result, "error"), "message");
        server_say(server, "recovery of %s: %s", json_get_string(result, "task_id"),
                   failure ? failure : json_get_string(result, "state"));
    }
    return 0;
}

static int open_queue(struct server *server, struct error *err)
{
    struct queue_store *queue = &server->queue;
    if (queue_store_open(queue, server->arena, server->state_dir, &server->config, err) < 0)
        return -1;
    LIST_EACH (note, queue->notes)
        server_say(server, "%s", *note);
    if (queue->adopted.count > 0)
        server_say(server, "queued tasks from before this start: %zu", queue->adopted.count);
    return 0;
}

/* Tokens guard a socket that has tenants; otherwise its mode does, and the peer's uid. */
static int open_listeners(struct server *server, struct error *err)
{
    const struct service_options *options = server->options;
    if (options->listen && listeners_open_tcp(&server->listeners, server->arena, options->listen,
                                              options->certificate, err) < 0)
        return error_classify(err, ERROR_INVALID_USAGE);
    if (options->socket && listeners_open_local(&server->listeners, options->socket,
                                                options->config ? 0666 : 0600, err) < 0)
        return error_classify(err, ERROR_INVALID_USAGE);
    return 0;
}

/* The socket comes before the policies, which can deny only what exists. */
static int open_up(struct server *server, struct error *err)
{
    if (state_dir_prepare(server->arena, &server->state_dir, err) < 0 ||
        backend_make_room_for_children(server->arena, &server->host, err) < 0 ||
        open_listeners(server, err) < 0 || server_read_config(server, &server->config, err) < 0 ||
        recover(server, err) < 0 || open_queue(server, err) < 0 || watch_signals(server, err) < 0)
        return -1;
    service_log_add_event(server->records, "started", server_describe_config(&server->config));
    return service_log_commit(server->state_dir, server->records, err);
}

/* With the frontend gone, every lifeline is cut, so each worker ends its task and exits. */
static int wind_down(struct server *server, struct error *err)
{
    AUTO_JSON *recovered = json_array();
    fd_close(&server->control);
    queue_store_unpin(&server->queue);
    listeners_remove(&server->listeners);
    reap(server, 0);
    int recovery = recovery_run(server->state_dir, RECOVER_ORPHANS, recovered, err);
    service_log_add_event(server->records, "stopped", NULL);
    if (service_log_commit(server->state_dir, server->records, err) < 0 || recovery < 0)
        return -1;
    worker_ship_checkpoint(server->arena);
    if (server->frontend_status != 0)
        return error_coded(err, ERROR_FRONT_FAILED,
                           FRONTEND_PROGRAM " failed, so the service has stopped");
    return 0;
}

int server_serve(struct arena *arena, const struct service_options *options, struct error *err)
{
    struct server server = {arena,
                            options,
                            .notify_address = notify_take_address(arena),
                            .listeners = LISTENERS_NONE,
                            .queue = QUEUE_STORE_NONE,
                            .signals = -1,
                            .control = -1,
                            .records = json_array()};
    int result = open_up(&server, err);
    if (result == 0) {
        struct error beside_the_point;
        result = start_frontend(&server, err);
        if (result == 0)
            oversee(&server);
        result |= wind_down(&server, result == 0 ? err : &beside_the_point);
    }
    listeners_close(&server.listeners);
    listeners_remove(&server.listeners);
    queue_store_remove_if_empty(&server.queue);
    queue_store_unpin(&server.queue);
    backend_release_room(server.host);
    config_free(&server.config);
    fd_close(&server.signals);
    json_decref(server.records);
    return result;
}

/* Only the frontend can read a certificate. It gets no listener, and exits at once. */
static int check_certificate(struct server *server, struct error *err)
{
    json_object_clear(server->config.settings);
    if (spawn_frontend(server, err) < 0)
        return error_classify(err, ERROR_INVALID_USAGE);
    ipc_msg_send(server->control, IPC_MSG_CLOSE, NULL, 0, NULL);
    reap(server, 0);
    if (server->frontend_status != 0)
        return error_coded(err, ERROR_INVALID_USAGE, "the certificate and its key cannot be used");
    return 0;
}

int server_check(struct arena *arena, const struct service_options *options, struct error *err)
{
    if (options->listen &&
        listeners_check_tcp(arena, options->listen, options->certificate, err) < 0)
        return error_classify(err, ERROR_INVALID_USAGE);
    /* A start makes its socket before it reads the policies, which can deny only what exists. */
    struct service_options checked = *options;
    if (checked.socket && access(checked.socket, F_OK) < 0)
        checked.socket = NULL;
    struct server server = {arena, &checked, .control = -1};
    int result = server_read_config(&server, &server.config, err);
    if (result == 0 && options->certificate)
        result = check_certificate(&server, err);
    config_free(&server.config);
    fd_close(&server.control);
    return result;
}
