/* What the gvisor backend's parts in supervisor, relay and agent agree on. */
#pragma once

#include "backends/guest/agent_libraries.h"

#define JAIL_RUNSC "/monitor/runsc"
/* From 2026-07, runsc runs its kernel and other programs from this folder beside it. */
#define RUNSC_PROGRAMS "gvisor-bin"
#define JAIL_RUNSC_PROGRAMS "/monitor/" RUNSC_PROGRAMS
/* The relay's argument for a runsc that has the flag --directfs. */
#define RUNSC_HAS_DIRECTFS "directfs"
#define JAIL_AGENT_DIR "/monitor/agent"
#define GVISOR_AGENT "sealcell-agent"
/* The task's root has no place for the agent, so its folder lies here until init mounts over it. */
#define GVISOR_AGENT_DIR AGENT_LIBRARY_DIR

/*
 * The jail has one uid, which gVisor treats as root. That uid must be the task's, so the task sees
 * it as INNER_ID through a user namespace. The agent has a different real uid, so that the task
 * cannot signal or trace it.
 */
enum {
    GVISOR_TASK_ID = 0,
    GVISOR_AGENT_ID = 1
};
