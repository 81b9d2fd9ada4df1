/* From policy text to a resolved policy. */
#pragma once

#include "compiler/policy/policy.h"

/* Like policy_load (compiler/compile.h), but it does not check the policy against its ceilings. */
const struct policy *policy_resolve(struct arena *arena, const char *name_or_path,
                                    const string_list *with, struct diagnostics *diags);
/* The same for a policy that is one text, without `extends`. */
struct policy *policy_resolve_text(struct arena *arena, const char *name, const char *text,
                                   struct diagnostics *diags);

/*
 * Appends, in the order written, the rules of policy text that holds only a `syscalls` block, shown
 * as `name`. Unlike a user's policy, it may say `errno 0`.
 */
int policy_load_syscalls(struct arena *arena, const char *name, const char *text,
                         syscall_rule_list *rules, struct diagnostics *diags);
