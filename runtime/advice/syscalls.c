/* A denial is counted by the call's name alone, so the rule behind it is inferred from the plan. */
#include <errno.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "compiler/seccomp/table.h"
#include "runtime/advice/advice.h"

enum {
    MAX_NAMED = 8
};

/* By the name of the guard. Any other is explained by its name alone. */
static const struct {
    const char *guard, *reason;
} guard_reasons[] = {
    {"<no second tracer>", "gVisor's tasks are already traced by sealcell, so debuggers need the "
                           "namespace or microvm backend"},
    {"<no host IPC>", "the task would share the host's System V IPC; use the namespace backend"},
    {"<no host network>", "the task has no network; for a loopback of its own, use the namespace "
                          "backend"},
    {"<no setuid files on the host>", "a task with a write grant may not make setuid or setgid "
                                      "files, or use io_uring, which could; on gvisor and microvm, "
                                      "that goes for setgid folders too"},
    {"<no cycle of tracers>", "a traced process may not trace the exits of others, and none may "
                              "where a container runtime holds the seccomp listener"},
};

struct advice {
    const struct plan *plan;
    struct buffer names, removals, allows, reasons;
    bool nests;
};

static void advice_free(struct advice *advice)
{
    buffer_free(&advice->names);
    buffer_free(&advice->removals);
    buffer_free(&advice->allows);
    buffer_free(&advice->reasons);
}

static void add_item(struct buffer *list, const char *separator, const char *item)
{
    buffer_printf(list, "%s%s", list->length > 0 ? separator : "", item);
}

static bool covers(const char *name, const struct syscall *call)
{
    return syscall_set_has(syscall_set_named(name), call);
}

/* The filter answers ENOSYS and a feigned success by itself, and those are never counted. */
static bool is_counted_denial(const struct syscall_rule *rule, const struct syscall *call)
{
    return rule->action == SYSCALL_DENY && rule->errno_value != ENOSYS && rule->errno_value != 0 &&
           covers(rule->name, call);
}

/* One that denies the call with any arguments, or else the first that does with some. */
static const struct syscall_rule *find_guard(const struct plan *plan, const struct syscall *call)
{
    const struct syscall_rule *found = NULL;
    for (size_t i = plan->first_guard; i < plan->syscalls.count; i++) {
        const struct syscall_rule *rule = &plan->syscalls.items[i];
        if (is_counted_denial(rule, call) && (!found || !rule->condition))
            found = rule;
    }
    return found;
}

static void explain_guard(struct advice *advice, const struct syscall_rule *guard, const char *name)
{
    const char *title = guard->span.source->name;
    const char *reason = NULL;
    for (size_t i = 0; i < COUNT_OF(guard_reasons); i++)
        if (text_equal(guard_reasons[i].guard, title))
            reason = guard_reasons[i].reason;
    if (reason && strstr(buffer_text(&advice->reasons), reason))
        return;
    buffer_printf(&advice->reasons,
                  ". No policy line allows %s%s: ", guard->condition ? "some uses of " : "", name);
    if (reason)
        buffer_puts(&advice->reasons, reason);
    else
        buffer_printf(&advice->reasons, "sealcell's guard '%.*s' denies it", (int)strlen(title) - 2,
                      title + 1);
}

/* Returns whether the policy as it stands allows every use of the call. */
static bool widen_policy(struct advice *advice, const struct syscall *call)
{
    bool is_allowed = false, is_denied = false;
    LIST_EACH (rule, advice->plan->policy->syscalls) {
        is_allowed |= rule->action == SYSCALL_ALLOW && !rule->condition && covers(rule->name, call);
        if (!is_counted_denial(rule, call))
            continue;
        is_denied = true;
        AUTO_BUFFER struct buffer removal = {0};
        buffer_printf(&removal, "remove deny %s; ", rule->name);
        if (!strstr(buffer_text(&advice->removals), removal.data))
            buffer_puts(&advice->removals, removal.data);
    }
    if (!is_allowed)
        add_item(&advice->allows, ", ", call->name);
    return is_allowed && !is_denied;
}

