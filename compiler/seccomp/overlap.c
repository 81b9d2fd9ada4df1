/*
 * Decides whether two conditions can hold together, by a backtracking search. For each argument it
 * keeps the bits that are fixed so far, and a list of the cases (case.h) that must not match. The
 * search is exponential at worst, so it has a budget of steps.
 */
#include "compiler/seccomp/overlap.h"

struct pending {
    const struct condition *condition;
    const struct pending *next;
};

struct excluded {
    const struct syscall_cases *cases;
    const struct excluded *next;
};

struct argument {
    struct syscall_case within;
    const struct excluded *excluded;
};

struct overlap_search {
    const struct syscall *call;
    struct argument arguments[6];
    size_t steps_left;
};

static bool take_step(struct overlap_search *search)
{
    if (search->steps_left == 0)
        return false;
    search->steps_left--;
    return true;
}

static bool cases_meet(struct syscall_case left, struct syscall_case right)
{
    return ((left.value ^ right.value) & left.mask & right.mask) == 0;
}

static const struct syscall_case *first_excluded(struct overlap_search *search,
                                                 struct argument argument)
{
    for (const struct excluded *list = argument.excluded; list; list = list->next)
        for (size_t i = 0; i < list->cases->count; i++)
            if (!take_step(search) || cases_meet(argument.within, list->cases->items[i]))
                return &list->cases->items[i];
    return NULL;
}

static bool has_a_value(struct overlap_search *search, struct argument argument)
{
    const struct syscall_case *excluded = first_excluded(search, argument);
    if (!excluded)
        return true;
    /* A value outside the excluded case must differ from it in a bit that is not yet fixed. */
    uint64_t open = excluded->mask & ~argument.within.mask;
    for (; open && take_step(search); open &= open - 1) {
        uint64_t bit = open & -open;
        argument.within.mask |= bit;
        argument.within.value |= bit & ~excluded->value;
        if (has_a_value(search, argument))
            return true;
        argument.within.value ^= bit;
    }
    return false;
}

static bool satisfy(struct overlap_search *search, const struct pending *pending);

static bool satisfy_comparison(struct overlap_search *search, const struct pending *pending)
{
    struct syscall_cases cases;
    comparison_cases(pending->condition, search->call, &cases);
    struct argument *argument = &search->arguments[pending->condition->argument];
    const struct argument before = *argument;
    const struct excluded excluded = {&cases, before.excluded};
    bool found = false;

    if (cases.inverted) {
        argument->excluded = &excluded;
        found = has_a_value(search, *argument) && satisfy(search, pending->next);
    }
    for (size_t i = 0; !cases.inverted && !found && i < cases.count && take_step(search); i++) {
        if (!cases_meet(before.within, cases.items[i]))
            continue;
        argument->within.mask = before.within.mask | cases.items[i].mask;
        argument->within.value = before.within.value | cases.items[i].value;
        found = has_a_value(search, *argument) && satisfy(search, pending->next);
    }
    *argument = before;
    return found;
}

static bool satisfy(struct overlap_search *search, const struct pending *pending)
{
    if (!pending)
        return true;
    if (!take_step(search))
        return false;
    const struct condition *condition = pending->condition;
    if (!condition)
        return satisfy(search, pending->next);
    if (condition->kind == CONDITION_COMPARE)
        return satisfy_comparison(search, pending);

    const struct pending right = {condition->right, pending->next};
    if (condition->kind == CONDITION_AND)
        return satisfy(search, &(struct pending){condition->left, &right});
    return satisfy(search, &(struct pending){condition->left, pending->next}) ||
           satisfy(search, &right);
}

enum overlap conditions_overlap(const struct condition *first, const struct condition *second,
                                const struct syscall *call, size_t *steps_left)
{
    struct overlap_search search = {.call = call, .steps_left = *steps_left};
    bool found = satisfy(&search, &(struct pending){first, &(struct pending){second, NULL}});
    *steps_left = search.steps_left;
    if (found)
        return OVERLAP_FOUND;
    return search.steps_left ? OVERLAP_NONE : OVERLAP_UNDECIDED;
}
