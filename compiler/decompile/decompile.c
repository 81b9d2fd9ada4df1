#include "compiler/decompile/decompile.h"

#include "compiler/policy/snapshot.h"
#include "compiler/policy/snapshot_read.h"
#include "compiler/resolve/load.h"

static const char *first_error(const struct diagnostics *diags)
{
    LIST_EACH (diagnostic, diags->list)
        if (diagnostic->is_error)
            return diagnostic->message;
    return "it does not load";
}

int policy_decompile(struct arena *arena, const char *snapshot, struct decompiled *out,
                     struct error *err)
{
    const struct policy *restored = snapshot_restore(arena, "", snapshot);
    if (!restored)
        return error_coded(err, ERROR_INVALID_POLICY,
                           "the snapshot is not in a form that this release knows");
    AUTO_BUFFER struct buffer text = {0};
    printed_rule_list rules = policy_print_rules(arena, restored);
    buffer_printf(&text, "# sha256:%s\n", restored->sha256);
    policy_append_rules(&text, rules);

    struct diagnostics diags = {.arena = arena};
    const char *name = arena_printf(arena, "sha256:%.12s", restored->sha256);
    struct policy *policy = policy_resolve_text(arena, name, text.data, &diags);
    if (!policy)
        return error_coded(err, ERROR_INVALID_POLICY, "the snapshot is not a valid policy: %s",
                           first_error(&diags));
    policy->within = restored->within;
    policy_take_snapshot(arena, policy);
    if (!text_equal(policy->snapshot, snapshot))
        return error_coded(err, ERROR_INVALID_POLICY, "no policy has exactly this snapshot");
    *out = (struct decompiled){policy, rules, arena_strdup(arena, text.data)};
    return 0;
}
