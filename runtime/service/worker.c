#include "runtime/service/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/text.h"
#include "compiler/policy/snapshot_read.h"
#include "runtime/cell/cell.h"
#include "runtime/request/caller.h"
#include "runtime/service/delivery.h"
#include "runtime/service/pausable.h"
#include "runtime/service/queue_store.h"
#include "runtime/service/quota.h"
#include "runtime/service/spool.h"
#include "runtime/shipping/shipping.h"
#include "runtime/state/registry.h"
#include "runtime/task/spare.h"
#include "runtime/task/spare_ledger.h"

static void carry_on(int signal)
{
    (void)signal;
}

/* SIGTERM is blocked, as in the server process, so one that comes early waits for the supervisor.
 */
static int watch_lifeline(int lifeline)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    if (sigprocmask(SIG_BLOCK, &set, NULL) < 0)
        return -1;
    return fd_wait(lifeline, POLLIN, 0) > 0 ? raise(SIGTERM) : 0;
}

static int hold_lifeline(int lifeline, struct error *err)
{
    const struct sigaction after_the_task = {.sa_handler = carry_on, .sa_flags = SA_RESTART};
    if (setsid() < 0 || prctl(PR_SET_NAME, "sealcell-worker") < 0 ||
        sigaction(SIGTERM, &after_the_task, NULL) < 0 || fcntl(lifeline, F_SETOWN, getpid()) < 0 ||
        fcntl(lifeline, F_SETSIG, SIGTERM) < 0 || fcntl(lifeline, F_SETFL, O_ASYNC) < 0 ||
        watch_lifeline(lifeline) < 0)
        return error_errno(err, "cannot start a worker");
    return 0;
}

static int take_assignment(struct worker *worker, struct error *err)
{
    AUTO_IPC_MSG struct ipc_msg ipc_msg = IPC_MSG_NONE;
    if (fd_wait(worker->socket, POLLIN, NO_DEADLINE) < 0 ||
        ipc_msg_receive(worker->socket, &ipc_msg) <= 0 || ipc_msg.kind != IPC_MSG_ASSIGNMENT)
        return error_set(err, "the worker got no assignment");
    const char *text =
        arena_strndup(worker->arena, buffer_text(&ipc_msg.body), ipc_msg.body.length);
    size_t line = strcspn(text, "\n");
    worker->assignment = json_loadb(text, line, 0, NULL);
    if (!worker->assignment || text[line] != '\n')
        return error_set(err, "the worker's assignment is malformed");
    AUTO_JSON *caller = caller_checked(json_object_get(worker->assignment, "caller"));
    if (!caller)
        return error_set(err, "the worker's assignment names no caller");
    worker->request = text + line + 1;
    worker->request_length = ipc_msg.body.length - line - 1;
    return 0;
}

typedef int request_parser(struct arena *arena, const char *name, const char *text, size_t length,
                           struct request *out, struct error *err);

/* The frontend has read the request too, but it parses a stranger's bytes and is not relied on. */
static int take_request(struct worker *worker, request_parser *parse, struct request *out,
                        struct error *err)
{
    if ((!worker->request && take_assignment(worker, err) < 0) ||
        parse(worker->arena, "request", worker->request, worker->request_length, out, err) < 0)
        return -1;
    out->tenant = worker->tenant;
    out->task_id = json_get_string(worker->assignment, "task_id");
    out->caller = json_object_get(worker->assignment, "caller");
    out->workspace = json_get_string(worker->assignment, "workspace");
    return request_check_task_id(out->task_id ? out->task_id : "", err);
}

/* Returns 1 for a task to run, and 0 for a retry that has been answered. */
static int take_task(struct worker *worker, struct request *request, struct delivery *delivery,
                     struct error *err)
{
    if (take_request(worker, request_parse, request, err) < 0)
        return -1;
    if (delivery_repeat(worker, request->task_id))
        return 0;
    delivery_begin(delivery, worker, request);
    request->captures = true;
    request->watcher = &delivery->watcher;
    return quota_check_workspace(worker, request->workspace, err) < 0 ? -1 : 1;
}

