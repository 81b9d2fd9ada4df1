/* Trust files (C2SP tlog-policy): the logs and witnesses that count, and what makes a quorum. */
#pragma once

#include "audit/format/checkpoint.h"

#define NEVER INT64_MAX /* the time of a cosignature, or of a quorum, that is not there */

enum {
    MAX_TRUST_FILE_SIZE = 1024 * 1024,
    MAX_TRUSTED_LOGS = 4096,
    MAX_WITNESSES = 64,
    MAX_WITNESS_GROUPS = 64,
    MAX_TRUST_NODES = MAX_WITNESSES + MAX_WITNESS_GROUPS,
    NO_NODE = -1
};

/* A witness or a group. Each is in at most one group, which comes later in the list. */
struct trust_node {
    const char *name;
    int group;        /* its index, or NO_NODE */
    size_t threshold; /* of a group; 0 for a witness */
    struct verifier_key key;
    const char *url; /* may be NULL */
};

struct trust_policy {
    verifier_key_list logs;
    LIST(struct trust_node) nodes;
    int quorum; /* a node's index, or NO_NODE for "quorum none" */
};

/* An error names the line. */
int trust_policy_parse(struct arena *arena, const char *text, struct trust_policy *out,
                       struct error *err);
int trust_policy_read(struct arena *arena, const char *path, struct trust_policy *out,
                      struct error *err);

/* For each node, in seconds since 1970, when it had witnessed a checkpoint; or NEVER. */
struct witness_times {
    int64_t of[MAX_TRUST_NODES];
};

/* Checks the cosignatures of the policy's witnesses on a note that checkpoint_parse accepts. */
int trust_policy_check_note(const struct trust_policy *policy, const char *note,
                            struct witness_times *out, struct error *err);
/* When the quorum was first met, or NEVER; 0 for "quorum none". Fills in the groups' times. */
int64_t trust_policy_quorum_time(const struct trust_policy *policy, struct witness_times *times);
