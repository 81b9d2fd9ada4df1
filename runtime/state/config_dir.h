/* The user's configuration folder, which holds their own policy lines for `sealcell agent`. */
#pragma once

#include "compiler/policy/policy.h"

/* Each of these returns NULL where the caller has no home. Nothing need exist at the path. */

/* $XDG_CONFIG_HOME/sealcell, else ~/.config/sealcell. */
const char *config_dir_path(struct arena *arena);
/* The file of lines for one agent, or with a NULL name, for all of them. */
const char *config_agent_file(struct arena *arena, const char *name);
/* Where to add a line to this policy. Also NULL unless it is an agent's. */
const char *config_file_for_lines(struct arena *arena, const struct policy *policy);
