#include "backends/linux/denials.h"

#include <errno.h>

#include "compiler/seccomp/table.h"

bool denials_allowed_by_first(const struct plan *plan, size_t rule_count, int number,
                              const uint64_t arguments[6])
{
    syscall_rule_list first = plan->syscalls;
    first.count = rule_count;
    return syscall_judge(&first, number, arguments).action == SYSCALL_ALLOW;
}

void denials_count(json_t *counts, const char *name)
{
    json_object_set_new(counts, name, json_integer(json_get_integer(counts, name) + 1));
}

/* A guard's EINVAL only makes a program fall back, and its refusal of chown is any user's lot. */
static bool is_routine(const struct plan *plan, struct syscall_verdict verdict, int number,
                       const uint64_t arguments[6])
{
    if (!verdict.rule || verdict.rule < plan->syscalls.items + plan->first_guard)
        return false;
    return verdict.errno_value == EINVAL ||
           (syscall_set_has(syscall_set_named("@chown"), syscall_by_number(number)) &&
            denials_allowed_by_first(plan, plan->first_guard, number, arguments));
}

int denials_judge(const struct plan *plan, json_t *counts, int number, const uint64_t arguments[6],
                  struct sandbox_event *out)
{
    struct syscall_verdict verdict = syscall_judge(&plan->syscalls, number, arguments);
    /* A filter that the task loaded for itself asks for a tracer, and it has none of its own. */
    if (verdict.action == SYSCALL_ALLOW)
        return ENOSYS;
    const char *name = syscall_name_of(number);
    name = name ? name : "unknown";
    if (!is_routine(plan, verdict, number, arguments))
        denials_count(counts, name);
    if (verdict.action == SYSCALL_KILL)
        *out = (struct sandbox_event){EVENT_SYSCALL, .syscall = name};
    return verdict.errno_value ? verdict.errno_value : EPERM;
}

json_t *denials_list(json_t *counts)
{
    json_t *denials = json_array();
    const char *name;
    json_t *count;
    json_object_foreach (counts, name, count)
        json_array_append_new(
            denials, json_pack("{s:s, s:s, s:O}", "kind", "syscall", "name", name, "count", count));
    return denials;
}
