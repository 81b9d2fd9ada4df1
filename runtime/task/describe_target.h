/* A backend's target, for answering queries. Unlike a probe it needs no backend that works here. */
#pragma once

#include "compiler/plan/plan.h"

/* `backend_name` may be NULL, for the policy's isolation. Opens no socket and starts no monitor. */
int describe_target(struct arena *arena, const struct policy *policy, const char *backend_name,
                    struct plan_target *out, struct error *err);
