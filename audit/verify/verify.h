/* Verifying a log, in the state folder or exported, in one pass and in bounded memory. */
#pragma once

#include "audit/format/checkpoint.h"
#include "audit/format/erasure.h"
#include "audit/store/store.h"
#include "audit/witness/witnessed.h"
#include "base/json.h"

#define NO_RECORD UINT64_MAX

enum {
    MAX_LISTED_TASKS = 20
};

enum damage {
    DAMAGE_NONE,
    DAMAGE_FORMAT,
    DAMAGE_SEQUENCE,
    DAMAGE_CHAIN,
    DAMAGE_HASH,
    DAMAGE_ROOT,
    DAMAGE_SIGNATURE,
    DAMAGE_TRUNCATED,
    DAMAGE_UNSIGNED,
    DAMAGE_ROLLBACK,
    DAMAGE_FORK,
    DAMAGE_TASK_SEQ,
    DAMAGE_TENANT_SEQ,
    DAMAGE_FOREIGN,
    DAMAGE_TRANSITION,
    DAMAGE_PROOF,
    DAMAGE_SNAPSHOT,
    DAMAGE_INDEX,
    DAMAGE_ROTATION,
    DAMAGE_ARCHIVE,
    DAMAGE_ERASURE,
    DAMAGE_WITNESS,
    DAMAGE_UNWITNESSED,
    DAMAGE_STOLEN,
    DAMAGE_KEY,
    DAMAGE_DATABASE
};

/* Tasks that a reviewer should look at, though their records are sound. */
enum concern {
    CONCERN_UNFINISHED,
    CONCERN_QUARANTINED,
    CONCERN_WEAKENED,
    CONCERN_COUNT
};

struct task_list {
    uint64_t count;
    json_t *newest; /* up to MAX_LISTED_TASKS of {tenant, task, state} */
};

/* Records whose time is earlier than that of something known to have happened before them. */
struct backward_times {
    uint64_t count;
    uint64_t first_record;
    int64_t first_microseconds; /* how much earlier that one is */
};

/* What the verdict on one tenant's export adds. */
struct tenant_totals {
    struct buffer tenant;   /* empty in any other verdict */
    struct buffer time;     /* of the export */
    uint64_t records;       /* the tenant's, in the file */
    uint64_t omitted;       /* its numbered records that are archived, and not in the file */
    uint64_t numbered_from; /* earlier records may have no `tenant_seq` */
};

struct verdict {
    enum damage damage;
    uint64_t bad_record; /* the first that cannot be trusted, or NO_RECORD */
    struct error problem;
    struct verifier_key key; /* its name is empty where none could be read */
    /* The rest is filled only where there is no damage. */
    uint64_t records, tasks;
    uint64_t archived;        /* the first of `records`, which were not there to read */
    struct buffer checkpoint; /* a database's newest, or a tenant export's; else empty */
    struct task_list concerns[CONCERN_COUNT];
    struct backward_times backward_times;
    struct erasures erasures;
    struct witnessed witnessed; /* also where the damage is DAMAGE_UNWITNESSED */
    struct tenant_totals tenant_export;
};

#define AUTO_VERDICT __attribute__((cleanup(verdict_free)))
void verdict_free(struct verdict *verdict);
/* How many records were there to read: not archived ones, nor other tenants' in a tenant's export.
 */
uint64_t verdict_records_read(const struct verdict *verdict);
const char *damage_name(enum damage damage);
const char *concern_name(enum concern concern);

struct verify_request {
    const struct verifier_key *key;  /* NULL trusts the state folder's */
    verifier_key_list required_keys; /* the log must have had each of these too */
    const struct trust *trust;       /* may be NULL */
    const char *state_dir;           /* not used for an export with a key */
    const char *since;               /* a checkpoint that the log must extend; may be NULL */
    const char *checkpoint;          /* where given, the log to verify is the export */
    int export_fd;
    bool is_archive; /* the export is one, and so needs no checkpoint */
    /* The export is one tenant's, and needs none either. `visit` then gets its policies' lines too.
     */
    bool is_tenant_export;
    /* Gets each record once, before anything vouches for it; -1 is an error. May be NULL. */
    line_visitor *visit;
    void *context;
};

bool verify_request_is_for_file(const struct verify_request *request);
/* Returns 0 with a verdict, good or bad, or -1 where there is no telling. */
int audit_verify(const struct verify_request *request, struct verdict *out, struct error *err);
