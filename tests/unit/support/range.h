/* cmocka 1 and 2 have no range assertion in common that compiles without a warning. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* Both ends are included, and all three are compared as unsigned. */
#define assert_between(value, least, most)                                                         \
    do {                                                                                           \
        const uintmax_t range_[] = {(uintmax_t)(least), (uintmax_t)(value), (uintmax_t)(most)};    \
        if (range_[1] < range_[0] || range_[1] > range_[2])                                        \
            fail_msg("%ju is not between %ju and %ju", range_[1], range_[0], range_[2]);           \
    } while (0)
