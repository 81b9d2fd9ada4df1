/*
 * A policy's `agent` block: how `sealcell agent` starts a program. It allows nothing, so it is no
 * part of the snapshot.
 */
#pragma once

#include "compiler/policy/policy.h"

/* A credential that is one way to give the agent its key. */
struct agent_key {
    const char *credential;
    string_list variables; /* that get its placeholder */
    unsigned layer;
    struct span span;
};

/* A file to make in the kept home if it is missing. */
struct agent_file {
    const char *path; /* relative to the home, and clean */
    const char *text; /* for agent_text_expand */
};

struct policy_agent {
    string_list command;         /* the program, then the arguments that go before the user's */
    string_list search;          /* more folders that may hold the program, as in a path rule */
    const char *install, *login; /* advice for the user; may be NULL */
    LIST(struct agent_key) keys; /* the preferred one first */
    LIST(struct agent_file) files;
};

enum expansion {
    EXPANSION_DONE,
    EXPANSION_LACKS_VARIABLE,
    EXPANSION_MALFORMED
};

/*
 * Appends `text` with each ${NAME} replaced by that variable, and each ${NAME: -N} by its last N
 * bytes. Values are escaped as in a JSON or TOML string. $${ stands for ${.
 */
enum expansion agent_text_expand(const char *text, char *const *environment, struct buffer *out);

/* NULL where the policy has no such credential, as after `remove credential`. */
const struct credential *agent_key_credential(const struct policy *policy,
                                              const struct agent_key *key);
