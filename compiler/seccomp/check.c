/* Finds the mistakes in a policy's syscall rules that only the syscall table can reveal. */
#include "compiler/seccomp/filter.h"

#include <inttypes.h>

#include "compiler/seccomp/overlap.h"

#define OVERLAP_STEP_CAP 1000000

struct checked_rule {
    const struct syscall_rule *rule;
    struct syscall_set calls;
};

struct check {
    struct diagnostics *diags;
    LIST(struct checked_rule) rules;
    size_t case_count;
    size_t overlap_steps_left;
};

static struct span span_of(const struct condition *comparison, const struct syscall_rule *rule)
{
    return comparison->span.source ? comparison->span : rule->span;
}

static int check_width(struct check *check, const struct syscall_rule *rule,
                       const struct condition *comparison, const struct syscall *call)
{
    uint64_t unread = ~comparison_read_bits(comparison, call);
    bool value_fits = !(comparison_value(comparison, call) & unread);
    bool mask_fits = !(comparison->mask & unread) || !(~comparison->mask & unread);
    if (value_fits && mask_fits)
        return 0;
    diagnostics_error(check->diags, span_of(comparison, rule),
                      "0x%" PRIx64 " is wider than arg%u of %s, of which the kernel reads %u bits",
                      value_fits ? comparison->mask : comparison->value, comparison->argument,
                      call->name, syscall_argument_bits(call, comparison->argument));
    return diagnostics_help(check->diags, "use at most 0x%" PRIx64 "; higher bits are ignored",
                            ~unread);
}

/* Counting an operator before its operands bounds the depth of this walk, and of later ones. */
static int check_condition(struct check *check, const struct syscall_rule *rule,
                           const struct condition *condition, const struct syscall *call)
{
    if (check->case_count > SYSCALL_CASE_CAP)
        return -1;
    if (condition->kind != CONDITION_COMPARE) {
        check->case_count++;
        int left = check_condition(check, rule, condition->left, call);
        int right = check_condition(check, rule, condition->right, call);
        return left < 0 ? left : right;
    }
    struct syscall_cases cases;
    comparison_cases(condition, call, &cases);
    if (cases.count > 1)
        check->case_count += cases.count - 1;

    unsigned taken = syscall_argument_count(call);
    if (condition->argument >= taken && rule->name[0] != '@') {
        diagnostics_warn(check->diags, span_of(condition, rule),
                         "%s takes %u argument%s, so arg%u can hold anything", call->name, taken,
                         taken == 1 ? "" : "s", condition->argument);
        diagnostics_help(check->diags, "arguments are counted from arg0");
    }
    return check_width(check, rule, condition, call);
}

static int check_conditions_within_cap(struct check *check)
{
    LIST_EACH (each, check->rules) {
        const struct syscall *call = NULL;
        while (each->rule->condition && (call = syscall_set_next(each->calls, call))) {
            check->case_count++;
            if (check_condition(check, each->rule, each->rule->condition, call) < 0)
                break;
        }
        if (check->case_count > SYSCALL_CASE_CAP) {
            diagnostics_error(check->diags, each->rule->span,
                              "syscall conditions need more than %d tests", SYSCALL_CASE_CAP);
            return diagnostics_help(check->diags,
                                    "a condition counts once for each call that it covers; name "
                                    "fewer calls, or replace a list of values with a mask");
        }
    }
    return 0;
}

static const char *errno_text(struct arena *arena, int value)
{
    const char *name = errno_name_of(value);
    return name ? name : arena_printf(arena, "errno %d", value);
}

