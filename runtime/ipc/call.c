#include "runtime/ipc/call.h"

#include <sys/socket.h>

#include "base/fs/fd.h"

int call_send(int cell_socket, const struct call_request *request, int upload)
{
    AUTO_FD int ours = -1;
    AUTO_FD int theirs = -1;
    AUTO_BUFFER struct buffer text = {0};
    AUTO_JSON *head = json_pack("{s:s, s:O*, s:O*}", "call", request->name, "args", request->args,
                                "caller", request->caller);
    json_append_canonical(&text, head);
    buffer_putc(&text, '\n');
    if (request->body)
        buffer_append(&text, buffer_text(request->body), request->body->length);
    if (fd_socket_pair(SOCK_SEQPACKET | SOCK_NONBLOCK, &ours, &theirs) < 0 ||
        ipc_msg_send(ours, IPC_MSG_CALL, text.data, text.length, NULL) < 0 ||
        ipc_msg_send(cell_socket, IPC_MSG_CALL, NULL, 0, (int[]){theirs, upload}) < 0)
        return -1;
    return fd_take(&ours);
}
