/*
 * Finding a policy's snapshot by its digest. The digest is computed from the bytes found, so it
 * takes no signature to know that they are the policy which a record names.
 */
#pragma once

#include "audit/store/store.h"
#include "base/digest.h"

enum {
    SHORTEST_DIGEST_PREFIX = 8
};

struct snapshot_search {
    char prefix[SHA256_HEX_SIZE]; /* empty for whichever there is */
    char digest[SHA256_HEX_SIZE]; /* empty until one is found */
    struct buffer body;
};

#define AUTO_SNAPSHOT_SEARCH __attribute__((cleanup(snapshot_search_free)))
void snapshot_search_free(struct snapshot_search *search);

/* False unless the text is 8 to 64 hex digits, perhaps after "sha256:". */
bool snapshot_search_for(struct snapshot_search *search, const char *text);

/* Each of these keeps a snapshot that matches, and fails on a second one. */
int snapshot_search_offer(struct snapshot_search *search, const char *body, size_t length,
                          struct error *err);
int snapshot_search_store(struct snapshot_search *search, struct store *store, struct error *err);
int snapshot_search_tenant_export(struct snapshot_search *search, int fd, struct error *err);
/* Also for an envelope. `file` is UTF-8. */
int snapshot_search_receipt(struct snapshot_search *search, const struct buffer *file,
                            struct error *err);

/* Visits the snapshots among a tenant export's lines. Returns how many there were, or -1. */
typedef int snapshot_visitor(void *context, const struct buffer *body, struct error *err);
int64_t snapshots_each_exported(int fd, snapshot_visitor *visit, void *context, struct error *err);
