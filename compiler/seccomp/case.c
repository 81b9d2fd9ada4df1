#include "compiler/seccomp/case.h"

uint64_t comparison_read_bits(const struct condition *comparison, const struct syscall *call)
{
    return UINT64_MAX >> (64 - syscall_argument_bits(call, comparison->argument));
}

uint64_t comparison_value(const struct condition *comparison, const struct syscall *call)
{
    uint64_t read = comparison_read_bits(comparison, call);
    bool is_negative = (comparison->value | (read >> 1)) == UINT64_MAX;
    return is_negative ? comparison->value & read : comparison->value;
}

static void always(struct syscall_cases *out)
{
    out->inverted = true;
}

static void equal_to(uint64_t mask, uint64_t value, struct syscall_cases *out)
{
    if (value & ~mask)
        return;
    if (mask == 0)
        always(out);
    else
        out->items[out->count++] = (struct syscall_case){mask, value};
}

/*
 * Expresses "below `bound`" as masked equalities, one for each set bit of the bound. A smaller
 * number equals the bound in all the bits above some set bit, and has a zero at that bit.
 */
static void below(uint64_t mask, uint64_t bound, struct syscall_cases *out)
{
    if (bound > mask) {
        always(out);
        return;
    }
    uint64_t higher = 0;
    for (uint64_t bit = UINT64_C(1) << 63; bit; higher |= bit, bit >>= 1) {
        if (!(bound & bit))
            continue;
        out->items[out->count++] = (struct syscall_case){(higher | bit) & mask, bound & higher};
        if (!(mask & bit))
            return; /* no masked value can have this bit, so there are no more cases */
    }
}

void comparison_cases(const struct condition *comparison, const struct syscall *call,
                      struct syscall_cases *out)
{
    uint64_t mask = comparison->mask & comparison_read_bits(comparison, call);
    uint64_t value = comparison_value(comparison, call);
    enum comparison_op kind = comparison->comparison;

    out->inverted = false;
    out->count = 0;
    if (kind == COMPARE_EQ || kind == COMPARE_NE)
        equal_to(mask, value, out);
    else if (kind == COMPARE_LT || kind == COMPARE_GE)
        below(mask, value, out);
    else if (value == UINT64_MAX)
        always(out);
    else
        below(mask, value + 1, out);
    if (kind == COMPARE_NE || kind == COMPARE_GE || kind == COMPARE_GT)
        out->inverted = !out->inverted;
}