static int run_task(struct worker *worker, const struct tenant_policy *entry, struct error *err)
{
    struct diagnostics diags = {.arena = worker->arena};
    struct request request;
    struct delivery delivery;
    struct compiled compiled;
    struct task task;
    int taken = take_task(worker, &request, &delivery, err);
    if (taken <= 0)
        return taken;
    if (compile_request(worker->arena, entry->policy, entry->backend, &request, &compiled, &diags,
                        err) < 0)
        return -1;
    int result = task_run(&task, worker->arena, &compiled, &request, err);
    if (result == 0)
        delivery_finish(&delivery, &task);
    task_free(&task);
    compiled_leave(&compiled);
    return result;
}

static bool is_for_cell(const json_t *shape)
{
    return json_is_true(json_object_get(shape, "cell"));
}

static struct request read_shape(const struct worker *worker, const struct policy *policy,
                                 const json_t *shape)
{
    struct request request = {
        .tenant = worker->tenant,
        .captures = true,
        .forgoes_network = json_is_true(json_object_get(shape, "forgoes_network")),
        .workspace_is_home = json_is_true(json_object_get(shape, "workspace_is_home")),
        .image = json_get_string(shape, "image"),
        .has_cwd = json_is_true(json_object_get(shape, "uses_workspace")),
        .max_hold_ms = is_for_cell(shape) ? quota_of(worker, "cell_idle") : 0,
    };
    limits_from_json(json_object_get(shape, "limits"), request.limits);
    /* A shape lists the policy's limits too, but a disk that is asked for is never cut to fit. */
    const struct limit *disk = &policy->limits[LIMIT_DISK];
    if (disk->set && disk->value == request.limits[LIMIT_DISK].value)
        request.limits[LIMIT_DISK] = (struct limit){0};
    return request;
}

/* Returns NULL, or else why the spare is to be discarded, which the frontend is told. */
static const char *await_assignment(const struct worker *worker, const struct task *task,
                                    uint64_t idle_ms)
{
    ipc_msg_send(worker->socket, IPC_MSG_READY, NULL, 0, NULL);
    const char *why = spare_wait(task, worker->socket, clock_now_ms() + idle_ms);
    if (why)
        ipc_msg_send(worker->socket, IPC_MSG_CLOSE, why, strlen(why), NULL);
    return why;
}

/* Returns NULL once a task has had the spare, or else why it is to be discarded. */
static const char *offer_spare(struct worker *worker, struct task *task, uint64_t idle_ms)
{
    struct request *request = arena_alloc(worker->arena, sizeof *request);
    struct delivery *delivery = arena_alloc(worker->arena, sizeof *delivery);
    struct error err;
    const char *why = await_assignment(worker, task, idle_ms);
    if (why)
        return why;
    int taken = take_task(worker, request, delivery, &err);
    if (taken < 0)
        ipc_msg_send_refusal(worker->socket, &err);
    if (taken <= 0)
        return SPARE_CLOSED;
    if (!spare_fits(task, request)) {
        ipc_msg_send(worker->socket, IPC_MSG_CLOSE, NULL, 0, NULL);
        return SPARE_OUTDATED;
    }
    if (spare_run(task, request, &err) < 0) {
        ipc_msg_send_refusal(worker->socket, &err);
        return SPARE_CLOSED;
    }
    delivery_finish(delivery, task);
    return NULL;
}

static int check_cell_quota(const struct request *request, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    struct worker worker = *(const struct worker *)request->quota_context;
    worker.arena = &arena;
    return quota_check_workspace(&worker, request->workspace, err);
}

/* The cell is released first, since its client may ask for it as soon as it hears. */
static void on_cell_ended(const struct task *task, void *delivery)
{
    pausable_conclude(task->request->pausing);
    delivery_finish(delivery, task);
}

static void add_quotas(struct worker *worker, struct request *request)
{
    request->max_hold_ms = quota_of(worker, "cell_idle");
    request->output_quota = quota_of(worker, "cell_output_bytes");
    request->check_quota = check_cell_quota;
    request->quota_context = worker;
}

