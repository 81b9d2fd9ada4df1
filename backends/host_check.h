/* Tries each mechanism that the backends rest on, and leaves nothing behind. */
#pragma once

#include "base/memory.h"

enum diagnosis_status {
    DIAGNOSIS_OK,
    DIAGNOSIS_LIMITED, /* it works, at a cost */
    DIAGNOSIS_MISSING
};

struct diagnosis {
    const char *name;
    enum diagnosis_status status;
    const char *detail;
    const char *remedy; /* may be NULL */
};

typedef LIST(struct diagnosis) diagnosis_list;

/* A missing mechanism, from an error whose message may go on with "; " and a remedy. */
struct diagnosis diagnosis_from_error(struct arena *arena, const char *name,
                                      const struct error *err);
