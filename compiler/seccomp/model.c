/* What rules mean, stated as plainly as possible: the seccomp program is tested against this. */
#include "compiler/seccomp/filter.h"

#include <errno.h>

#include "compiler/seccomp/case.h"

static bool holds(const struct condition *condition, const struct syscall *call,
                  const uint64_t arguments[6])
{
    if (condition->kind == CONDITION_AND)
        return holds(condition->left, call, arguments) && holds(condition->right, call, arguments);
    if (condition->kind == CONDITION_OR)
        return holds(condition->left, call, arguments) || holds(condition->right, call, arguments);

    uint64_t seen = arguments[condition->argument] & comparison_read_bits(condition, call);
    uint64_t left = seen & condition->mask, right = comparison_value(condition, call);
    switch (condition->comparison) {
    case COMPARE_EQ:
        return left == right;
    case COMPARE_NE:
        return left != right;
    case COMPARE_LT:
        return left < right;
    case COMPARE_LE:
        return left <= right;
    case COMPARE_GT:
        return left > right;
    case COMPARE_GE:
        return left >= right;
    }
    __builtin_unreachable();
}

/* x32 calls arrive as x86_64 ones with a high number. -1 is how a tracer skips a call. */
bool syscall_is_foreign(int number)
{
#ifdef __x86_64__
    return number >= 0x40000000 || number < -1;
#else
    (void)number;
    return false;
#endif
}

struct syscall_verdict syscall_judge(const syscall_rule_list *rules, int number,
                                     const uint64_t arguments[6])
{
    if (syscall_is_foreign(number))
        return (struct syscall_verdict){.action = SYSCALL_KILL};
    const struct syscall *call = syscall_by_number(number);
    if (!call)
        return (struct syscall_verdict){.action = SYSCALL_DENY, .errno_value = ENOSYS};

    const struct syscall_rule *winner = NULL;
    LIST_EACH (rule, *rules) {
        if (winner && winner->action >= rule->action)
            continue;
        if (syscall_set_has(syscall_set_named(rule->name), call) &&
            (!rule->condition || holds(rule->condition, call, arguments)))
            winner = rule;
    }
    if (!winner)
        return (struct syscall_verdict){.action = SYSCALL_DENY, .errno_value = EPERM};
    int errno_value = winner->action == SYSCALL_DENY ? winner->errno_value : 0;
    return (struct syscall_verdict){winner->action, errno_value, winner};
}