static int take_cell(struct worker *worker, const struct tenant_policy *entry,
                     struct request *request, struct pausing *pausing, struct error *err)
{
    if (take_request(worker, request_parse_cell, request, err) < 0 ||
        quota_check_workspace(worker, request->workspace, err) < 0 ||
        pausable_prepare_new(worker, entry, request, pausing, err) < 0)
        return -1;
    add_quotas(worker, request);
    request->idle_ms =
        MIN((uint64_t)json_get_integer(worker->assignment, "idle_ms"), request->max_hold_ms);
    return 0;
}

static void supervise_cell(struct worker *worker, const struct tenant_policy *entry,
                           struct request *request)
{
    struct delivery delivery;
    delivery_begin(&delivery, worker, request);
    cell_run(worker->socket, worker->arena, entry->policy, entry->backend, request, on_cell_ended,
             &delivery);
}

static int run_cell(struct worker *worker, const struct tenant_policy *entry, struct error *err)
{
    AUTO_PAUSING struct pausing pausing = PAUSING_NONE;
    struct request request;
    if (take_cell(worker, entry, &request, &pausing, err) < 0)
        return -1;
    supervise_cell(worker, entry, &request);
    return 0;
}

static int resume_cell(struct worker *worker, struct error *err)
{
    AUTO_PAUSING struct pausing pausing = PAUSING_NONE;
    struct tenant_policy entry;
    struct request request;
    if (take_assignment(worker, err) < 0 ||
        pausable_prepare_resumed(worker, &entry, &request, &pausing, err) < 0)
        return -1;
    add_quotas(worker, &request);
    supervise_cell(worker, &entry, &request);
    worker_ship_checkpoint(worker->arena);
    return 0;
}

/* As offer_spare. It has sent nothing more if it returns SPARE_OUTDATED. */
static const char *offer_cell_spare(struct worker *worker, const struct tenant_policy *entry,
                                    struct task *task, uint64_t idle_ms)
{
    AUTO_PAUSING struct pausing pausing = PAUSING_NONE;
    struct request request;
    struct delivery delivery;
    struct error err;
    const char *why = await_assignment(worker, task, idle_ms);
    if (why)
        return why;
    int ran = take_cell(worker, entry, &request, &pausing, &err);
    if (ran == 0) {
        delivery_begin(&delivery, worker, &request);
        ran = cell_run_in_spare(worker->socket, task, &request, &err);
    }
    if (ran < 0)
        ipc_msg_send_refusal(worker->socket, &err);
    if (ran > 0)
        on_cell_ended(task, &delivery);
    return ran > 0 ? NULL : ran == 0 ? SPARE_OUTDATED : SPARE_CLOSED;
}

/* Sets `why` as offer_spare does. Fails if the spare could not be prepared. */
static int use_spare(struct worker *worker, const struct tenant_policy *entry, const json_t *shape,
                     const char **why, struct error *err)
{
    const json_t *pool = json_object_get(config_tenant(worker->config, worker->tenant), "pool");
    uint64_t idle_ms = (uint64_t)json_get_integer(pool, "idle");
    struct arena *arena = worker->arena;
    struct diagnostics diags = {.arena = arena};
    struct request request = read_shape(worker, entry->policy, shape);
    struct compiled compiled = {0};
    struct task task;
    bool is_cell = is_for_cell(shape);
    int result = is_cell
                     ? cell_compile(arena, entry->policy, entry->backend, &request, &compiled, err)
                     : compile_request(arena, entry->policy, entry->backend, &request, &compiled,
                                       &diags, err);
    *why = SPARE_BROKE;
    if (result == 0) {
        result = spare_prepare(&task, arena, &compiled, &request, idle_ms, err);
        if (result == 0)
            *why = is_cell ? offer_cell_spare(worker, entry, &task, idle_ms)
                           : offer_spare(worker, &task, idle_ms);
        if (*why)
            spare_discard(&task, *why);
        task_free(&task);
    }
    compiled_leave(&compiled);
    return result;
}

