/* Whether some arguments satisfy two conditions at once. */
#pragma once

#include "compiler/seccomp/case.h"

enum overlap {
    OVERLAP_NONE,
    OVERLAP_FOUND,
    OVERLAP_UNDECIDED /* the steps ran out */
};

/* A NULL condition always holds. The search takes its steps from `steps_left`. */
enum overlap conditions_overlap(const struct condition *first, const struct condition *second,
                                const struct syscall *call, size_t *steps_left);
