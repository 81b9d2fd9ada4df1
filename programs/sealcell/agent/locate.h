/* Finding an agent's program on the host, and what a task must be granted to run it. */
#pragma once

#include "compiler/policy/agent.h"

struct agent_program {
    string_list words; /* the absolute path, after the interpreter's if `env` would look that up */
    string_list paths; /* for `exec` rules */
};

/* Whether an absolute path, or a link on its way, lies in the tree. One that loops counts too. */
bool agent_path_enters(const char *path, const char *tree);

/* A task can write `project` and `homes`, so nothing there is run, or decides what is granted. */
int agent_locate(struct arena *arena, const struct policy_agent *agent, const char *project,
                 const char *homes, struct agent_program *out, struct error *err);
