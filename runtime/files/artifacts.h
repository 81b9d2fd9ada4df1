/* Taking the files that a request declares, and the policy allows, out of a finished workspace. */
#pragma once

#include "base/secret_scan.h"
#include "compiler/policy/policy.h"
#include "runtime/files/walk.h"

/* However they are escaped, the names must fit in one record of the log. */
enum {
    MAX_ARTIFACTS = 10000,
    MAX_ARTIFACT_PATH_BYTES = 1024 * 1024,
    MAX_ARTIFACT_PATTERN_LENGTH = 1024,
    MAX_ARTIFACT_PATTERNS = 256,
    MAX_MATCHING_SECONDS = 10
};

struct artifact_request {
    string_list patterns;
    const char *output; /* NULL: a new folder named for the task */
};

struct artifacts {
    const struct artifact_request *request;
    const char *path;    /* of the output folder */
    const char *new_dir; /* still to be made in `output`, or NULL */
    int output;
    json_t *taken; /* NULL if nothing was declared */
    struct skips skips;
};

#define ARTIFACTS_NONE ((struct artifacts){.output = -1})

/* Pins the output folder before the task can touch any name that leads to it. */
int artifacts_prepare(struct artifacts *artifacts, struct arena *arena,
                      const struct artifact_request *request, const char *task_id,
                      struct error *err);
/* After a failure to read or write one file, it still takes the others. */
int artifacts_take(struct artifacts *artifacts, int workspace, const struct policy *policy,
                   const struct secret_scan *secret_scan, struct error *err);
/* Lists every pattern as skipped. */
void artifacts_forgo(struct artifacts *artifacts, const char *reason);
/* Sets artifacts, artifacts_skipped and artifacts_dir, if any were declared. */
void artifacts_report(const struct artifacts *artifacts, json_t *object);
void artifacts_free(struct artifacts *artifacts);
