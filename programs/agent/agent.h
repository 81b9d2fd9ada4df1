/*
 * The agent is two processes. The I/O process (io_proc) keeps the mux moving, and never waits for
 * anything else. Its child, the task process (task_proc), drives the backend, and may block on a
 * file that arrives over the mux.
 */
#pragma once

#include "backends/guest/protocol/kernel.h"

/* One end each of the socket pairs between them. */
struct agent_sockets {
    int notes;            /* SOCK_SEQPACKET: requests to task_proc, notes from it */
    int guest_config;     /* a stream: struct welcome, then the guest config */
    int fuse, sync;       /* streams */
    int egress_listeners; /* backends/egress_listener.h */
};

struct welcome {
    struct resume_info resume_info;
    bool merges_output; /* stdout and stderr are to be one pipe */
};

/* A note is one of these bytes, then any guest_event. */
enum note_kind {
    /* Each carries io_proc's end of the pipe. The input also carries a copy of the task's end. */
    NOTE_INPUT,
    NOTE_OUTPUT,
    NOTE_ERRORS,
    NOTE_PUMP_PIPES,      /* ahead of those: the task has shared files, so see pipe_pump.h */
    NOTE_TERMINAL,        /* with the master */
    NOTE_SHARED_TERMINAL, /* the same, where it is only the task's stdin */
    NOTE_FUSE,            /* with the device, and the far end of STREAM_FUSE's socket */
    NOTE_GUEST_EVENT,
    NOTE_LAST_GUEST_EVENT, /* every process of the task is dead */
    NOTE_FAILURE,          /* with a text instead: why the agent cannot go on */
};

/* Returns when the relay has gone; with -1 if something went wrong before that. */
int io_proc_run(const struct guest_kernel *kernel, struct guest_channel channel, pid_t task_proc,
                const struct agent_sockets *sockets, struct error *err);
/* Returns when the I/O process has gone. */
void task_proc_run(const struct guest_kernel *kernel, const struct agent_sockets *sockets);
