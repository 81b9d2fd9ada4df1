/*
 * The checks that need only the signed bytes: each record's form, the hash chain, the Merkle tree
 * and each task's lifecycle. These functions return -1 both on damage, which they put in the
 * verdict, and on an error.
 */
#pragma once

#include "audit/format/record.h"
#include "audit/format/segment.h"
#include "audit/verify/task_table.h"
#include "audit/verify/tenants.h"
#include "audit/verify/verify.h"

/* The place up to which the records have moved to an archive. */
struct chain_cut {
    uint64_t size; /* 0 where there is none */
    uint64_t next_kept_seq;
    struct digest kept;
    char root[SHA256_HEX_SIZE], kept_sha256[SHA256_HEX_SIZE];
    bool has_stubs; /* among the kept lines, whose digest an erasure has therefore changed */
    bool is_signed_for;
};

/*
 * The older records of tasks at the start of the first file. The tree's peaks cannot prove them, so
 * they rest on the key alone until a record in the tree gives their digest.
 */
struct unproven_lines {
    bool are_present;
    uint64_t first;
    uint64_t listed_by; /* the seq of that record, or NO_RECORD */
    char sha256[SHA256_HEX_SIZE];
};

struct chain {
    struct verdict *verdict;
    verifier_key_list required_keys;
    line_visitor *visit; /* as in verify_request */
    void *context;
    struct merkle_tree tree;
    struct merkle_subtrees completed; /* by the latest record */
    bool follows_gap;                 /* so the hash of the record before the next is not known */
    struct key_chain keys;
    struct chain_cut cut;
    struct unproven_lines unproven;
    json_t *cosigned; /* from a tenant export's header, or the latest archive's; may be NULL */
    const char *since_note; /* may be NULL */
    bool differs_from_since;
    struct checkpoint since;
    struct task_table tasks;
    struct tenant_check tenants;
    int64_t latest_time;        /* in any record since the clock last went back */
    struct record_facts record; /* the latest */
};

#define AUTO_CHAIN __attribute__((cleanup(chain_close)))
void chain_close(struct chain *chain);

/* The verdict already has its key. `since` may be NULL. */
int chain_start(struct chain *chain, struct verdict *verdict, const char *since, struct error *err);
/* Takes the next line, with its record_leaf. */
int chain_line(struct chain *chain, const char *line, size_t length, const struct hash *leaf,
               struct error *err);
/* Stand in for archived records: the hash of the next one, or the tree of all before a segment. */
int chain_leaf(struct chain *chain, const struct hash *leaf);
int chain_skip_to(struct chain *chain, const struct segment *segment, struct error *err);
/* Stands in for the next 2^level records, which are other tenants'. They are a full subtree. */
int chain_subtree(struct chain *chain, unsigned level, const struct hash *root, struct error *err);
/* The kept lines go between these two, and the tree must reach `size` by the second. */
int chain_begin_cut(struct chain *chain, uint64_t size);
void chain_end_cut(struct chain *chain);
/* `is_new` is false for a copy of a record that has already been checked. */
int chain_kept_line(struct chain *chain, const char *line, size_t length, bool is_new,
                    struct error *err);
/* Requires that the checkpoints have signed exactly the records seen, and fills the totals. */
int chain_finish(struct chain *chain, uint64_t signed_size, struct error *err);

/* Puts a failure of the verdict's `erasures` in the verdict. */
int verdict_erasure_damage(struct verdict *verdict, const struct error *err);
PRINTF(4)
int verdict_damage(struct verdict *verdict, enum damage damage, uint64_t record, const char *format,
                   ...);
