/* Lints of syscall rules. Where the search for arguments runs out of steps, they stay silent. */
#include <errno.h>

#include "compiler/lint/parts.h"
#include "compiler/seccomp/overlap.h"

#define LINT_STEP_CAP 2000000

struct linted_rule {
    const struct syscall_rule *rule;
    struct syscall_set calls;
    const struct condition *negated;
    bool is_reported; /* it then covers no other, so that following all advice is safe */
};

struct linter {
    struct diagnostics *diags;
    LIST(struct linted_rule) rules;
    size_t steps_left;
};

static const struct condition *negate(struct arena *arena, const struct condition *condition)
{
    static const enum comparison_op opposites[] = {
        [COMPARE_EQ] = COMPARE_NE, [COMPARE_NE] = COMPARE_EQ, [COMPARE_LT] = COMPARE_GE,
        [COMPARE_GE] = COMPARE_LT, [COMPARE_LE] = COMPARE_GT, [COMPARE_GT] = COMPARE_LE,
    };
    struct condition *negated = arena_alloc(arena, sizeof *negated);
    *negated = *condition;
    if (condition->kind == CONDITION_COMPARE) {
        negated->comparison = opposites[condition->comparison];
        return negated;
    }
    negated->kind = condition->kind == CONDITION_AND ? CONDITION_OR : CONDITION_AND;
    negated->left = negate(arena, condition->left);
    negated->right = negate(arena, condition->right);
    return negated;
}

static bool never_both(struct linter *linter, const struct condition *first,
                       const struct condition *second, const struct syscall *call)
{
    return conditions_overlap(first, second, call, &linter->steps_left) == OVERLAP_NONE;
}

typedef bool rule_test(const struct syscall_rule *rule, const struct syscall_rule *other);

static bool overrules(const struct syscall_rule *rule, const struct syscall_rule *other)
{
    return other->action > rule->action && can_blame(rule->span, other->span);
}

/* Restating an inherited deny is a precaution, not a mistake. */
static bool says_as_much(const struct syscall_rule *rule, const struct syscall_rule *other)
{
    return other->action == rule->action && other->errno_value == rule->errno_value &&
           (rule->action == SYSCALL_ALLOW ? can_blame(rule->span, other->span)
                                          : rule->span.source == other->span.source);
}

/* One of the rules that pass the test, if together they match whenever `each` does for `call`. */
static const struct syscall_rule *cover_of_call(struct linter *linter,
                                                const struct linted_rule *each,
                                                const struct syscall *call, rule_test *test)
{
    AUTO_ARENA struct arena scratch = {0};
    const struct condition *own = each->rule->condition;
    const struct condition *uncovered = NULL;
    const struct syscall_rule *cover = NULL;
    LIST_EACH (other, linter->rules) {
        if (other == each || other->is_reported || !syscall_set_has(other->calls, call) ||
            !test(each->rule, other->rule))
            continue;
        if (!other->negated)
            return other->rule;
        if (never_both(linter, own, other->rule->condition, call))
            continue;
        struct condition *both = arena_alloc(&scratch, sizeof *both);
        *both = (struct condition){CONDITION_AND, other->negated, uncovered};
        uncovered = uncovered ? both : other->negated;
        cover = other->rule;
    }
    return cover && never_both(linter, own, uncovered, call) ? cover : NULL;
}

static const struct syscall_rule *cover_of(struct linter *linter, const struct linted_rule *each,
                                           rule_test *test)
{
    const struct syscall_rule *cover = NULL;
    for (const struct syscall *call = NULL; (call = syscall_set_next(each->calls, call));)
        if (!(cover = cover_of_call(linter, each, call, test)))
            return NULL;
    return cover;
}

static bool is_never_true(struct linter *linter, const struct linted_rule *each)
{
    for (const struct syscall *call = NULL; (call = syscall_set_next(each->calls, call));)
        if (!each->negated || !never_both(linter, each->rule->condition, NULL, call))
            return false;
    return true;
}

/* A deny of a group, or over inherited allows, is a precaution; another errno has an effect. */
static bool denies_nothing(struct linter *linter, const struct linted_rule *each)
{
    const struct syscall_rule *rule = each->rule;
    const struct syscall *call = each->calls.call;
    if (rule->action != SYSCALL_DENY || rule->errno_value != EPERM || !call)
        return false;
    LIST_EACH (other, linter->rules) {
        if (other->rule->action != SYSCALL_ALLOW)
            continue;
        if (other->rule->span.source != rule->span.source ||
            (syscall_set_has(other->calls, call) &&
             !never_both(linter, rule->condition, other->rule->condition, call)))
            return false;
    }
    return true;
}

static bool report_rule(struct linter *linter, const struct linted_rule *each)
{
    struct diagnostics *diags = linter->diags;
    const struct syscall_rule *rule = each->rule;
    const struct syscall_rule *other;
    if (is_never_true(linter, each)) {
        LINT(diags, "never-true", rule->span, "the condition on %s is never true", rule->name);
        diagnostics_help(diags, "check its masks, and whether an 'and' should be an 'or'");
    } else if ((other = cover_of(linter, each, overrules))) {
        LINT(diags, "dead-rule", rule->span, "this rule on %s never applies: %s overrules it",
             rule->name, span_place(diags->arena, other->span));
        diagnostics_help(diags, "'kill' beats 'deny', and 'deny' beats 'allow'; narrow or 'remove' "
                                "that rule, or drop this one");
    } else if ((other = cover_of(linter, each, says_as_much))) {
        LINT(diags, "redundant-rule", rule->span, "this rule on %s adds nothing: %s covers it",
             rule->name, span_place(diags->arena, other->span));
        if (rule->action == SYSCALL_ALLOW && rule->condition)
            diagnostics_help(diags, "allows add up; to narrow, write: deny %s unless ...",
                             rule->name);
        else
            diagnostics_help(diags, "remove it");
    } else if (denies_nothing(linter, each)) {
        LINT(diags, "dead-rule", rule->span,
             "this denies nothing: no rule allows such a call of %s", rule->name);
        diagnostics_help(diags, "what is not allowed is denied already; remove it");
    } else {
        return false;
    }
    return true;
}

void lint_syscalls(const struct policy *policy, struct diagnostics *diags)
{
    struct linter linter = {diags, .steps_left = LINT_STEP_CAP};
    LIST_EACH (rule, policy->syscalls) {
        struct syscall_set calls = syscall_set_named(rule->name);
        if (syscall_set_next(calls, NULL))
            LIST_PUSH(
                diags->arena, linter.rules,
                {rule, calls, rule->condition ? negate(diags->arena, rule->condition) : NULL});
    }
    /* Backwards, so that a call is blamed rather than its group, which sorts before it. */
    for (size_t i = linter.rules.count; i-- > 0;) {
        struct linted_rule *each = &linter.rules.items[i];
        each->is_reported = is_authored(each->rule->span) && report_rule(&linter, each);
    }
}
