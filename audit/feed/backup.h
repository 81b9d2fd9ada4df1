/* Copying the log while tasks run. */
#pragma once

#include "audit/verify/verify.h"

struct backup_request {
    const char *state_dir;
    const char *dir; /* made if need be; it gets the folder `audit`, whole or not at all */
    bool with_key;
};

/* `out` is the verdict on the copy, which is kept only if it is sound. */
int audit_backup(const struct backup_request *request, struct verdict *out, struct error *err);
