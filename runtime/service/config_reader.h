/* Reads and checks the parts of a configuration: tokens, and a tenant with its policies. */
#pragma once

#include "runtime/service/config.h"

struct config_reader {
    struct service_config *config;
    const char *dir; /* that relative paths start from; NULL without a file */
    const string_list *with;
    string_list *own_files;                /* each once */
    json_t *seen_tokens;                   /* false for one that is given twice */
    const struct service_config *previous; /* NULL unless it is a reload */
    struct arena *arena;
    struct error *err;
};

/* Sets `key` of `out` to an array of the valid hashes, even if it fails. */
int config_read_tokens(const struct config_reader *reader, const json_t *given, const char *key,
                       json_t *out);
/* Call it once every token has been read. */
void config_drop_repeated_tokens(const struct config_reader *reader, json_t *tokens);
void config_add_own_files(const struct config_reader *reader, string_list paths);

/* Puts the tenant's settings in `out`, and adds its policies to the configuration. */
int config_read_tenant(const struct config_reader *reader, const char *name, const json_t *given,
                       json_t *out);
/* Fails if this host cannot enforce one of the policies that were just read for the tenant. */
int config_check_tenant(const struct config_reader *reader, const char *name);
