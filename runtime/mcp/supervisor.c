#include "runtime/mcp/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/text.h"
#include "compiler/plan/environment.h"
#include "compiler/plan/guest.h"
#include "runtime/state/state_dir.h"
#include "runtime/task/recovery.h"
#include "runtime/workspace/private.h"
#include "runtime/workspace/store.h"

struct supervisor_child {
    const struct mcp_settings *settings;
    int socket;
    const char *cell_id; /* to recover */
};

typedef int supervisor_child_fn(struct supervisor_child child);

static void send_result(const struct task *task, void *context)
{
    const struct supervisor_child *child = context;
    AUTO_FREE char *text = NULL;
    size_t length = 0;
    child->settings->ended(task, child->settings->context);
    if (!cell_was_busy(task))
        ipc_msg_send(child->socket, IPC_MSG_CLOSE, NULL, 0, NULL);
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return;
    task_print_result(task, out);
    if (fclose(out) == 0)
        ipc_msg_send(child->socket, IPC_MSG_RESULT, text, length, NULL);
}

static int supervise(struct supervisor_child child)
{
    const struct mcp_settings *settings = child.settings;
    struct arena arena = {0};
    struct request request = settings->request;
    /* The model is told of the workspace, and not of an image's WorkingDir. */
    request.default_cwd = "";
    sigprocmask(SIG_SETMASK, &settings->signal_mask, NULL);
    int result = cell_run(child.socket, &arena, settings->policy, settings->backend_name, &request,
                          send_result, &child);
    close(child.socket);
    /* If the server was killed, this was the last pin. */
    if (settings->private_pin.path) {
        close(settings->private_pin.fd);
        private_workspaces_sweep(settings->state_dir, false, &(struct error){0});
    }
    if (result == 0)
        settings->leave(settings->context);
    return result;
}

static int start_child(struct supervisor *supervisor, supervisor_child_fn *work,
                       struct supervisor_child child, struct error *err)
{
    AUTO_FD int ours = -1;
    AUTO_FD int theirs = -1;
    if (fd_socket_pair(SOCK_SEQPACKET, &ours, &theirs) < 0 || (supervisor->pid = fork()) < 0)
        return error_errno(err, "cannot start the cell's supervisor");
    if (supervisor->pid > 0) {
        supervisor->socket = fd_take(&ours);
        return 0;
    }
    fd_close(&ours);
    const int *protocol = child.settings->protocol;
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (nothing < 0 || dup2(nothing, protocol[0]) < 0 || dup2(nothing, protocol[1]) < 0)
        _exit(EXIT_FAILURE);
    close(nothing);
    child.socket = theirs;
    _exit(work(child) < 0);
}

int supervisor_start(struct supervisor *supervisor, const struct mcp_settings *settings,
                     struct error *err)
{
    return start_child(supervisor, supervise, (struct supervisor_child){settings}, err);
}

void supervisor_reap(struct supervisor *supervisor)
{
    fd_close(&supervisor->socket);
    TEMP_FAILURE_RETRY(waitpid(supervisor->pid, NULL, 0));
}

/* Returns the body of the child's one ANSWER, or NULL. */
static json_t *ask_child(supervisor_child_fn *work, struct supervisor_child child,
                         struct error *err)
{
    struct supervisor process = {.socket = -1};
    AUTO_IPC_MSG struct ipc_msg answer = IPC_MSG_NONE;
    if (start_child(&process, work, child, err) < 0)
        return NULL;
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){process.socket, POLLIN}, 1, -1));
    AUTO_JSON *body = ipc_msg_receive(process.socket, &answer) > 0 ? ipc_msg_json(&answer) : NULL;
    supervisor_reap(&process);
    if (body && answer.kind == IPC_MSG_ANSWER)
        return json_incref(body);
    error_coded(err, body ? json_get_error_code(body) : ERROR_CRASHED, "%s",
                body ? json_get_string(body, "message") : "the server's child process died");
    return NULL;
}

