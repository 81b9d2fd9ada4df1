/*
 * A monitor, as the relay sees it. The relay runs in the jail, as
 *
 *     sealcell-relay CONTROL_FD GUEST_CONFIG_FD MONITOR [ARGUMENT]...
 *
 * with the task's streams as its own standard three. For a monitor job GUEST_CONFIG_FD is -1.
 */
#pragma once

#include "backends/backend.h"

struct monitor_start {
    char *const *arguments;
    const struct sandbox_spec *task; /* the decoded guest config; NULL for a monitor job */
    /* A pipe for the monitor's own output and the guest's console. Its tail explains a failure. */
    int log;
};

struct monitor_process {
    const char *name; /* for messages */
    pid_t pid;        /* a child that lives as long as the guest does */
    int mux;          /* the relay's end of a stream socket to the agent */
    int ring;         /* the file of the mux's ring (mux/ring.h), or -1 */
};

struct monitor {
    const char *name;
    bool shares_files; /* the guest gets JAIL_TASK over the mux */
    /* The child never gets descriptors 0 to 2. After a failure there is none. */
    int (*start)(struct arena *arena, const struct monitor_start *start,
                 struct monitor_process *out, struct error *err);
    /* Does the whole of a monitor job. May be NULL. */
    int (*run_monitor_job)(struct arena *arena, const struct monitor_start *start,
                           struct error *err);
};

extern const struct monitor runsc_monitor, machine_driver;
