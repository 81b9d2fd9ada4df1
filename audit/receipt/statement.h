/* A receipt as the predicate of an in-toto v1 Statement, in a DSSE envelope. */
#pragma once

#include "audit/receipt/receipt.h"

/* A new envelope. `verdict` is that of the receipt, which must be genuine. */
json_t *statement_sign(json_t *receipt, const struct receipt_verdict *verdict,
                       const struct signing_key *key);

bool statement_is_envelope(const json_t *file);
/* The envelope's statement, unchecked. It fails as receipt_parse does. */
int statement_read(const json_t *envelope, json_t **out, struct receipt_verdict *verdict,
                   struct error *err);
/* receipt_check for an envelope, which the signer of the receipt's checkpoint must have signed. */
int statement_check(json_t *envelope, const struct verifier_key *key,
                    struct receipt_verdict *verdict, struct error *err);
