/*
 * What the agent needs from each kind of guest kernel. The agent is started as `sealcell-agent
 * KERNEL [ARGUMENT]...`.
 */
#pragma once

#include "backends/backend.h"
#include "backends/guest/protocol/resume_info.h"

struct guest_channel {
    int mux;
    int ring; /* see mux/ring.h; -1 if there is none */
};

struct guest_kernel {
    const char *name;
    /* Brings the guest up, and opens its end of the mux. It knows nothing of any task. */
    int (*boot)(char *const *arguments, struct guest_channel *out, struct error *err);
    /*
     * Readies the guest for this task, and gives what `backend->create` takes. The agent's I/O loop
     * is running in another process or thread by then, so the FUSE mount can be used.
     */
    int (*wake)(struct arena *arena, const struct resume_info *resume_info,
                struct backend_host **host, struct ledger *ledger, struct error *err);
    bool shares_files; /* the agent mounts GUEST_FUSE_MOUNT before `wake` */
    bool
        mute_terminals; /* its terminals raise no signal for a key or a resize, so the agent does */
    /*
     * Its terminals have no EXTPROC. In place of a shared one the backend gets a pipe, with EXTPROC
     * in the spec's modes. Its `terminal` is then a socket, with a struct termios for each change.
     */
    bool lacks_extproc;
    /* Only create, finish_preparing, start, next_event, signal, list_processes, observe and
     * collect. */
    const struct backend *backend;
    /* Kills the task, and fails all requests to the share. It never waits. May be NULL. */
    void (*abandon)(void);
};

extern const struct guest_kernel gvisor_kernel, linux_kernel;
