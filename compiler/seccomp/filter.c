#include "compiler/seccomp/filter.h"

#include "compiler/seccomp/cache.h"
#include "compiler/seccomp/lower.h"
#include "compiler/seccomp/table.h"

#define MAX_ERRNO 4095

/* A mistyped name would match nothing, and a deny that matches nothing is a hole. */
static int check_lowerable(const syscall_rule_list *rules, struct diagnostics *diags)
{
    LIST_EACH (rule, *rules) {
        if (!syscall_name_is_known(rule->name))
            return diagnostics_error(diags, rule->span, "unknown syscall '%s'", rule->name);
        if (rule->action == SYSCALL_DENY && (unsigned)rule->errno_value > MAX_ERRNO)
            return diagnostics_error(diags, rule->span, "errno %d is not between 0 and %d",
                                     rule->errno_value, MAX_ERRNO);
    }
    return 0;
}

int syscall_filter_build(struct arena *arena, const syscall_rule_list *rules,
                         const struct syscall_filter_options *options, struct syscall_program *out,
                         struct diagnostics *diags)
{
    char key[SHA256_HEX_SIZE];
    if (options->cache_dir >= 0) {
        syscall_cache_key(rules, options->notify, key);
        if (syscall_cache_load(arena, options->cache_dir, key, out))
            return 0;
    }
    if (check_lowerable(rules, diags) < 0 ||
        syscall_lower(arena, rules, options->notify, out, diags) < 0)
        return -1;
    if (options->cache_dir >= 0)
        syscall_cache_store(options->cache_dir, key, *out);
    return 0;
}
