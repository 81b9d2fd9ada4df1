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
    if (text_starts_with(policy->name, AGENT_PROFILE_PREFIX))
        return config_agent_file(arena, policy->name + strlen(AGENT_PROFILE_PREFIX));
    const char *own = config_agent_file(arena, policy->name);
    return policy->files.count > 0 && text_equal(policy->files.items[0], own) ? own : NULL;
}
