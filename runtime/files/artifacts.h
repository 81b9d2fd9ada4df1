/* Taking the files that a request declares, and the policy allows, out of a finished workspace. */
#pragma once

#include "base/secret_scan.h"
#include "compiler/policy/policy.h"
#include "runtime/files/artifact_output.h"

/* However they are escaped, the names must fit in one record of the log. */
enum {
    MAX_ARTIFACTS = 10000,
    MAX_ARTIFACT_PATH_BYTES = 1024 * 1024,
    MAX_ARTIFACT_PATTERN_LENGTH = 1024,
    MAX_ARTIFACT_PATTERNS = 256,
    MAX_MATCHING_SECONDS = 10,
    ARTIFACT_RULES_VERSION = 2 /* a recording without one follows the first rules */
};

struct artifact_request {
    string_list patterns;
    const char *output; /* NULL: a new folder named for the task */
    /* To replay a recording that was made when no link and no mention of a key was kept. */
    bool follows_first_rules;
};

struct artifacts {
    const struct artifact_request *request;
    const char *path; /* of the output folder */
    struct artifact_output output;
    json_t *taken; /* NULL if nothing was declared */
    struct skips skips;
    string_list hidden;       /* sorted: the paths in a project that the task did not get */
    bool is_sync_cut;         /* the workspace is a copy, and may have a sync's unfinished file */
    uint64_t withheld;        /* how many declared files were */
    struct error withholding; /* says so, if any was */
};

#define ARTIFACTS_NONE ((struct artifacts){.output.dir = -1})

/* Pins the output folder before the task can touch any name that leads to it. */
int artifacts_prepare(struct artifacts *artifacts, struct arena *arena,
                      const struct artifact_request *request, const char *task_id,
                      const char *input_dir, struct error *err);
/*
 * `seen_as` is the workspace's path for the task. After a failure to read or write one file, it
 * still takes the others. Withholding a file is no failure of this function: see `withheld`.
 */
int artifacts_take(struct artifacts *artifacts, int workspace, const char *seen_as,
                   const struct policy *policy, const struct secret_scan *secret_scan,
                   struct error *err);
/* A phrase for a reason in a list of skips. */
const char *artifacts_explain_skip(const char *reason);
/* Lists every pattern as skipped. */
void artifacts_forgo(struct artifacts *artifacts, const char *reason);
/* Sets artifacts, artifacts_skipped and artifacts_dir, if any were declared. */
void artifacts_report(const struct artifacts *artifacts, json_t *object);
void artifacts_free(struct artifacts *artifacts);
