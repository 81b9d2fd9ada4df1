/* Checking `tenant_seq`: in the records, and in the database's index of them. */
#pragma once

#include <sodium.h>

#include "audit/format/record.h"
#include "audit/verify/task_table.h"
#include "audit/verify/verify.h"

/* A zeroed one is closed. */
struct tenant_check {
    struct task_table counts; /* with a tenant in the place of each task */
    /*
     * The sum of a keyed hash of each index row that the live records call for. One pass over the
     * index then checks it, with no lookup for each record. The key is random, so rows cannot be
     * chosen to give the same sum.
     */
    unsigned char key[crypto_shorthash_KEYBYTES];
    uint64_t sum;
    /* One past the last unnumbered record of a tenant; and that, as of the last salted record. */
    uint64_t unnumbered_end, least_numbered_from;
};

int tenant_check_open(struct tenant_check *check, struct error *err);
void tenant_check_close(struct tenant_check *check);
/* As in chain.h, these return -1 both on damage and on an error. */
int tenant_check_record(struct tenant_check *check, const struct record_facts *record,
                        struct verdict *verdict, struct error *err);
int tenant_check_index(const struct tenant_check *check, struct store *store,
                       struct verdict *verdict, struct error *err);
