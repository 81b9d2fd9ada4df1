/*
 * Who sent a request to the service, as records show it: {token, peer}. `token` is the start of the
 * token's hash. `peer` is {uid, pid} on a Unix socket, and {address} on TCP.
 */
#pragma once

#include "base/json.h"

enum {
    TOKEN_FINGERPRINT_DIGITS = 8
};

/* The frontend is not relied on, so this returns a new copy only if the shape is right, or NULL. */
json_t *caller_checked(json_t *given);
