#include "programs/sealcell/run_home.h"

#include <string.h>

#include "base/fs/path.h"
#include "compiler/policy/text.h"
#include "runtime/home/kept_home.h"

/* Links stay, so that the plan refuses one that the task could replace. NULL with "..". */
static const char *home_path(const struct invocation *invocation)
{
    const char *given = option_value(invocation, "home");
    if (!given || !*given)
        return NULL;
    const char *path = path_from_here(invocation->arena, given);
    path = path_clean_relative(invocation->arena, path + strspn(path, "/"));
    return path ? path_join(invocation->arena, "/", path) : NULL;
}

int run_home_apply_flag(const struct invocation *invocation, const struct request *request,
                        struct error *err)
{
    const char *path = home_path(invocation);
    if (!option_value(invocation, "home"))
        return 0;
    if (!path)
        return error_set(err, "--home takes a folder's path, without '..'");
    if (option_value(invocation, "record"))
        return error_set(err, "--home cannot go with --record: a replay would not have that home");
    return kept_home_create(invocation->arena, path, request->project, err) < 0
               ? error_context(err, "--home")
               : 0;
}

void run_home_add_lines(const struct invocation *invocation, string_list *with)
{
    struct arena *arena = invocation->arena;
    const char *path = home_path(invocation);
    if (path)
        LIST_PUSH(arena, *with,
                  arena_printf(arena, "filesystem { %s; %s }",
                               path_rule_text(arena, PATH_WRITE, path),
                               path_rule_text(arena, PATH_EXEC, path)));
}

const struct policy *run_home_choose(const struct invocation *invocation,
                                     const struct policy *policy)
{
    if (!policy || !home_path(invocation))
        return policy;
    struct policy *chosen = arena_alloc(invocation->arena, sizeof *chosen);
    *chosen = *policy;
    chosen->kept_home = home_path(invocation);
    return chosen;
}
