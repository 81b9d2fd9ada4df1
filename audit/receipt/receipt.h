/* Receipts: one task's records, with all that it takes to check them. See
 * docs/reference/audit-format.md. */
#pragma once

#include "audit/verify/verify.h"
#include "base/lifecycle.h"

#define RECEIPT_FORMAT "sealcell-receipt"
#define RECEIPT_SIZE_REMEDY                                                                        \
    "a tenant export has no cap: use 'sealcell audit export --tenant', or GET /v1/audit/export"

enum {
    RECEIPT_VERSION = 1,
    NEWEST_RECEIPT_VERSION = 2,          /* only for a receipt that version 1 cannot express */
    MAX_RECEIPT_SIZE = 64 * 1024 * 1024, /* an envelope too */
    MAX_RECEIPT_VALUES = 2 * 1000 * 1000
};

struct receipt_verdict {
    const char *damage;  /* its kind; NULL only for all the records of a destroyed task */
    uint64_t bad_record; /* its place in the log, or NO_RECORD */
    struct error problem;
    /* True where all that is there is genuine, even if it stops early. Only then is the rest set.
     */
    bool is_genuine;
    bool is_enveloped, is_weakened, is_creation_erased;
    struct verifier_key signer; /* of the checkpoint: the trusted key, or a successor */
    struct checkpoint checkpoint;
    struct buffer task, tenant, policy_digest;
    enum task_state state;
    uint64_t records;
    json_t *artifacts; /* an array of {path, sha256, size}, or NULL */
    struct erasures erasures;
    struct witnessed witnessed;
    /* For receipt_check_witnesses. */
    json_t *receipt;
    struct key_chain keys;
    uint64_t end; /* one more than the highest seq among the task's records and erasures */
};

#define AUTO_RECEIPT_VERDICT __attribute__((cleanup(receipt_verdict_free)))
void receipt_verdict_free(struct receipt_verdict *verdict);

/* For making a receipt of a task that has too many records. Returns -1. */
int receipt_refuse_size(struct error *err);

/*
 * Verifies a file's bytes: a receipt, or an envelope that holds one. Returns 0 with a verdict,
 * good or bad, or -1 where there is no telling: over a cap, or of a later version.
 */
int receipt_verify(const char *bytes, size_t length, const struct verifier_key *key,
                   struct receipt_verdict *out, struct error *err);
/*
 * Demands the quorum for a genuine receipt, which is then no longer genuine if it fails. Returns as
 * receipt_verify does, and takes the same key. With a NULL `trust`, receipt_verify has done it.
 */
int receipt_check_witnesses(struct receipt_verdict *verdict, const struct verifier_key *key,
                            const struct trust *trust, struct error *err);
