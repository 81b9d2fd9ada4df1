/* Asking what a policy lets a task do, without running one. Nothing here opens a socket. */
#pragma once

#include "compiler/plan/plan.h"
#include "compiler/resolve/query.h"

/* A path rule, with "~" and links resolved on this host. */
struct placed_rule {
    const char *path;
    const struct path_rule *rule;
    bool exists;
};

/* A policy, lowered once for any number of queries. */
struct query_model {
    const struct plan *plan; /* only its files, network and syscalls */
    LIST(struct placed_rule) paths;
    struct diagnostics obstacles; /* why `run` would refuse the policy on this host */
    /* Whether git tracks a path of the target's input. `top` is the folder above it, or the path
     * itself, that a rule matches. With NULL, nothing is tracked. */
    bool (*is_tracked)(void *tracker, const char *top, const char *path);
    void *tracker;
};

/*
 * `target` may be NULL, for the policy's own isolation on a host that has all it needs. There is a
 * model even where the policy could not run.
 */
const struct query_model *query_model_build(struct arena *arena, const struct policy *policy,
                                            const struct plan_target *target);

enum answer_verdict {
    ANSWER_DENIED,
    ANSWER_ALLOWED,
    ANSWER_UNKNOWN
};

struct answer {
    enum answer_verdict verdict;
    const char *rule; /* as a policy would write it; NULL where no rule decides */
    struct span span;
    const char *reason; /* where no rule decides, what does */
    const char *mechanism;
    const char *remedy; /* for a denial, the policy line that would allow it, or NULL */
    const char *note;   /* what else the answer depends on, or NULL */

    const char *path;        /* where a file's path leads */
    bool is_missing;         /* nothing is there now; the verdict is for when something is */
    bool is_allowed_if_made; /* denied only because an optional rule's path is missing */
    bool depends_on_dns;
    const char *credential; /* the name of one that the request gets */
    bool lacks_credential;  /* the request gets none, though its host has one */
    int errno_value;        /* of a denied syscall; 0 where it feigns success, or kills */
    bool kills;
};

struct answer query_answer(struct arena *arena, const struct query_model *model,
                           const struct query *query);
const char *answer_verdict_name(enum answer_verdict verdict);
/* The deciding rule with its place, or the reason, for people to read. */
const char *answer_grounds(struct arena *arena, const struct answer *answer);

/* Reports an error at each `expect` line that does not hold, or that cannot be told. */
void query_check_expectations(const struct query_model *model, struct diagnostics *diags);
