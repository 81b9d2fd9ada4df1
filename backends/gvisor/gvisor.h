/* What the gvisor backend's parts in supervisor, relay and agent agree on. */
#pragma once

#define JAIL_RUNSC "/monitor/runsc"
#define JAIL_AGENT_DIR "/monitor/agent"
#define GVISOR_AGENT "sealcell-agent"
/* The task's root has no place for the agent, so its folder lies here until init mounts over it. */
#define GVISOR_AGENT_DIR "/proc"

/*
 * The enclosure has one uid, which gVisor takes for root. So that must be the task's, which sees it
 * as INNER_ID from a user namespace. The agent's real uid is another, so that the task cannot
 * signal or trace it.
 */
enum {
    GVISOR_TASK_ID = 0,
    GVISOR_AGENT_ID = 1
};
