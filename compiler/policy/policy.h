/*
 * The resolved policy: `extends`, `remove` and --with applied, and every name checked. It holds no
 * look-up of the host, so "~/" is unexpanded. It lives in the arena that loaded it.
 */
#pragma once

#include "base/digest.h"
#include "compiler/policy/limit.h"
#include "compiler/seccomp/rule.h"

#define MAX_POLICY_RULES 50000    /* in all its files; each item of a list counts */
#define MAX_POLICY_CHAIN_DEPTH 16 /* files, through `extends` and `within` */
#define MAX_POLICY_FILES 64
#define MAX_POLICY_BYTES ((size_t)4 * 1024 * 1024) /* in all its files */
#define MAX_CONDITION_TERMS 256                    /* names and numbers in one condition */

enum isolation {
    ISOLATION_PROCESS,
    ISOLATION_NAMESPACE,
    ISOLATION_GVISOR,
    ISOLATION_MICROVM
};
const char *isolation_name(enum isolation isolation);

enum threat {
    THREAT_UNSTATED,
    THREAT_LOW,
    THREAT_MEDIUM,
    THREAT_HIGH,
    THREAT_CRITICAL
};
const char *threat_name(enum threat threat); /* NULL for THREAT_UNSTATED */
enum isolation threat_least_isolation(enum threat threat);

enum path_access {
    PATH_READ,
    PATH_EXEC,
    PATH_WRITE,
    PATH_DENY,
    PATH_READONLY /* only in `readonly_paths` */
};
const char *path_access_name(enum path_access access);

struct path_rule {
    enum path_access access;
    const char *path; /* absolute, "~" or under "~/"; no ".", ".." or doubled or final slash */
    bool optional;
    struct span span;
};

enum workspace_access {
    WORKSPACE_DENY,
    WORKSPACE_DENY_UNTRACKED,
    WORKSPACE_ALLOW,
    WORKSPACE_READONLY
};

/* See workspace_rules.h. */
struct workspace_rule {
    enum workspace_access access;
    const char *pattern; /* relative to the workspace */
    struct span span;
};

struct command_rule {
    bool allow;
    const char *program; /* a name, or an absolute path */
    struct span span;
};

struct env_rule {
    const char *name;
    const char *value; /* NULL: passed from the caller */
    struct span span;
};

typedef LIST(struct env_rule) env_rule_list;

/* One for each host, port, range, method and URL that a line names. */
struct network_rule {
    const char *host; /* lower case, no final dot; a name, "*.name", "*" or an IP address */
    uint16_t port;    /* in a denial, 0 for all */
    const char *at;   /* "10.20.0.0/16", or NULL for public addresses */
    struct span span;
    bool is_denial;
    /* A method rule allows only such requests. In any other rule, `method` is NULL. */
    const char *method, *path;
    bool is_plain_http;
};

typedef LIST(struct network_rule) network_rule_list;

/* A port of the task's that may be published on the host's loopback. */
struct listen_rule {
    uint16_t port;
    struct span span;
};

struct request_rule {
    const char *method; /* upper case */
    const char *host;   /* as in a network rule */
    uint16_t port;
    const char *path; /* a pattern that starts with "/" */
    struct span span;
};

struct credential_source {
    const char *kind;  /* "env", "file" or "command" */
    string_list words; /* the variable, the path, or the program and its arguments */
};

struct credential_header {
    const char *name;       /* lower case */
    const char *value;      /* "{}" stands for the secret */
    const char *basic_user; /* for `basic "USER"`: "{}" is then base64 of USER:secret; else NULL */
};

struct credential {
    const char *name; /* lower case */
    struct credential_source source;
    struct credential_header header;
    LIST(struct request_rule) allowed;
    struct limit requests;
    struct limit size;    /* bytes, both ways, of the requests that carry it */
    string_list revoke;   /* the program and its arguments; empty for none */
    struct limit refresh; /* how often a command source is run again, in milliseconds */
    bool has_stable_placeholder;
    struct span span;
};

typedef LIST(struct credential) credential_list;

/* What a service trusts, for any of its tenants. No task may read the files, or change either. */
struct service_assets {
    string_list files;
    credential_list credentials;
};

struct artifact_rule {
    const char *pattern; /* relative to the workspace */
    struct span span;
};

typedef LIST(struct artifact_rule) artifact_rule_list;

/* A policy named by `within`. */
struct ceiling {
    const struct policy *policy; /* NULL where a snapshot was restored: it has only the digest */
    struct span span;
    const char *sha256;
    bool is_tenants; /* a service's configuration set it, and no line of the policy */
};

/* An `expect` line. It is no part of the snapshot. */
struct expectation {
    bool allow;
    const struct query *query;
    struct span span;
};

/* A line that is present or not. */
struct policy_flag {
    bool set;
    struct span span;
};

/* A rule that one file states twice. */
struct repeated_rule {
    struct span first, again;
};

typedef LIST(struct repeated_rule) repeated_rule_list;

/* Each list is free of duplicates, in an order that does not depend on how it was written. */
struct policy {
    const char *name;
    enum threat threat;
    struct span threat_span;
    enum isolation isolation;
    struct span isolation_span;

    LIST(struct path_rule) paths;
    LIST(struct path_rule) readonly_paths; /* they grant nothing, and only take writing away */
    LIST(struct workspace_rule) workspace;
    struct policy_flag noexec_workspace, noexec_tmp;
    struct policy_flag forbids_project;
    /* Each lifts only a project's built-in protection, from its matches and all beneath them. */
    artifact_rule_list project_allows;
    LIST(struct command_rule) commands;
    syscall_rule_list syscalls;
    env_rule_list env;
    struct limit limits[LIMIT_COUNT];
    struct policy_flag output_kills;
    struct policy_flag digest_command;
    struct policy_flag allows_clipboard;
    struct policy_flag accept_weaker_limits, accept_weaker_isolation, accept_emulation;

    const char *image; /* NULL: the host's system folders */
    struct span image_span;
    struct policy_flag writable_image, appears_as_root;
    network_rule_list network;
    LIST(struct listen_rule) listens;
    credential_list credentials;
    artifact_rule_list artifacts;
    artifact_rule_list artifact_releases; /* files that may leave although they hold a key */
    struct limit artifact_size;
    LIST(struct ceiling) within;
    LIST(struct expectation) expectations;

    repeated_rule_list repeats; /* for the lints; no part of the snapshot */
    bool ends_all_tls;          /* for a recording or a replay; no part of the snapshot */
    bool workspace_is_home;     /* a cell's request asks for it; no part of the snapshot */
    string_list files;          /* that it was read from; no part of the snapshot */
    bool is_tied_to_host; /* a copy of those files, kept in their folders, would not load elsewhere
                           */
    string_list other_images;      /* that a request may choose; no part of the snapshot */
    struct service_assets service; /* no part of the snapshot */
    const char *executor; /* for a cell, that program on the host; no part of the snapshot */
    const struct policy_agent *agent; /* see agent.h; may be NULL; no part of the snapshot */
    const char *monitor;   /* a tenant's, for a microVM, or NULL; no part of the snapshot */
    const char *kept_home; /* the grant that --home names, or NULL; no part of the snapshot */

    const char *snapshot; /* canonical JSON */
    char sha256[SHA256_HEX_SIZE];
};

/* Appends a rule as a policy would write it. */
void syscall_rule_format(const struct syscall_rule *rule, struct buffer *out);
/* Appends text as a policy's string literal, quotes included. */
void policy_append_string(struct buffer *out, const char *text);