/*
 * Calls to a cell wait on its worker's socket while it starts, so the frontend cannot move it to
 * another worker, as it does a task. A worker whose spare was of no use starts the cell cold.
 */
static int run_spare(struct worker *worker, const struct tenant_policy *entry, const json_t *shape,
                     struct error *err)
{
    const char *why;
    int result = use_spare(worker, entry, shape, &why, err);
    if (!is_for_cell(shape) || !why || text_equal(why, SPARE_CLOSED))
        return result;
    if (result < 0)
        ipc_msg_send(worker->socket, IPC_MSG_CLOSE, err->message, strlen(err->message), NULL);
    return watch_lifeline(worker->lifeline) < 0 ? error_errno(err, "cannot start the cell")
                                                : run_cell(worker, entry, err);
}

void worker_ship_checkpoint(struct arena *arena)
{
    struct shipping shipping;
    struct error shown_by_doctor;
    for (enum destination to = 0; to < DESTINATION_COUNT; to++)
        if (shipping_is_configured(to) &&
            shipping_configure(arena, to, NULL, &shipping, &shown_by_doctor) == 0)
            shipping_request(&shipping, &shown_by_doctor);
}

/* The spool's mark tells whoever asks later that a task with no records never began. */
static int dequeue(struct worker *worker, struct error *err)
{
    if (take_assignment(worker, err) < 0)
        return -1;
    const char *tenant = worker->tenant, *task = json_get_string(worker->assignment, "task_id");
    if (request_check_task_id(tenant ? tenant : "", err) < 0 ||
        request_check_task_id(task ? task : "", err) < 0)
        return -1;
    int removed =
        queue_store_remove(worker->queue_dir, registry_name(worker->arena, tenant, task), err);
    if (removed < 0)
        return -1;
    if (removed > 0 && json_is_true(json_object_get(worker->assignment, "never_began")))
        spool_mark_queued(spool_path(worker->arena, worker->state_dir, tenant, task), err);
    ipc_msg_send(worker->socket, IPC_MSG_ANSWER, NULL, 0, NULL);
    return 0;
}

static int take_role(struct worker *worker, const json_t *spawn_request, struct error *err)
{
    const char *role = json_get_string(spawn_request, "role");
    /* Also for a tenant that is no longer configured, whose queued tasks are refused. */
    if (text_equal(role, ROLE_DEQUEUE))
        return dequeue(worker, err);
    if (!worker->tenant || !config_tenant(worker->config, worker->tenant))
        return error_coded(err, ERROR_UNAUTHORIZED, "the tenant is no longer configured");
    if (text_equal(role, ROLE_FETCH))
        return take_assignment(worker, err) < 0 ? -1 : fetch_run(worker, err);
    if (text_equal(role, ROLE_RESUME))
        return resume_cell(worker, err);
    const struct tenant_policy *entry = config_find_policy(
        worker->config, worker->tenant, json_get_string(spawn_request, "policy"));
    if (!entry)
        return error_coded(err, ERROR_UNKNOWN_POLICY, "the tenant no longer has that policy");
    int result = text_equal(role, ROLE_CELL) ? run_cell(worker, entry, err)
                 : text_equal(role, ROLE_SPARE)
                     ? run_spare(worker, entry, json_object_get(spawn_request, "shape"), err)
                     : run_task(worker, entry, err);
    worker_ship_checkpoint(worker->arena);
    return result;
}

void worker_run(const struct service_config *config, const char *state_dir, const char *queue_dir,
                const struct ipc_msg *spawn)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_JSON *spawn_request = ipc_msg_json(spawn);
    struct worker worker = {
        &arena,        config,       state_dir, queue_dir, json_get_string(spawn_request, "tenant"),
        spawn->fds[0], spawn->fds[1]};
    struct error err;
    if (hold_lifeline(worker.lifeline, &err) < 0 || take_role(&worker, spawn_request, &err) < 0)
        ipc_msg_send_refusal(worker.socket, &err);
    json_decref(worker.assignment);
}
