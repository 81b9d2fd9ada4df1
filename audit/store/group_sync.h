/*
 * Group commit. A writer appends without syncing, lets go of the writers' lock, and then waits here
 * until a sync has covered its records. One waiter syncs for all, and notes the size that it made
 * durable. Those who arrive meanwhile share the next sync.
 */
#pragma once

#include "audit/store/lock.h"
#include "audit/store/store.h"

/*
 * Returns once the first `size` records are on the disk. `turns` is the file whose locks say who is
 * syncing. `wal` is the write-ahead log, opened before the append, so that it hears of any error.
 */
int group_sync(struct store *store, int turns, int wal, uint64_t size, struct lock_wait *wait,
               struct error *err);
