/*
 * Calls to a cell, from the caller's side. Each call has a socket pair of its own, so calls need no
 * ids, any number run at once, and closing the socket is the hang-up.
 *
 * The caller queues the call on that socket, as a CALL: a line of JSON, {call, args, caller}, and
 * then any body. It passes the far end to the supervisor in an empty CALL on the cell's socket.
 *
 *   caller      WHOLE      all of a streamed body is in its pipe; without this, the body was cut
 *               INTERRUPT  as a hang-up, but the answer is still wanted
 *   supervisor  ANSWER     at most MAX_INLINE_IPC_MSG_SIZE bytes; the call is over
 *               REFUSAL    the call is over
 *               STREAM     a JSON head, with any `length`, and a descriptor that has the bytes
 *               WHOLE      after STREAM: the last byte is in the pipe; the call is over
 *
 * A socket that ends before any answer means that the cell is ending. After STREAM, anything but
 * WHOLE means that the answer was cut.
 */
#pragma once

#include "runtime/ipc/ipc_msg.h"

enum {
    MAX_TRANSFERS = 64 /* reads, writes, packs and unpacks at once in a cell */
};

struct call_request {
    const char *name;          /* of a row in runtime/cell/call_kinds.c */
    json_t *args;              /* borrowed; may be NULL */
    json_t *caller;            /* borrowed; NULL outside the service */
    const struct buffer *body; /* may be NULL */
};

/*
 * Returns the call's socket, which does not block, or -1 with errno. `upload` is the reading end of
 * a streamed body's pipe, or -1; it stays the caller's to close.
 */
int call_send(int cell_socket, const struct call_request *request, int upload);
