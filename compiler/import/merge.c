/* Runtimes settle overlapping entries by their order and shape. Here the stricter always wins. */
#include <errno.h>

#include "compiler/import/importer.h"
#include "compiler/policy/text.h"
#include "compiler/seccomp/list.h"
#include "compiler/seccomp/overlap.h"

enum {
    OVERLAP_STEPS = 1000000
};

static void add_by_outcome(struct arena *arena, import_rule_list *rules, struct import_rule rule)
{
    LIST_EACH (other, *rules) {
        if (other->outcome.action != rule.outcome.action ||
            other->outcome.errno_value != rule.outcome.errno_value)
            continue;
        if (!other->condition || !rule.condition)
            other->condition = NULL;
        else if (!text_equal(condition_key(arena, other->condition),
                             condition_key(arena, rule.condition)))
            other->condition = condition_join(arena, true, other->condition, rule.condition);
        return;
    }
    LIST_PUSH(arena, *rules, rule);
}

/* Returns the errno that all of the call's denies must share, or 0 if each can keep its own. */
static int note_conflicts(struct importer *importer, const import_rule_list *rules, size_t *steps)
{
    LIST_EACH (first, *rules) {
        for (const struct import_rule *second = first + 1; second < rules->items + rules->count;
             second++) {
            if (conditions_overlap(first->condition, second->condition, first->call, steps) ==
                OVERLAP_NONE)
                continue;
            enum syscall_action one = first->outcome.action, other = second->outcome.action;
            if (one == other) {
                import_note(importer, "conflict",
                            "%s is denied with both errno %d and %d; all its denies take the first",
                            first->call->name, first->outcome.errno_value,
                            second->outcome.errno_value);
                return first->outcome.errno_value;
            }
            import_note(importer, "conflict", "%s has entries that overlap; there, %s wins over %s",
                        first->call->name, syscall_action_names[one > other ? one : other],
                        syscall_action_names[one > other ? other : one]);
        }
    }
    return 0;
}

static import_rule_list rules_of_call(struct importer *importer, const struct syscall *call,
                                      size_t *steps)
{
    import_rule_list rules = {0}, settled = {0};
    LIST_EACH (rule, importer->rules)
        if (rule->call == call)
            add_by_outcome(importer->arena, &rules, *rule);
    int shared_errno = note_conflicts(importer, &rules, steps);
    enum syscall_action floor = SYSCALL_ALLOW;
    LIST_EACH (rule, rules)
        if (!rule->condition && rule->outcome.action > floor)
            floor = rule->outcome.action;
    LIST_EACH (rule, rules) {
        if (shared_errno && rule->outcome.action == SYSCALL_DENY)
            rule->outcome.errno_value = shared_errno;
        if (rule->outcome.action >= floor)
            add_by_outcome(importer->arena, &settled, *rule);
    }
    return settled;
}

/*
 * A profile's author did not know of calls above the highest that it names, so runc fails them
 * with ENOSYS. The C library then falls back on older ones, as from clone3 to clone.
 */
static struct import_outcome default_for(struct importer *importer, const struct syscall *call)
{
    struct import_outcome fallback = importer->fallback;
    if (fallback.action == SYSCALL_ALLOW || fallback.errno_value == ENOSYS ||
        importer->highest_named == 0 || call->number <= importer->highest_named)
        return fallback;
    import_note(importer, "changed",
                "calls above %s, the highest that the profile names, fail with ENOSYS, as in runc",
                syscall_name_of(importer->highest_named));
    return (struct import_outcome){SYSCALL_DENY, ENOSYS};
}

static void add_call(struct importer *importer, const struct syscall *call, size_t *steps,
                     import_rule_list *out)
{
    import_rule_list rules = rules_of_call(importer, call, steps);
    struct import_rule rest = {call, default_for(importer, call)};
    bool allows_rest = rest.outcome.action == SYSCALL_ALLOW;
    /* EPERM is what a call gets where no rule matches. */
    bool needs_rest = rest.outcome.errno_value != EPERM;
    LIST_EACH (rule, rules) {
        if (allows_rest && rule->outcome.action == SYSCALL_ALLOW)
            continue;
        LIST_PUSH(importer->arena, *out, *rule);
        if (!rule->condition)
            needs_rest = false;
        else if (!allows_rest)
            rest.condition = condition_join(importer->arena, true, rest.condition, rule->condition);
    }
    rest.unless = true;
    if (needs_rest)
        LIST_PUSH(importer->arena, *out, rest);
}

import_rule_list import_merge(struct importer *importer)
{
    import_rule_list merged = {0};
    size_t steps = OVERLAP_STEPS;
    for (size_t i = 0; i < syscall_list_count; i++)
        if (syscall_list[i].number >= 0)
            add_call(importer, &syscall_list[i], &steps, &merged);
    return merged;
}
