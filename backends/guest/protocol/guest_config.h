/* The guest config: all that a guest is told about its task, serialised. It holds no secret. */
#pragma once

#include "backends/backend.h"

enum {
    GUEST_CONFIG_CAP = 16 * 1024 * 1024
};

/* `spec->plan` is the guest's half, and `spec->environment` is set. */
void guest_config_encode(const struct sandbox_spec *spec, struct buffer *out);
/*
 * Each of `stdio` is decoded as -1 for the terminal, or else 0. `egress_listeners` and `interrupt`
 * are -1.
 */
int guest_config_decode(struct arena *arena, const void *bytes, size_t length,
                        struct sandbox_spec *out, struct error *err);
