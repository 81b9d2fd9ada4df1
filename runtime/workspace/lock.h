/*
 * A workspace has one writer. Its lock is a folder `hold-TOKEN` in the workspace, through which it
 * publishes every file. Renaming that folder away fences the writer out, whatever it is doing.
 *
 * The file `holder` in it shows that the writer lives, by two record locks. A task holds one, and
 * others are refused. Whoever will soon be done holds the other, and is waited for: a command, or
 * the saver of a task whose supervisor has died.
 */
#pragma once

#include "runtime/workspace/store.h"

struct workspace_claim {
    const char *task;  /* NULL for a command */
    uint64_t lease_ms; /* how long until the holder counts as stale; may be KEEP_FOREVER */
    bool creates, forces;
    bool never_waits;
    bool leaves_session; /* else the files of an interrupted task are saved first: see session.h */
};

int workspace_lock(struct workspace_store *store, const char *name,
                   const struct workspace_claim *claim, struct error *err);
/* In a child of the writer, which then keeps the lock should its parent die. Sets errno. */
int workspace_lock_share(const struct workspace_store *store);

/* {task, until} of a holder that is alive and within its lease, as a new value; else NULL. */
json_t *workspace_live_holder(const struct workspace_store *store);
/* Removes the locks of dead or stale holders, and leaves a live one alone. */
int workspace_drop_dead_locks(const struct workspace_store *store, struct error *err);
/* Returns a descriptor. While it is open, no workspace of the tenant's changes its writer. */
int workspace_lock_tenant(const struct workspace_store *store, struct error *err);
