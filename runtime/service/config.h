/* The service's configuration: tenants, with their policies as they were when it was read. */
#pragma once

#include "compiler/policy/policy.h"

enum {
    MAX_CONFIG_SIZE = 4 * 1024 * 1024,
    MAX_TENANTS = 1000,
    MAX_TENANT_LENGTH = 64,
    MAX_TENANT_POLICIES = 32
};

/* The memory of one reading. A later configuration shares it if a tenant keeps its old policies. */
struct config_memory {
    struct arena arena;
    size_t users;
};

struct tenant_policy {
    const char *tenant, *name;
    const char *backend, *monitor; /* the monitor is NULL unless the tenant has its own */
    struct policy *policy;         /* its own copy, with the ceiling and what the service trusts */
    struct config_memory *memory;  /* that the policy was read into */
};

struct service_config {
    struct config_memory *memory;
    /*
     * The file's own members, with defaults filled in and quantities as numbers. Each tenant's
     * `policies` is an array of {name, sha256, backend, limits, has_network, has_credentials}, with
     * `image` if the policy has one.
     */
    json_t *settings;
    char sha256[SHA256_HEX_SIZE]; /* of the file; empty without one */
    LIST(struct tenant_policy) policies;

    /* What a reload could not apply. */
    json_t *stale;              /* why, by tenant */
    const char *settings_error; /* of the service's own members; or NULL */
    json_t *seen_hashes;        /* in a file that was rejected as a whole, as a set; or NULL */
};

/* What stands in for a file: one tenant, who is the service's own user. Each may be NULL. */
struct sole_tenant {
    const char *policy, *backend, *pool;
    const string_list *with;
    const char *token_sha256;
};

/*
 * Each checks that every policy can be enforced here, with `own_files` and all the policies' files
 * denied to its tasks. Call config_free either way.
 *
 * `previous` is NULL except for a reload. Then a tenant that has a fault keeps its previous
 * settings and policies, or is left out if it is new. Its tokens are always those that the file
 * lists now.
 */
int config_read(const char *path, string_list own_files, const struct service_config *previous,
                struct service_config *out, struct error *err);
int config_make_up(const struct sole_tenant *sole, string_list own_files,
                   const struct service_config *previous, struct service_config *out,
                   struct error *err);
void config_free(struct service_config *config);
/*
 * After a failed reload, removes the tokens whose hashes are no longer in the rejected file, since
 * removing one is an easy way to break JSON. Returns a new array of their fingerprints.
 */
json_t *config_withdraw_tokens(struct service_config *config,
                               const struct service_config *rejected);

const struct tenant_policy *config_find_policy(const struct service_config *config,
                                               const char *tenant, const char *name);
json_t *config_tenant(const struct service_config *config, const char *name); /* borrowed */
/* The settings for the audit log, where each token's hash is cut to a fingerprint. */
json_t *config_describe(const struct service_config *config);
