#include "backends/linux/denials.h"

#include <errno.h>

#include "compiler/seccomp/table.h"

int denials_judge(const struct plan *plan, json_t *counts, int number, const uint64_t arguments[6],
                  struct sandbox_event *out)
{
    struct syscall_verdict verdict = syscall_judge(&plan->syscalls, number, arguments);
    /* A filter that the task loaded for itself asks for a tracer, and it has none of its own. */
    if (verdict.action == SYSCALL_ALLOW)
        return ENOSYS;
    const char *name = syscall_name_of(number);
    name = name ? name : "unknown";
    /* A guard's EINVAL only makes a program fall back to another call. */
    bool is_detour =
        verdict.errno_value == EINVAL && verdict.rule >= plan->syscalls.items + plan->first_guard;
    if (!is_detour)
        json_object_set_new(counts, name, json_integer(json_get_integer(counts, name) + 1));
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
