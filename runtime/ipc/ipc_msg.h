/*
 * Messages between a supervisor and the program that drives it, over a SOCK_SEQPACKET pair. Each
 * arrives whole or not at all: a large body travels in a memory file.
 */
#pragma once

#include "base/ipc/fd_passing.h"
#include "base/json.h"

#define CLOSE_FOR_DRAIN "drain"

enum ipc_msg_kind {
    /* To a cell; see call.h. */
    IPC_MSG_CALL,
    IPC_MSG_WHOLE, /* in either direction */
    IPC_MSG_INTERRUPT,
    IPC_MSG_CLOSE, /* empty if its user asked for that; CLOSE_FOR_DRAIN waits until it is idle */

    /* From a supervisor. */
    IPC_MSG_READY,   /* JSON */
    IPC_MSG_ANSWER,  /* a file's content, or else JSON */
    IPC_MSG_REFUSAL, /* {code, message} */
    IPC_MSG_STREAM,  /* see call.h */
    IPC_MSG_RESULT,  /* the result object; it is the last */

    /* The service's own; see runtime/service/protocol.h. */
    IPC_MSG_SETTINGS,    /* to the frontend: JSON. From it, empty: they are in effect */
    IPC_MSG_CERTIFICATE, /* to the frontend: two descriptors, the chain and its key */
    IPC_MSG_SANDBOX_KEY, /* to the frontend: the key from which sandboxes' tokens are derived */
    IPC_MSG_LISTEN,      /* to the frontend: one or two sockets */
    IPC_MSG_SPAWN,       /* to the server process */
    IPC_MSG_SWEEP,       /* to the server process: a tenant has stored much since the last one */
    IPC_MSG_REFUSED,     /* to the server process: `refused` records. From it, empty: send more */
    IPC_MSG_HEALTH,      /* to the server process, empty. From it: whether tasks can be recorded */
    IPC_MSG_GAUGES,      /* to the server process, empty. From it: the state folder's metrics */
    IPC_MSG_ASSIGNMENT,  /* to a worker */
    IPC_MSG_EXEC_ENDED,  /* from a cell, empty: one more command for the tenant's usage */
    IPC_MSG_ADMITTED,    /* from a worker: the task will be in the log */
    IPC_MSG_OUTPUT,      /* from a worker: a stream's number; the first time, its file too */

    IPC_MSG_KIND_COUNT
};

enum {
    MAX_IPC_MSG_SIZE = 256 * 1024 * 1024,
    MAX_INLINE_IPC_MSG_SIZE = 32 * 1024 /* only these can carry descriptors */
};

struct ipc_msg {
    enum ipc_msg_kind kind;
    struct buffer body;
    int fds[MAX_PASSED_FDS]; /* -1 for none */
};

#define IPC_MSG_NONE ((struct ipc_msg){.fds = {-1, -1}})
#define AUTO_IPC_MSG __attribute__((cleanup(ipc_msg_free)))
void ipc_msg_free(struct ipc_msg *ipc_msg);

/* These block only if the socket does, and return -1 with errno. `fds` may be NULL. */
int ipc_msg_send(int socket, enum ipc_msg_kind kind, const void *body, size_t length,
                 const int fds[MAX_PASSED_FDS]);
/* Takes the reference to `body`. */
int ipc_msg_send_json(int socket, enum ipc_msg_kind kind, json_t *body,
                      const int fds[MAX_PASSED_FDS]);
int ipc_msg_send_refusal(int socket, const struct error *err);

/* Never blocks. Returns 1 for a message, 0 at the end, or -1 with errno, which may be EAGAIN. */
int ipc_msg_receive(int socket, struct ipc_msg *out);
json_t *ipc_msg_json(const struct ipc_msg *ipc_msg); /* a new value, or NULL */
