/* What the seccomp program does with a call. */
#include <errno.h>

#include "compiler/explain/kinds.h"
#include "compiler/policy/text.h"

static struct syscall_verdict judge(syscall_rule_list rules, size_t first, size_t end,
                                    const struct query *query)
{
    rules.items += first;
    rules.count = end - first;
    return syscall_judge(&rules, query->syscall_number, query->arguments);
}

/* Suggest removing a deny only if no other rule or guard would then deny the call. */
static const char *remedy_for(struct arena *arena, const struct plan *plan,
                              const struct query *query)
{
    const char *name = syscall_name_of(query->syscall_number);
    if (!name || judge(plan->syscalls, plan->first_guard, plan->syscalls.count, query).rule)
        return NULL;
    AUTO_BUFFER struct buffer lines = {0};
    bool is_allowed = false;
    for (size_t i = 0; i < plan->first_guard; i++) {
        const struct syscall_rule *rule = judge(plan->syscalls, i, i + 1, query).rule;
        is_allowed |= rule && rule->action == SYSCALL_ALLOW;
        if (!rule || rule->action == SYSCALL_ALLOW)
            continue;
        buffer_puts(&lines, "; remove ");
        syscall_rule_format(rule, &lines);
    }
    if (!is_allowed)
        buffer_printf(&lines, "; allow %s", name);
    return arena_printf(arena, "syscalls {%s }", buffer_text(&lines) + 1);
}

static bool reads_unsaid_argument(const struct condition *condition, unsigned said)
{
    if (condition->kind == CONDITION_COMPARE)
        return condition->argument >= said;
    return reads_unsaid_argument(condition->left, said) ||
           reads_unsaid_argument(condition->right, said);
}

static bool depends_on_unsaid_arguments(const struct plan *plan, const struct query *query)
{
    const struct syscall *call = syscall_by_number(query->syscall_number);
    LIST_EACH (rule, plan->syscalls)
        if (call && rule->condition && syscall_set_has(syscall_set_named(rule->name), call) &&
            reads_unsaid_argument(rule->condition, query->argument_count))
            return true;
    return false;
}

struct answer answer_syscall(struct arena *arena, const struct plan *plan,
                             const struct query *query)
{
    struct syscall_verdict verdict = judge(plan->syscalls, 0, plan->syscalls.count, query);
    struct answer answer = {
        .verdict = verdict.action == SYSCALL_ALLOW ? ANSWER_ALLOWED : ANSWER_DENIED,
        .mechanism = "seccomp",
        .errno_value = verdict.errno_value,
        .kills = verdict.action == SYSCALL_KILL,
    };
    AUTO_BUFFER struct buffer text = {0};
    if (verdict.rule)
        syscall_rule_format(verdict.rule, &text);
    if (!verdict.rule) {
        answer.reason = answer.kills                    ? "it is another architecture's call"
                        : verdict.errno_value == ENOSYS ? "this build does not know the call"
                                                        : "no rule allows it";
    } else if (verdict.rule >= plan->syscalls.items + plan->first_guard) {
        answer.reason = arena_printf(arena, "the %s backend's guard %s: %s", plan->target.backend,
                                     verdict.rule->span.source->name, text.data);
    } else {
        answer.rule = arena_strdup(arena, text.data);
        answer.span = verdict.rule->span;
    }
    if (answer.verdict == ANSWER_DENIED)
        answer.remedy = remedy_for(arena, plan, query);
    if (depends_on_unsaid_arguments(plan, query))
        answer.note = "a rule looks at arguments that the query leaves out; they count as 0";
    return answer;
}
