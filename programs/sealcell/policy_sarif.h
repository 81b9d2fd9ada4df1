/* The findings of `policy check` as a SARIF 2.1.0 log with one run. */
#pragma once

#include "policy-lang/diagnostics/diagnostics.h"

struct checked_policy {
    const char *name; /* as the caller gave it */
    struct diagnostics diags;
};

/* A finding that several policies share, as in a fragment, is given once. */
json_t *sarif_log(const struct checked_policy *checked, size_t count);
