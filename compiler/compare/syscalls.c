/* For each call, the arguments that the policy allows, or survives, and the bound does not. */
#include <inttypes.h>

#include "compiler/compare/diagram.h"
#include "compiler/compare/steps.h"

/* The arguments that rules match, by call and action. */
struct matched {
    argument_set sets[SYSCALL_NUMBER_LIMIT][SYSCALL_KILL + 1];
};

static struct matched *match_rules(struct arena *arena, struct diagram *diagram,
                                   const struct policy *policy)
{
    struct matched *matched = arena_alloc(arena, sizeof *matched);
    LIST_EACH (rule, policy->syscalls) {
        struct syscall_set calls = syscall_set_named(rule->name);
        for (const struct syscall *call = NULL; (call = syscall_set_next(calls, call));) {
            argument_set *set = &matched->sets[call->number][rule->action];
            *set = diagram_either(diagram, *set, diagram_where(diagram, rule->condition, call));
        }
    }
    return matched;
}

static argument_set allowed(struct diagram *diagram, const argument_set *by_action)
{
    return diagram_without(
        diagram, by_action[SYSCALL_ALLOW],
        diagram_either(diagram, by_action[SYSCALL_DENY], by_action[SYSCALL_KILL]));
}

/* The rule that decides, or else one that allows the call with other arguments. */
static struct span place_of(const struct policy *policy, const struct syscall *call,
                            const uint64_t arguments[6])
{
    struct syscall_verdict verdict = syscall_judge(&policy->syscalls, call->number, arguments);
    if (verdict.rule)
        return verdict.rule->span;
    LIST_EACH (rule, policy->syscalls)
        if (rule->action == SYSCALL_ALLOW && text_equal(rule->name, call->name))
            return rule->span;
    return (struct span){0};
}

static struct excess *add_example(struct comparison *comparison, const struct diagram *diagram,
                                  const struct syscall *call, argument_set set)
{
    uint64_t arguments[6];
    diagram_example(diagram, set, arguments);
    const char *words[2 + 6 + 1] = {"syscall", call->name};
    size_t count = COUNT_OF(arguments);
    while (count > 0 && arguments[count - 1] == 0)
        count--;
    for (size_t i = 0; i < count; i++)
        words[2 + i] = arguments[i] < 256
                           ? arena_printf(comparison->arena, "%" PRIu64, arguments[i])
                           : arena_printf(comparison->arena, "0x%" PRIx64, arguments[i]);
    return add_query(comparison, place_of(comparison->policy, call, arguments),
                     place_of(comparison->bound, call, arguments), words);
}

void compare_syscalls(struct comparison *comparison)
{
    struct diagram *diagram = diagram_new(comparison->arena, comparison->steps_left);
    const struct matched *policy = match_rules(comparison->arena, diagram, comparison->policy);
    const struct matched *bound = match_rules(comparison->arena, diagram, comparison->bound);
    for (int number = 0; number < SYSCALL_NUMBER_LIMIT; number++) {
        const argument_set *ours = policy->sets[number], *theirs = bound->sets[number];
        argument_set gained =
            diagram_without(diagram, allowed(diagram, ours), allowed(diagram, theirs));
        argument_set survived = diagram_without(diagram, theirs[SYSCALL_KILL], ours[SYSCALL_KILL]);
        if (diagram_is_spent(diagram)) {
            add_excess(comparison, (struct span){0}, (struct span){0}, "syscalls")->doubt =
                OUT_OF_STEPS;
            return;
        }
        if (gained) {
            add_example(comparison, diagram, syscall_by_number(number), gained);
        } else if (survived) {
            struct excess *excess =
                add_example(comparison, diagram, syscall_by_number(number), survived);
            excess->what =
                arena_printf(comparison->arena, "%s, without being killed", excess->what);
        }
    }
}
