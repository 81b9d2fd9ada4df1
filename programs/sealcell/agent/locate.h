/* Finding an agent's program on the host, and what a task must be granted to run it. */
#pragma once

#include "compiler/policy/agent.h"

struct agent_program {
    string_list words; /* the absolute path, after the interpreter's if `env` would look that up */
    string_list paths; /* for `exec` rules */
};

/* Whether an absolute path, or a link on its way, lies in the tree. One that loops counts too. */
bool agent_path_enters(const char *path, const char *tree);

struct agent_surroundings {
    /* A task can write these, so nothing in them is run, or decides what is granted. */
    const char *project, *homes;
    bool lacks_system_folders; /* a microVM has the guest's in place of the host's */
};

int agent_locate(struct arena *arena, const struct policy_agent *agent,
                 struct agent_surroundings around, struct agent_program *out, struct error *err);
