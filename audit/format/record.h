/* What makes one record well formed. The writer and the verifier apply the same rules. */
#pragma once

#include "audit/format/merkle.h"
#include "base/digest.h"
#include "base/json_slice.h"
#include "base/lifecycle.h"

enum {
    RECORD_VERSION = 1,
    MAX_RECORD_SIZE = 16 * 1024 * 1024
};

/* What the rules need of a record. Zero it once, and read any number of lines into it. */
struct record_facts {
    uint64_t seq, task_seq, tenant_seq;
    bool has_tenant_seq, has_salt; /* neither is in a record from 0.1.0 */
    struct buffer prev, type, time;
    struct buffer task;   /* empty unless it is a task's */
    struct buffer tenant; /* as record_tenant has it, or empty */
    bool is_transition;
    struct buffer state_name;
    enum task_state state; /* STATE_NONE unless a known transition */
    bool is_weakened, is_recovered;
    struct buffer policy_digest; /* of the snapshot that a `created` record names; else empty */
    const char *gap_in_proof;    /* for `destroyed`: the first member of `cleanup` to fall short */
};

#define AUTO_RECORD_FACTS __attribute__((cleanup(record_facts_free)))
void record_facts_free(struct record_facts *facts);
/* Checks the line's form, the members that every record has, and those of a task's records. */
int record_read(const char *line, size_t length, struct record_facts *out, struct error *err);

/* A new object, or NULL where the line is not a JSON object. */
json_t *record_parse(const char *line, size_t length);
/* For headers, rotations and archive records, which are parsed before anything vouches for them. */
json_t *record_parse_small(const char *line, size_t length);
/* Reads a member that is a whole number and not negative. */
bool record_count(const json_t *record, const char *key, uint64_t *out);
/* A member that is a string, not empty and without a NUL; else NULL. */
const char *record_name(const json_t *record, const char *key);

/* The one tenant that a record belongs to: its `tenant`, or else its `tenant_name`; or NULL. */
const char *record_tenant(const json_t *record);

bool record_is_transition(const json_t *record);
enum task_state record_state(const json_t *record); /* STATE_NONE unless a known transition */

/* A hash as `prev` holds it. */
void record_format_hash(const struct hash *hash, char out[SHA256_HEX_SIZE]);