static void report_overlap(struct diagnostics *diags, const struct syscall_rule *earlier,
                           const struct syscall_rule *later, const struct syscall *call,
                           enum overlap overlap)
{
    const struct span span = earlier->span;
    const char *place = span.source
                            ? arena_printf(diags->arena, "%s:%u", span.source->name, span.line)
                            : "an earlier rule";
    if (overlap == OVERLAP_UNDECIDED) {
        diagnostics_error(diags, later->span,
                          "the conditions on %s here and in %s are too intricate to tell apart",
                          call->name, place);
        diagnostics_help(diags, "give both rules the same errno, or simplify their conditions");
        return;
    }
    diagnostics_error(diags, later->span, "%s is denied with %s here, but with %s in %s",
                      call->name, errno_text(diags->arena, later->errno_value),
                      errno_text(diags->arena, earlier->errno_value), place);
    diagnostics_help(diags, "give both rules the same errno, keep them apart with conditions, or "
                            "drop an inherited one with 'remove deny'");
}

static bool denies_clash(struct check *check, const struct checked_rule *earlier,
                         const struct checked_rule *later)
{
    if (earlier->rule->action != SYSCALL_DENY ||
        earlier->rule->errno_value == later->rule->errno_value)
        return false;
    struct syscall_set fewer = earlier->calls.call ? earlier->calls : later->calls;
    for (const struct syscall *call = NULL; (call = syscall_set_next(fewer, call));) {
        if (!syscall_set_has(earlier->calls, call) || !syscall_set_has(later->calls, call))
            continue;
        enum overlap overlap = conditions_overlap(earlier->rule->condition, later->rule->condition,
                                                  call, &check->overlap_steps_left);
        if (overlap != OVERLAP_NONE) {
            report_overlap(check->diags, earlier->rule, later->rule, call, overlap);
            return true;
        }
    }
    return false;
}

static void check_overlaps(struct check *check)
{
    LIST_EACH (later, check->rules) {
        if (later->rule->action != SYSCALL_DENY)
            continue;
        for (const struct checked_rule *earlier = check->rules.items; earlier < later; earlier++) {
            if (!denies_clash(check, earlier, later))
                continue;
            if (check->overlap_steps_left == 0)
                return;
            break;
        }
    }
}

/* Fails only where no rule allows the call outright; a rule that forbids it is reported here. */
static bool check_needed_call(struct check *check, const struct syscall *call)
{
    bool is_allowed = false;
    LIST_EACH (each, check->rules) {
        if (!syscall_set_has(each->calls, call))
            continue;
        if (each->rule->action != SYSCALL_ALLOW) {
            diagnostics_error(check->diags, each->rule->span,
                              "this rule stops %s, which starting a command needs", call->name);
            diagnostics_help(check->diags, "to choose what may run, use 'commands', or 'exec' and "
                                           "'noexec' under 'filesystem'");
            return true;
        }
        is_allowed |= !each->rule->condition;
    }
    return is_allowed;
}

static void check_command_can_start(struct check *check)
{
    static const char needed[][12] = {"execve", "read", "exit_group"};
    AUTO_BUFFER struct buffer missing = {0};
    for (size_t i = 0; i < COUNT_OF(needed); i++)
        if (!check_needed_call(check, syscall_by_name(needed[i])))
            buffer_printf(&missing, "%s%s", missing.length ? ", " : "", needed[i]);
    if (missing.length == 0)
        return;
    struct span span = check->rules.count ? check->rules.items[0].rule->span : (struct span){0};
    diagnostics_error(check->diags, span,
                      "no command can start unless these are allowed with any arguments: %s",
                      buffer_text(&missing));
    diagnostics_help(check->diags,
                     "add 'allow @default' under 'syscalls', or start from 'extends \"medium\"'");
}

int syscall_rules_check(const syscall_rule_list *rules, struct diagnostics *diags)
{
    AUTO_ARENA struct arena scratch = {0};
    struct check check = {.diags = diags, .overlap_steps_left = OVERLAP_STEP_CAP};
    size_t errors_before = diags->error_count;

    LIST_EACH (rule, *rules)
        LIST_PUSH(&scratch, check.rules, {rule, syscall_set_named(rule->name)});
    if (check_conditions_within_cap(&check) == 0)
        check_overlaps(&check);
    check_command_can_start(&check);
    return diags->error_count > errors_before ? -1 : 0;
}
