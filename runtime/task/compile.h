/* From a policy to a plan for one backend on this host. */
#pragma once

#include "backends/backend.h"
#include "runtime/request/request.h"

struct compiled {
    const struct backend *backend;
    struct backend_host *host; /* may be set after a failure too; compiled_leave lets go of it */
    const char *state_dir;
    struct image *image;     /* held in the store until compiled_leave; may be NULL */
    struct etc_view *etc;    /* the same */
    const struct plan *plan; /* set after a failure too, if a task can fail on it with a record */
};

/*
 * `backend_name` may be NULL, for the weakest that the policy allows, and so may `input`. Where a
 * rule is at fault, the error only sums up `diags`.
 */
int compile_for_host(struct arena *arena, const struct policy *policy,
                     const struct limit limits[LIMIT_COUNT], const char *backend_name,
                     const struct inputs *inputs, struct compiled *out, struct diagnostics *diags,
                     struct error *err);
/* The same for a request, which narrows the policy. Its command, if it has one, must be allowed. */
int compile_request(struct arena *arena, const struct policy *policy, const char *backend_name,
                    const struct request *request, struct compiled *out, struct diagnostics *diags,
                    struct error *err);
void compiled_leave(struct compiled *compiled);

/* Kubernetes puts a pod's service-account token here, and container engines their secrets. */
void compile_protect_container_secrets(struct arena *arena, const struct policy *policy,
                                       struct plan_target *target);
