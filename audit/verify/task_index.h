/*
 * Checking the table task_records against the records. Task ids are random, so a lookup for each
 * record would read the table in no order. Instead both sides are summed under a secret key, and
 * the lookups are made only if the sums differ, to find where.
 */
#pragma once

#include <sodium.h>

#include "audit/verify/verify.h"

struct task_index_row {
    const char *task, *tenant;
    uint64_t task_seq, seq;
    const char *state; /* after that record */
};

struct task_index_check {
    unsigned char key[crypto_shorthash_KEYBYTES];
    uint64_t sum;
    struct buffer scratch;
};

#define AUTO_TASK_INDEX_CHECK __attribute__((cleanup(task_index_close)))
void task_index_open(struct task_index_check *check);
void task_index_close(struct task_index_check *check);

void task_index_expect(struct task_index_check *check, const struct task_index_row *row);
/* Once every record has passed: requires each expected row. The caller counts any others. */
int task_index_finish(struct task_index_check *check, struct store *store, struct verdict *verdict,
                      struct error *err);