/* The profiles deny clone only where it makes a namespace. */
static bool builds_a_sandbox(const struct plan *plan, const struct syscall *call)
{
    if (text_equal(call->name, "clone"))
        return syscall_judge(&plan->syscalls, call->number, (uint64_t[6]){0}).action ==
               SYSCALL_ALLOW;
    return covers("@namespace", call) || covers("@mount", call);
}

static bool forbids_mounts(const struct plan *plan)
{
    return plan->target.landlock_abi > 0;
}

/* Whether widening the policy is futile. On `process`, sockets are guarded beyond any profile. */
static bool is_decisive(const struct plan *plan, const struct syscall_rule *guard,
                        const struct syscall *call)
{
    return guard &&
           (!guard->condition || (text_equal(call->name, "socket") && !plan->target.namespaces));
}

static void consider(struct advice *advice, const struct syscall *call)
{
    const struct syscall_rule *guard = find_guard(advice->plan, call);
    add_item(&advice->names, ", ", call->name);
    if (builds_a_sandbox(advice->plan, call)) {
        advice->nests = true;
        if (!covers("@mount", call) || !forbids_mounts(advice->plan))
            widen_policy(advice, call);
    } else if (is_decisive(advice->plan, guard, call) || (widen_policy(advice, call) && guard)) {
        explain_guard(advice, guard, call->name);
    }
}

static void explain_nesting(const struct plan *plan, struct buffer *hint)
{
    buffer_printf(hint,
                  "No policy line lets bubblewrap, podman or another nested sandbox start, since "
                  "%s; run the program without its own sandbox, as with Chromium's --no-sandbox",
                  forbids_mounts(plan) ? "Landlock forbids mounts and id maps"
                                       : "this kernel lacks parts that they need");
}

void advise_on_bubblewrap(const struct plan *plan, char *const *argv, struct buffer *hint)
{
    if (plan->target.isolation != ISOLATION_GVISOR || hint->length > 0)
        return;
    for (; argv && *argv; argv++) {
        if (strstr(*argv, "bwrap")) {
            explain_nesting(plan, hint);
            return;
        }
    }
}

static void write_advice(struct advice *advice, struct buffer *hint)
{
    advice_begin(hint);
    buffer_printf(hint, "the task was denied these syscalls: %s", advice->names.data);
    if (advice->nests) {
        buffer_puts(hint, ". ");
        explain_nesting(advice->plan, hint);
    }
    if (advice->removals.length > 0 || advice->allows.length > 0) {
        if (advice->allows.length > 0)
            buffer_printf(&advice->removals, "allow %s; ", advice->allows.data);
        buffer_printf(hint, "%s, add: syscalls { %.*s }",
                      advice->nests ? ". If it needs only these calls"
                                    : "; if that is why it failed",
                      (int)(advice->removals.length - strlen("; ")), advice->removals.data);
    }
    buffer_puts(hint, buffer_text(&advice->reasons));
}

void advise_on_syscalls(const struct plan *plan, const json_t *denials, struct buffer *hint)
{
    __attribute__((cleanup(advice_free))) struct advice advice = {plan};
    for (size_t i = 0, named = 0; i < json_array_size(denials); i++) {
        const char *name = json_get_string(json_array_get(denials, i), "name");
        const struct syscall *call = syscall_by_name(name);
        if (text_equal(name, SYSCALL_FOREIGN_NAME)) {
            advice_begin(hint);
            buffer_puts(hint,
                        "the task tried to run 32-bit code. No policy line allows that, since "
                        "the syscall rules cover only 64-bit calls; use a 64-bit build of "
                        "the program");
        } else if (call && named++ < MAX_NAMED) {
            consider(&advice, call);
        }
    }
    if (advice.names.length > 0)
        write_advice(&advice, hint);
}
