/* A profile compares whole registers; a policy compares the bits that the kernel reads. */
#include <inttypes.h>

#include "compiler/import/importer.h"
#include "compiler/seccomp/case.h"

enum truth {
    NEVER,
    SOMETIMES,
    ALWAYS
};

const struct condition *condition_join(struct arena *arena, bool either,
                                       const struct condition *left, const struct condition *right)
{
    if (!left)
        return right;
    struct condition *joined = arena_alloc(arena, sizeof *joined);
    *joined = (struct condition){either ? CONDITION_OR : CONDITION_AND, left, right};
    return joined;
}

static int read_comparison(struct importer *importer, const json_t *argument, struct condition *out)
{
    struct error *err = importer->err;
    static const char *const known[] = {"index", "value", "valueTwo", "op", NULL};
    static const char *const operators[] = {
        [COMPARE_EQ] = "SCMP_CMP_EQ", [COMPARE_NE] = "SCMP_CMP_NE", [COMPARE_LT] = "SCMP_CMP_LT",
        [COMPARE_LE] = "SCMP_CMP_LE", [COMPARE_GT] = "SCMP_CMP_GT", [COMPARE_GE] = "SCMP_CMP_GE",
    };
    uint64_t index = 0, value = 0, second = 0;
    if (fields_check(importer, argument, known) < 0 ||
        field_number(argument, "index", &index, err) < 0 ||
        field_number(argument, "value", &value, err) < 0 ||
        field_number(argument, "valueTwo", &second, err) < 0)
        return -1;
    if (index > 5)
        return error_set(err, "an argument's 'index' is from 0 to 5, not %" PRIu64, index);
    *out = (struct condition){.argument = (unsigned)index, .mask = UINT64_MAX, .value = value};
    const char *name = json_get_string(argument, "op");
    if (text_equal(name, "SCMP_CMP_MASKED_EQ")) {
        /* libseccomp masks both sides. */
        out->mask = value;
        out->value = second & value;
        return 0;
    }
    for (size_t i = 0; i < COUNT_OF(operators); i++) {
        out->comparison = (enum comparison_op)i;
        if (text_equal(name, operators[i]))
            return 0;
    }
    return name ? error_set(err, "unknown comparison '%s'", name)
                : error_set(err, "an argument needs an 'op', such as SCMP_CMP_EQ");
}

static enum truth fit_to_width(struct importer *importer, const struct import_rule *rule,
                               struct condition *comparison)
{
    uint64_t read = comparison_read_bits(comparison, rule->call);
    uint64_t value = comparison_value(comparison, rule->call);
    comparison->value = value & read;
    if (comparison->mask != UINT64_MAX)
        comparison->mask &= read;
    if (value <= read)
        return SOMETIMES;
    import_note(importer, "changed",
                "0x%" PRIx64 " is wider than the %u bits that the kernel reads of arg%u of %s",
                value, syscall_argument_bits(rule->call, comparison->argument),
                comparison->argument, rule->call->name);
    /* An equality could mean its low bits, or nothing at all: take whichever denies more. */
    bool allows = rule->outcome.action == SYSCALL_ALLOW;
    if (comparison->comparison == COMPARE_EQ)
        return allows ? NEVER : SOMETIMES;
    if (comparison->comparison == COMPARE_NE)
        return allows ? SOMETIMES : ALWAYS;
    return comparison->comparison == COMPARE_LT || comparison->comparison == COMPARE_LE ? ALWAYS
                                                                                        : NEVER;
}

int import_arguments(struct importer *importer, const json_t *arguments, struct import_rule *rule)
{
    size_t count = json_array_size(arguments);
    if (count > MAX_ENTRY_ARGUMENTS)
        return error_set(importer->err, "more 'args' than the cap of %d", MAX_ENTRY_ARGUMENTS);
    struct condition *comparisons = arena_alloc(importer->arena, count * sizeof *comparisons);
    /* Once any index repeats, runc makes each comparison a rule of its own. */
    bool either = false, seen[6] = {0};
    for (size_t i = 0; i < count; i++) {
        if (read_comparison(importer, json_array_get(arguments, i), &comparisons[i]) < 0)
            return -1;
        either |= seen[comparisons[i].argument];
        seen[comparisons[i].argument] = true;
    }
    for (size_t i = 0; i < count; i++) {
        enum truth truth = fit_to_width(importer, rule, &comparisons[i]);
        if (truth == SOMETIMES) {
            rule->condition =
                condition_join(importer->arena, either, rule->condition, &comparisons[i]);
        } else if (truth == (either ? ALWAYS : NEVER)) {
            rule->condition = NULL;
            return either;
        }
    }
    return !either || rule->condition;
}
