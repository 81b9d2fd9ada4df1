/* Handing a log to a new key. */
#pragma once

#include "audit/format/key.h"
#include "audit/store/log.h"

struct rotated {
    struct verifier_key old_key, new_key;
    uint64_t seq;
};

int audit_rotate(struct audit_log *log, struct rotated *out, struct error *err);
