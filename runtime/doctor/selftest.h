/* Runs a tiny task under each built-in profile, on each backend that is strong enough for it. */
#pragma once

#include "compiler/plan/plan.h"

enum selftest_status {
    SELFTEST_WORKS,
    SELFTEST_WEAKENED,
    SELFTEST_REFUSED,
    SELFTEST_UNAVAILABLE /* this version has no such backend */
};

struct selftest {
    const char *profile, *backend;
    bool is_default;     /* what a plain `sealcell run` uses */
    const char *monitor; /* NULL unless it is another than the host's choice */
    enum selftest_status status;
    struct error error;
    string_list works_with; /* after a refusal: the `accept` lines with which it did run */
    LIST(struct weakening) weakened;
};

typedef LIST(struct selftest) selftest_list;

/*
 * The tasks use a temporary state folder, which $SEALCELL_STATE names from then on. It is removed,
 * unless a task's cleanup failed and `recover` needs it.
 */
int selftests_run(struct arena *arena, selftest_list *selftests, struct error *err);
