#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "programs/frontend/frontend.h"

/* One message at a time, since its handler may close the connection. */
static void on_readable(int socket, short what, void *context)
{
    (void)what;
    const struct worker_conn *worker_conn = context;
    AUTO_IPC_MSG struct ipc_msg ipc_msg = IPC_MSG_NONE;
    int received = ipc_msg_receive(socket, &ipc_msg);
    if (received >= 0 || errno != EAGAIN)
        worker_conn->on_ipc_msg(worker_conn->owner, received > 0 ? &ipc_msg : NULL);
}

struct worker_conn *worker_conn_spawn(struct tenant *tenant, const char *role, const char *policy,
                                      json_t *shape, ipc_msg_handler *on_ipc_msg, void *owner)
{
    AUTO_FD int ours = -1;
    AUTO_FD int theirs = -1;
    int ends[2];
    if (fd_socket_pair(SOCK_SEQPACKET, &ours, &theirs) < 0 || fd_set_nonblocking(ours) < 0 ||
        pipe2(ends, O_CLOEXEC) < 0)
        return NULL;
    AUTO_FD int held = ends[0];
    AUTO_FD int lifeline = ends[1];
    if (ipc_msg_send_json(tenant->frontend->control, IPC_MSG_SPAWN,
                          json_pack("{s:s, s:s, s:s*, s:O*}", "role", role, "tenant", tenant->name,
                                    "policy", policy, "shape", shape),
                          (int[]){theirs, held}) < 0)
        return NULL;
    struct worker_conn *worker_conn = must_alloc(sizeof *worker_conn);
    *worker_conn =
        (struct worker_conn){fd_take(&ours), fd_take(&lifeline), NULL, on_ipc_msg, owner};
    worker_conn->event = event_new(tenant->frontend->base, worker_conn->socket,
                                   EV_READ | EV_PERSIST, on_readable, worker_conn);
    event_add(worker_conn->event, NULL);
    return worker_conn;
}

void worker_conn_assign(const struct worker_conn *worker_conn, const json_t *assignment,
                        const struct buffer *request)
{
    AUTO_BUFFER struct buffer text = {0};
    json_append_canonical(&text, assignment);
    buffer_putc(&text, '\n');
    buffer_append(&text, buffer_text(request), request->length);
    if (ipc_msg_send(worker_conn->socket, IPC_MSG_ASSIGNMENT, text.data, text.length, NULL) < 0)
        shutdown(worker_conn->socket,
                 SHUT_WR); /* so the worker ends, and its owner hears of that */
}

void worker_conn_cancel(struct worker_conn *worker_conn)
{
    fd_close(&worker_conn->lifeline);
}

void worker_conn_close(struct worker_conn *worker_conn)
{
    if (!worker_conn)
        return;
    event_free(worker_conn->event);
    fd_close(&worker_conn->lifeline);
    fd_close(&worker_conn->socket);
    free(worker_conn);
}
