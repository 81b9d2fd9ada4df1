#include "runtime/mcp/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "runtime/workspace/private.h"

struct supervisor_child {
    const struct mcp_settings *settings;
    int socket;
};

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

static _Noreturn void supervise(struct supervisor_child child, const int protocol[2])
{
    const struct mcp_settings *settings = child.settings;
    struct arena arena = {0};
    struct request request = settings->request;
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (nothing < 0 || dup2(nothing, protocol[0]) < 0 || dup2(nothing, protocol[1]) < 0)
        _exit(EXIT_FAILURE);
    close(nothing);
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
    _exit(result < 0);
}

int supervisor_start(struct supervisor *supervisor, const struct mcp_settings *settings,
                     const int protocol[2], struct error *err)
{
    AUTO_FD int ours = -1;
    AUTO_FD int theirs = -1;
    if (fd_socket_pair(SOCK_SEQPACKET, &ours, &theirs) < 0 || (supervisor->pid = fork()) < 0)
        return error_errno(err, "cannot start the cell's supervisor");
    if (supervisor->pid == 0) {
        fd_close(&ours);
        supervise((struct supervisor_child){settings, theirs}, protocol);
    }
    supervisor->socket = fd_take(&ours);
    return 0;
}

void supervisor_reap(struct supervisor *supervisor)
{
    fd_close(&supervisor->socket);
    TEMP_FAILURE_RETRY(waitpid(supervisor->pid, NULL, 0));
}
