/* The task's own certificate authority. Its key never leaves this process. */
#pragma once

#include <openssl/x509.h>

#include "programs/proxy/credentials/credential.h"

struct authority {
    EVP_PKEY *key, *leaf_key;
    X509 *certificate;
    struct leaf {
        char host[HOST_SIZE];
        X509 *certificate;
    } leaves[32];
    size_t next_leaf;
};

/* It can vouch only for these hosts. */
int authority_create(struct authority *authority, string_list hosts, struct error *err);
/* A certificate for `leaf_key`, which the authority owns; or NULL. */
X509 *authority_leaf(struct authority *authority, const char *host);
