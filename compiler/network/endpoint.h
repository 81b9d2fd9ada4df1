/* A normalised host with a port, and the places where HTTP names one. */
#pragma once

#include "base/slice.h"
#include "compiler/network/destination.h"

#define ENDPOINT_TEXT_SIZE (HOST_SIZE + 8)

struct endpoint {
    char host[HOST_SIZE];
    uint16_t port;
};

/* "host", "host:port" or "[::1]:port". */
bool endpoint_parse(struct slice authority, uint16_t default_port, struct endpoint *out);
bool endpoint_equal(const struct endpoint *left, const struct endpoint *right);
const char *endpoint_format(const struct endpoint *endpoint, char out[ENDPOINT_TEXT_SIZE]);
bool request_rule_covers(const struct request_rule *rule, const struct endpoint *endpoint);
/* Whether a rule can be written for just this method and normalised path. */
bool request_rule_could_name(struct slice method, const char *path);

struct request_target {
    struct slice authority;   /* empty unless the target is a whole URL */
    struct endpoint endpoint; /* what the authority names */
    struct slice path;        /* starts with "/", or is "*" */
    struct slice query;       /* with its "?", or empty */
};

/* Takes a path, "*", or a URL whose scheme is https if `is_secure` and otherwise http. */
bool request_target_parse(struct slice text, bool is_secure, struct request_target *out);
