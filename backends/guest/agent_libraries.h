/*
 * A guest has none of the host's libraries. So an agent built with LINK=shared looks for its loader
 * and libraries in one folder, which the host fills.
 */
#pragma once

#include "base/memory.h"

/* Each guest has this folder, and hides it before the task starts. mk/link.mk names it too. */
#define AGENT_LIBRARY_DIR "/proc"

struct agent_library {
    const char *path; /* on the host */
    const char *name; /* in AGENT_LIBRARY_DIR */
};
typedef LIST(struct agent_library) agent_library_list;

/* Those that this program has loaded, which include the agent's. A static build has none. */
agent_library_list agent_libraries(struct arena *arena);
