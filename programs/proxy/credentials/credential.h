/* The task's credentials, and every form of their secrets. */
#pragma once

#include "base/json.h"
#include "compiler/network/endpoint.h"
#include "programs/proxy/credentials/scrub.h"

struct held_credential {
    const char *name, *placeholder;
    const char *header;
    struct slice before, after;        /* the header's value, around `filling` */
    struct slice secret, filling;      /* in guarded memory */
    const char *basic_prefix;          /* "USER:" for `basic "USER"`; else NULL */
    bool is_whole_login;               /* the secret is user:password, or its base64 */
    LIST(struct request_rule) allowed; /* with normalised paths */
    uint64_t requests_left, bytes_left;
};

/* A zeroed set is empty. */
struct credential_set {
    LIST(struct held_credential) credentials;
    struct scrub_set secrets;
    struct scrub_set basic_values; /* only kept here; replies are not searched for them */
    size_t basic_forms;
};

/* `description` is one of the set-up's credentials, and must outlast the set. */
int credential_set_add(struct credential_set *credential_set, struct arena *arena,
                       const json_t *description, struct slice secret, struct error *err);
/* Later requests get the new secret. Replies are still scrubbed of the old one. */
int credential_set_refresh(struct credential_set *credential_set, size_t index, struct slice secret,
                           struct error *err);
/* Whether some credential is for this host and port. */
bool credential_set_covers(const struct credential_set *credential_set,
                           const struct endpoint *endpoint);
/*
 * The base64 of the secret between two texts. From now on, replies are scrubbed of its characters
 * that hold a bit of the secret. Its `at` is NULL past the cap on such forms.
 */
struct slice credential_set_basic_form(struct credential_set *credential_set, struct slice before,
                                       struct slice secret, struct slice after);
/* Decodes into `out`, which has room for text.length bytes. Empty if it is not base64. */
struct slice base64_decode(struct slice text, char *out);
