/*
 * Pulling an image from a registry. skopeo does the talking, with the caller's own logins and
 * registry settings. What it fetched is then imported like any OCI layout, so the confined unpacker
 * checks every digest again, from the pinned one down.
 */
#pragma once

#include "base/json.h"

struct image_pull {
    const char *reference; /* [HOST/]NAME[:TAG][@sha256:DIGEST] */
    const char *name;      /* to store it under; NULL for the reference's */
    const char *auth_file; /* may be NULL */
    const char *cert_dir;  /* the same */
    bool is_insecure;      /* accepts plain HTTP, and any certificate */
    int interrupt;         /* it gives up once this is readable */
};

/* Gives an entry as image_add does, with `origin` {kind, reference, digest}. */
int image_pull(const char *state_dir, const struct image_pull *pull, json_t **entry,
               struct error *err);
