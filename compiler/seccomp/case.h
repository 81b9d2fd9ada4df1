/*
 * Reduces a comparison to cases: tests of the form (argument & mask) == value. Only the bits that
 * the kernel reads from the argument take part.
 */
#pragma once

#include "compiler/seccomp/rule.h"
#include "compiler/seccomp/table.h"

/* The values for which (argument & mask) == value. */
struct syscall_case {
    uint64_t mask, value;
};

struct syscall_cases {
    bool inverted; /* the comparison holds where no case does */
    size_t count;
    struct syscall_case items[64]; /* disjoint, and no mask is 0 */
};

/* The bits of the comparison's argument that the kernel reads. */
uint64_t comparison_read_bits(const struct condition *comparison, const struct syscall *call);
/* Its value, where a negative number such as AT_FDCWD is cut to the argument's width. */
uint64_t comparison_value(const struct condition *comparison, const struct syscall *call);
void comparison_cases(const struct condition *comparison, const struct syscall *call,
                      struct syscall_cases *out);
