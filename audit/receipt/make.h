/* Receipts and proofs from a store. Each is checked before it is handed out. */
#pragma once

#include "audit/format/merkle_proof.h"
#include "audit/receipt/receipt.h"
#include "audit/store/store.h"

struct receipt_request {
    const char *tenant, *task;
    bool wants_envelope; /* which takes the secret key */
    const char *archive; /* the file with the task's records, or NULL; the proofs are the store's */
};

/* Fills `file` with canonical JSON. The task may be unfinished: see the verdict. */
int receipt_make(struct store *store, const struct receipt_request *request, struct buffer *file,
                 struct receipt_verdict *verdict, struct error *err);

/* The log's first key, which verifies its receipts of any age. */
int receipt_local_key(struct store *store, struct verifier_key *out, struct error *err);

/* Proves that the newest checkpoint, put in `note`, extends `older`; else ERROR_NOT_EXTENDED. */
int prove_extension(struct store *store, const struct checkpoint *older, struct buffer *note,
                    struct merkle_proof *proof, struct error *err);
