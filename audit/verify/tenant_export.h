/*
 * Verifying one tenant's export, a line at a time. Its records go through the checks of a whole
 * log, and each gap between them through the tree alone. As in chain.h, these functions return -1
 * both on damage and on an error.
 */
#pragma once

#include "audit/verify/chain.h"

/* The caller sets `chain`, which it has started, and zeroes the rest. */
struct tenant_reader {
    struct chain *chain;
    json_t *header;
    struct checkpoint checkpoint;
    struct task_table policies;    /* with the digest of each so far in the place of a task */
    char offered[SHA256_HEX_SIZE]; /* the digest of the policy on the previous line, or empty */
    json_t *closing;               /* the previous line, if it was a `tenant_export` record */
    uint64_t records;
    /* Of the numbered records: how many lie in the archived part, and the first one after it. */
    uint64_t in_archived_part, first_live_number;
    bool has_live_record;
};

#define AUTO_TENANT_READER __attribute__((cleanup(tenant_reader_free)))
void tenant_reader_free(struct tenant_reader *reader);
int tenant_reader_line(struct tenant_reader *reader, const char *line, size_t length,
                       struct error *err);
int tenant_reader_finish(struct tenant_reader *reader, struct error *err);
/* 1 if the export has had the snapshot of this digest, 0 if not, or -1. */
int tenant_reader_has_policy(struct tenant_reader *reader, const char *digest, struct error *err);

int verify_tenant_export(struct chain *chain, int fd, struct error *err);
