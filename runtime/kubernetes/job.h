/* A task as a Kubernetes Job. The request and the policy's files travel in a Secret. */
#pragma once

#include "runtime/request/request.h"

#define JOB_DEFAULT_IMAGE "example.org/sealcell:" SEALCELL_VERSION

struct kubernetes_job {
    const char *request_text;
    const struct request *request; /* parsed from it */
    const struct policy *policy;
    const char *policy_reference; /* as given to policy_load, with these lines: */
    string_list with;
    const char *backend; /* NULL: the policy's */
    struct limit limits[LIMIT_COUNT];
    const char *image, *namespace;
    const char *artifacts_claim; /* may be NULL */
    uint64_t wait_ms, keep_ms;
};

/* Returns a new List of the Job and its Secret, or NULL if the task could not run as a Job. */
json_t *job_manifest(struct arena *arena, const struct kubernetes_job *job, struct error *err);
