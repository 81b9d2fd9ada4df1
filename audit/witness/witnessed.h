/*
 * What witnesses vouch for in a log or a file that has passed its other checks.
 *
 * A witness cosigns only a checkpoint that extends the last one it saw, so whoever steals the log's
 * key cannot get a quorum for another history. The thief can still keep an old cosigned checkpoint
 * and rewrite all that follows it. That is why every record shown must be covered.
 */
#pragma once

#include "audit/format/erasure.h"
#include "audit/witness/cosigned.h"
#include "audit/witness/policy.h"

enum {
    MAX_LISTED_STEPS = 20
};

/* The last checkpoint that a key signed while it was still secret. */
struct stolen_mark {
    const char *note;
    struct checkpoint checkpoint;
    int64_t time; /* of its quorum */
};

/* What the reviewer demands. */
struct trust {
    struct trust_policy policy;
    bool allows_unwitnessed; /* the newest records */
    LIST(struct stolen_mark) stolen;
    bool is_for_many_logs; /* so a mark may be of another log */
};

/* The note must meet the quorum, and outlive `trust`. */
int trust_mark_stolen(struct arena *arena, struct trust *trust, const char *note,
                      struct error *err);

/* What the other checks have established. */
struct witness_claim {
    const struct trust *trust; /* where NULL, only the links to the tree are checked */
    const struct key_chain *keys;
    const struct verifier_key *trusted, *signer;
    verifier_key_list also_trusted; /* a fleet's list may have several keys for one log */
    struct tree_head head;
    uint64_t needed;                 /* one more than the highest seq that is shown */
    const struct erasures *erasures; /* may be NULL */
    const uint64_t *first_unproven;  /* the seq of a line that has no proof of its own, or NULL */
    uint64_t unproven_listed_by;     /* the record that gives its digest, or UINT64_MAX */

    /* Where the cosignatures are. Each may be NULL. */
    const char *note; /* of `head` */
    const json_t *cosigned;
    struct store *store;
};

struct witnessed {
    bool is_checked;  /* against a trust file; only then are the next seven set */
    uint64_t records; /* those with a lower seq are witnessed */
    int64_t time;     /* by which they existed, in seconds since 1970; or 0 */
    uint64_t needed;
    json_t *names, *steps, *stolen; /* as in the verdict */
    struct buffer note;             /* the cosigned checkpoint that shows `records` and `time` */

    const char *damage;  /* "witness", "key", "stolen" or "unwitnessed"; NULL for none */
    uint64_t bad_record; /* or UINT64_MAX */
    struct error problem;
};

#define AUTO_WITNESSED __attribute__((cleanup(witnessed_free)))
void witnessed_free(struct witnessed *witnessed);

/* Returns -1 both on damage, which it puts in `out`, and on an error. */
int witness_check(const struct witness_claim *claim, struct witnessed *out, struct error *err);
/* Adds `witnessed` to a JSON verdict, if it was checked. */
void witnessed_add_to_json(const struct witnessed *witnessed, json_t *verdict);
