#include "runtime/advice/file_denials.h"

#include <limits.h>
#include <stdlib.h>

#include "base/fs/path.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/path_search.h"
#include "compiler/policy/text.h"

const char *file_need_target(struct arena *arena, const struct file_need *need)
{
    const char *path = need->use == USE_ENTRY ? path_parent(arena, need->path) : need->path;
    bool can_be_named = path_is_worth_suggesting(use_access(need->use), path) &&
                        !path_is_within(path, ROOTFS_INPUT);
    return can_be_named ? path : NULL;
}

/* Appends the removal of each deny of that path. False if sealcell itself withholds it. */
static bool lift_denial(const struct plan *plan, const char *withheld, struct buffer *line)
{
    AUTO_ARENA struct arena arena = {0};
    size_t reasons = 0;
    LIST_EACH (path, plan->withheld)
        reasons += text_equal(*path, withheld);
    LIST_EACH (rule, plan->policy->paths) {
        char real[PATH_MAX];
        const char *path = rule->access == PATH_DENY ? expand_home(&arena, rule->path) : NULL;
        if (!path || !text_equal(realpath(path, real) ? real : path, withheld))
            continue;
        buffer_printf(line, "remove %s; ", path_rule_text(&arena, PATH_DENY, rule->path));
        reasons--;
    }
    return reasons == 0;
}

static json_t *allowing_line(const struct plan *plan, const struct file_need *need)
{
    if (need->place != PLACE_NONE)
        return json_sprintf("filesystem { remove noexec %s }",
                            need->place == PLACE_TMP ? "tmp" : "workspace");
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer line = {0};
    char real[PATH_MAX];
    const char *target = file_need_target(&arena, need);
    if (!target || !realpath(target, real))
        return NULL;
    const char *used =
        need->use == USE_ENTRY ? path_join(&arena, real, path_basename(need->path)) : real;
    LIST_EACH (withheld, plan->withheld)
        if (path_is_within(used, *withheld) && !lift_denial(plan, *withheld, &line))
            return NULL;
    buffer_puts(&line, suggested_rule_text(&arena, use_access(need->use), target));
    return json_sprintf("filesystem { %s }", line.data);
}

json_t *file_denials(const struct trace *trace)
{
    json_t *denials = json_array();
    LIST_EACH (need, trace->files)
        json_array_append_new(denials, json_pack("{s:s, s:o, s:s, s:I, s:o*}", "kind", "file",
                                                 "name", json_message(need->path), "access",
                                                 path_access_name(use_access(need->use)), "count",
                                                 (json_int_t)need->count, "allow_with",
                                                 allowing_line(trace->against, need)));
    if (trace->unlisted > 0)
        json_array_append_new(denials, json_pack("{s:s, s:s, s:I}", "kind", "file", "name", "*",
                                                 "count", (json_int_t)trace->unlisted));
    return denials;
}
