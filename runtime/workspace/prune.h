/*
 * Giving back the room of objects that no checkpoint uses. A pack that has none in use is deleted,
 * and the others get holes. So no object moves, and pruning needs no free space. All is for the
 * writer.
 */
#pragma once

#include "runtime/workspace/store.h"

/* The seed, the newest checkpoint and any that a reader is using are kept in any case. */
struct retention {
    unsigned newest;     /* how many of them to keep */
    uint64_t younger_ms; /* and all that are younger than this */
};

#define DEFAULT_RETENTION ((struct retention){100, UINT64_C(24) * 60 * 60 * 1000})

/* From a user's count and time, either of which may be NULL. With neither, it is the default. */
int retention_parse(const char *keep, const char *older_than, struct retention *out,
                    struct error *err);

/*
 * Returns a new {name, removed, freed_bytes, stored_bytes}, or NULL. It is recorded in the audit
 * log. Lock with `leaves_session`: an interrupted task's files may be waiting for this very room.
 */
json_t *workspace_prune_by_command(struct workspace_store *store, struct retention retention,
                                   struct error *err);
/* For sealcell's own rules. A failure only leaves the checkpoints there. */
void workspace_prune(struct workspace_store *store, struct retention retention);
/* Applies the default retention at every so many checkpoints. A task began from `before`. */
void workspace_prune_if_due(struct workspace_store *store, unsigned before);
/* After a save: frees what the tree at `top` does not use in the folder of the last checkpoint. */
void prune_unused_of(struct workspace_store *store, unsigned number, const struct object *top);
