/* Finding what an erasure must remove. It verifies each part of the log, and changes nothing. */
#pragma once

#include "audit/format/segment.h"
#include "audit/verify/verify.h"

struct erase_request {
    const char *state_dir, *tenant, *task, *reason;
    const json_t *caller;
    string_list archives;
};

struct planned_stub {
    uint64_t seq;
    bool is_of_task;  /* else it is a record that repeats the task's text */
    const char *line; /* the draft, and once it is committed the stub */
};

/* What one erasure record will tell of. */
struct planned_erasure {
    const char *task;
    LIST(struct planned_stub) stubs;
    size_t heads;
    const char *snapshot; /* NULL unless `created` is among the stubs */
    uint64_t created_seq;
};

/* The database, or an archive. */
struct erase_source {
    const char *path; /* NULL for the database */
    int fd;
    struct segment segment;
    LIST(struct planned_erasure) erasures;
};

struct erase_plan {
    const struct erase_request *request;
    struct arena arena;
    LIST(struct erase_source) archives;
    struct erase_source live;
    uint64_t verified_size;
    /* By id: the task, a cell's later sandboxes, and replays. Each value is its cell's id or its
     * own. */
    json_t *tasks;
    json_t *snapshot_uses; /* by digest: the whole `created` records in the database that name it */
    json_t *carried;       /* see carried.h */
    json_t *left;          /* [{kind, name}]: where else the text of these tasks may be */
    json_t *projects;      /* the paths of their projects that no other task in the log names */
    bool has_begun;        /* an erasure record may be in the log, even if its commit failed */
};

#define AUTO_ERASE_PLAN __attribute__((cleanup(erase_plan_free)))
void erase_plan_free(struct erase_plan *plan);
/* Error codes: unknown_task, archived_task, task_unfinished, audit_damaged, invalid_usage. */
int erase_plan_make(const struct erase_request *request, struct erase_plan *out, struct error *err);
void erase_plan_leave(struct erase_plan *plan, const char *kind, const char *name);
/*
 * Only its header vouches for an archive's kept and carried lines, perhaps by a retired key.
 * Today's key signs for none of them that is not in the log's tree.
 */
int erase_check_in_tree(struct store *store, const struct erase_source *archive, const char *line,
                        size_t length, struct error *err);