static int check_workspace(struct arena *arena, const char *state_dir, const char *name,
                           struct error *err)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    if (!name)
        return 0;
    if (workspace_store_locate(&store, arena, state_dir, DEFAULT_TENANT, err) < 0)
        return -1;
    return workspace_store_enter(&store, name, false, err) == 0 || err->code == ERROR_NO_WORKSPACE
               ? 0
               : -1;
}

static int check_compiled(struct arena *arena, const struct compiled *compiled,
                          const struct request *request, struct error *err)
{
    const struct plan *plan = compiled->plan;
    struct artifacts artifacts = {.output.dir = -1};
    if (plan->target.guest && plan->target.guest->failure) {
        *err = *plan->target.guest->failure;
        return -1;
    }
    if (inputs_check(&request->inputs, &plan->withheld, err) < 0 ||
        check_workspace(arena, compiled->state_dir, request->workspace, err) < 0)
        return -1;
    int result =
        artifacts_prepare(&artifacts, arena, &request->artifacts, "CELL", request->inputs.dir, err);
    artifacts_free(&artifacts);
    return result;
}

/* A policy that denies sh allows no shell line, so bash does not stand in for it then. */
static int check(struct supervisor_child child)
{
    const struct mcp_settings *settings = child.settings;
    AUTO_ARENA struct arena arena = {0};
    struct diagnostics diags = {.arena = &arena};
    struct request request = settings->request;
    struct compiled compiled = {0};
    struct error err;
    int result =
        cell_compile(&arena, settings->policy, settings->backend_name, &request, &compiled, &err);
    if (result == 0)
        result = check_compiled(&arena, &compiled, &request, &err);
    bool allows_bash = result == 0 && plan_check_command(compiled.plan, "sh", &diags) == 0 &&
                       plan_check_command(compiled.plan, "bash", &diags) == 0;
    compiled_leave(&compiled);
    return result < 0 ? ipc_msg_send_refusal(child.socket, &err)
                      : ipc_msg_send_json(child.socket, IPC_MSG_ANSWER,
                                          json_pack("{s:b}", "allows_bash", allows_bash), NULL);
}

int supervisor_check(const struct mcp_settings *settings, bool *allows_bash, struct error *err)
{
    AUTO_JSON *answer = ask_child(check, (struct supervisor_child){settings}, err);
    *allows_bash = json_is_true(json_object_get(answer, "allows_bash"));
    return answer ? 0 : -1;
}

static bool is_left_behind(const json_t *results, const char *cell_id)
{
    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *result = json_array_get(results, i);
        if ((!cell_id || text_equal(json_get_string(result, "task_id"), cell_id)) &&
            !text_equal(json_get_string(result, "state"), "destroyed"))
            return true;
    }
    return false;
}

static int recover(struct supervisor_child child)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_JSON *results = json_array();
    const char *state_dir;
    struct error err;
    if (state_dir_prepare(&arena, &state_dir, &err) < 0 ||
        recovery_run(state_dir, RECOVER_ORPHANS, results, &err) < 0)
        return ipc_msg_send_refusal(child.socket, &err);
    if (!is_left_behind(results, child.cell_id))
        return ipc_msg_send_json(child.socket, IPC_MSG_ANSWER, json_object(), NULL);
    error_set(&err, "its cleanup could not be proved");
    return ipc_msg_send_refusal(child.socket, &err);
}

int supervisor_recover(const struct mcp_settings *settings, const char *cell_id, struct error *err)
{
    struct error cause;
    AUTO_JSON *answer =
        ask_child(recover, (struct supervisor_child){settings, .cell_id = cell_id}, &cause);
    return answer ? 0
                  : error_coded(
                        err, ERROR_CLEANUP_FAILED,
                        "the cell's supervisor died, and %.800s; 'sealcell recover' tries again",
                        cause.message);
}
