#include "runtime/mcp/cell_call.h"

#include <errno.h>

#include "base/fs/fd.h"
#include "runtime/cell/protocol/executor.h"

int gathered_call_start(struct gathered_call *call, int cell_socket,
                        const struct call_request *request)
{
    gathered_call_close(call);
    call->socket = call_send(cell_socket, request, -1);
    return call->socket < 0 ? -1 : 0;
}

int gathered_call_wants(const struct gathered_call *call)
{
    return call->pipe >= 0 ? call->pipe : call->socket;
}

void gathered_call_close(struct gathered_call *call)
{
    fd_close(&call->socket);
    fd_close(&call->pipe);
    buffer_free(&call->answer);
}

static int refuse_length(struct gathered_call *call, struct ipc_msg *out)
{
    struct error err;
    error_coded(&err, ERROR_TOO_LARGE, "the answer is over the cap of %d MiB",
                MAX_IPC_MSG_SIZE >> 20);
    AUTO_JSON *refusal = json_from_error(&err);
    out->kind = IPC_MSG_REFUSAL;
    json_append_canonical(&out->body, refusal);
    gathered_call_close(call);
    return 1;
}

int gathered_call_advance(struct gathered_call *call, struct ipc_msg *out)
{
    while (call->pipe >= 0) {
        ssize_t got = frames_read(call->pipe, &call->answer);
        if (got < 0 && errno == EAGAIN)
            return 0;
        if (call->answer.length > MAX_IPC_MSG_SIZE)
            return refuse_length(call, out);
        if (got <= 0)
            fd_close(&call->pipe);
    }
    int received = ipc_msg_receive(call->socket, out);
    if (received < 0 && errno == EAGAIN)
        return 0;
    if (received > 0 && out->kind == IPC_MSG_STREAM) {
        call->pipe = fd_take(&out->fds[0]);
        ipc_msg_free(out);
        return gathered_call_advance(call, out);
    }
    if (received > 0 && out->kind == IPC_MSG_WHOLE) {
        ipc_msg_free(out);
        *out = (struct ipc_msg){IPC_MSG_ANSWER, call->answer, {-1, -1}};
        call->answer = (struct buffer){0};
    }
    gathered_call_close(call);
    return received > 0 ? 1 : -1;
}
