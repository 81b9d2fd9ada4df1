/* Judging where a task may connect. Nothing here opens a socket or asks a resolver. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

#include "compiler/policy/policy.h"

#define HOST_SIZE 254
#define HTTP_PORT 80
#define HTTPS_PORT 443

struct address {
    int family; /* AF_INET or AF_INET6 */
    unsigned char bytes[16];
};

/* Takes only the standard spellings. An IPv4-mapped address becomes the IPv4 one. */
bool address_parse(const char *text, struct address *out);
bool address_from_socket(const struct sockaddr *socket_address, struct address *out);
const char *address_format(const struct address *address, char out[INET6_ADDRSTRLEN]);
unsigned address_bits(const struct address *address);

struct address_range {
    struct address first; /* its bits past the prefix are ignored */
    unsigned prefix;
};

/* Takes "10.20.0.0/16", or one address. */
bool address_range_parse(const char *text, struct address_range *out);
bool address_range_holds(const struct address_range *range, const struct address *address);

enum address_class {
    ADDRESS_PUBLIC,
    ADDRESS_NON_PUBLIC, /* reachable only where an `at` names it */
    ADDRESS_METADATA,   /* a cloud's metadata service: never reachable */
};

/* An IPv6 address that embeds an IPv4 one is never public, and is metadata if that one is. */
enum address_class address_classify(const struct address *address);

/*
 * The one spelling of what a client named: lower case, no final dot or brackets, and any numeric
 * spelling ("0x7f.1", "2130706433") as the address that it means. False if it is no host at all.
 */
bool host_normalise(const char *text, size_t length, char out[HOST_SIZE]);
/* Why lower-case text is neither a name nor "*.name", as advice to a policy's author; or NULL. */
const char *host_pattern_fault(const char *pattern);
/*
 * "*.example.org" covers one or more whole labels before example.org, and "*" covers every name.
 * Neither covers an address, which could stand in for a denied name. `host` may be a pattern too.
 */
bool host_pattern_covers(const char *pattern, const char *host);

/* False where there are only denials. */
bool network_allows_any(const network_rule_list *rules);

/* These take a normalised host. A port of 0 stands for any, in a rule too. */
bool network_rule_covers(const struct network_rule *rule, const char *host, uint16_t port);
/* Whether the address is public, or the rule's `at` opens it. */
bool network_rule_reaches(const struct network_rule *rule, const struct address *address);
/* A denial of the host, or of its address if that is given; or NULL. */
const struct network_rule *network_denial(const network_rule_list *rules, const char *host,
                                          uint16_t port, const struct address *address);
/* In these two a method rule counts, since its requests need a connection. */
bool network_allows_host(const network_rule_list *rules, const char *host, uint16_t port);
/* Whether that host and port may be reached at this address. */
bool network_allows_address(const network_rule_list *rules, const char *host, uint16_t port,
                            const struct address *address);

/* Appends the rule as a policy would write it. */
void network_rule_format(const struct network_rule *rule, struct buffer *out);
/* Appends an http or https URL, without the port if that is the scheme's own. */
void url_append(struct buffer *out, bool is_plain_http, const char *host, uint16_t port,
                const char *path);
/*
 * Appends network { RULE }, with an `at` for the address if that is given and is not public. False,
 * appending nothing, where no line could allow it.
 */
bool network_append_line(struct buffer *out, struct network_rule rule,
                         const struct address *address);
/* The same for all TCP to a host and port. For a port of 0 it names 443. */
bool network_append_allowing_line(struct buffer *out, const char *host, uint16_t port,
                                  const struct address *address);
