/* Which credentials one request gets, and what it spends of their budgets. */
#pragma once

#include "programs/proxy/credentials/credential.h"
#include "programs/proxy/evidence/evidence.h"
#include "runtime/http/head.h"

struct injection {
    struct held_credential *credential;
    bool was_asked_for; /* the request carries its placeholder */
    const char *header;
    struct slice before, filling, after; /* the header's value */
    struct decision *decision;
};

/* Set the first two, and leave the rest zeroed. Every refusal goes into the evidence. */
struct injections {
    struct credential_set *credential_set;
    struct evidence *evidence;
    struct injection *items;
    size_t count;
    struct buffer path; /* as it was judged */
    char subject[MAX_METHOD_LENGTH + 1 + ENDPOINT_TEXT_SIZE];
};

/* Refuses a request over plain HTTP that carries a placeholder. */
int injections_check_plain(struct injections *injections, const struct http_head *request,
                           const struct endpoint *to, struct problem *problem);
/* Judges a request on an intercepted connection, and charges its head. */
int injections_decide(struct injections *injections, const struct http_head *request,
                      struct slice path, const struct endpoint *to, struct problem *problem);
/* Charges bytes before they are passed on. */
int injections_charge(struct injections *injections, uint64_t sent, uint64_t received,
                      struct problem *problem);
/* Whether the request's own field of this name gives way to a credential's. */
bool injections_replace(const struct injections *injections, struct slice field_name);
void injections_clear(struct injections *injections);
