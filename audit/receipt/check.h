/* The steps of verifying a receipt. Each returns -1 on damage, put in the verdict, or an error. */
#pragma once

#include "audit/receipt/receipt.h"

/* Reads JSON within the caps. */
int receipt_parse(const char *bytes, size_t length, json_t **out, struct receipt_verdict *verdict,
                  struct error *err);
/* Checks everything except the task's final state. */
int receipt_check(json_t *file, const struct verifier_key *key, struct receipt_verdict *verdict,
                  struct error *err);

PRINTF(4)
int receipt_damage(struct receipt_verdict *verdict, const char *kind, uint64_t record,
                   const char *format, ...);
