/* The server's one call to its cell, whose answer it gathers whole; see runtime/ipc/call.h. */
#pragma once

#include "runtime/ipc/call.h"

struct gathered_call {
    int socket; /* -1 while there is none */
    int pipe;   /* of a streamed answer, until that has ended */
    struct buffer answer;
};

#define GATHERED_CALL_NONE ((struct gathered_call){-1, -1})

int gathered_call_start(struct gathered_call *call, int cell_socket,
                        const struct call_request *request); /* sets errno */
/* What to poll for input, or -1. */
int gathered_call_wants(const struct gathered_call *call);
/*
 * Never blocks. Returns 1 with an ANSWER or a REFUSAL, 0 if it must wait, or -1 if the call has
 * ended with neither, because the cell is ending. Unless it returns 0, the call is closed.
 */
int gathered_call_advance(struct gathered_call *call, struct ipc_msg *out);
void gathered_call_close(struct gathered_call *call);
