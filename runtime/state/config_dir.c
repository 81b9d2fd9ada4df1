#include "runtime/state/config_dir.h"

#include <stdlib.h>
#include <string.h>

#include "base/fs/path.h"
#include "base/text.h"
#include "compiler/policy/path_search.h"
#include "policy-lang/profiles.h"

const char *config_dir_path(struct arena *arena)
{
    const char *chosen = getenv("XDG_CONFIG_HOME");
    return chosen && *chosen == '/' ? path_join(arena, chosen, "sealcell")
                                    : expand_home(arena, "~/.config/sealcell");
}

const char *config_agent_file(struct arena *arena, const char *name)
{
    const char *dir = config_dir_path(arena);
    if (!dir)
        return NULL;
    return name ? arena_printf(arena, "%s/agents/%s.policy", dir, name)
                : path_join(arena, dir, "agents.policy");
}

const char *config_file_for_lines(struct arena *arena, const struct policy *policy)
{
    return text_starts_with(policy->name, AGENT_PROFILE_PREFIX)
               ? config_agent_file(arena, policy->name + strlen(AGENT_PROFILE_PREFIX))
               : NULL;
}
