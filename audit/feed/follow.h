/* Reading records in order as they are committed, each once and with none left out.
 * It waits on inotify, and closes the database before it hands records over, so that a stalled
 * reader delays no task and no erasure. */
#pragma once

#include "audit/format/merkle.h"
#include "base/memory.h"

#define FOLLOW_FROM_START UINT64_MAX     /* the first record that is not archived */
#define FOLLOW_FROM_NOW (UINT64_MAX - 1) /* the next one to be committed */

struct followed_record {
    const char *origin;
    uint64_t seq;
    struct hash hash; /* as it was signed, even if it is erased now */
    const char *line;
    size_t length;
};

struct follow_request {
    const char *state_dir;
    uint64_t from;
    const struct hash *prev; /* what the record before `from` must hash to; may be NULL */
    string_list archives;    /* to read first, oldest first */
    bool waits;              /* at the end of the log, for more */
    int output;              /* a wait ends once nobody reads this descriptor */
    /* Gets only records that are on the disk. The database is closed meanwhile, so it may block. */
    int (*deliver)(void *context, const struct followed_record *record, struct error *err);
    void *context;
};

/* Error codes: archived_task for a gap that an archive fills; audit_damaged for any other. */
int audit_follow(const struct follow_request *request, struct error *err);
