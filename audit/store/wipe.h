/*
 * Removing deleted text from the database's files.
 *
 * SQLite's secure_delete is not enough. It misses the old copies that stay behind when rows move
 * between pages, and whatever was freed without it. VACUUM would do, but needs twice the log's room
 * and rewrites all of it while tasks wait. So this walks the file as the SQLite file format
 * describes it, and zeroes in place the bytes that belong to no row. No byte in use changes, so
 * readers may go on, and an interruption does no harm.
 */
#pragma once

#include "audit/store/store.h"

/*
 * For the holder of the writers' lock, outside a transaction. Also empties the write-ahead log.
 * Returns 1, or 0 where a reader still needs that file, or -1. `progress` may be NULL.
 * It trusts each page's account of its free space, so a log must first have been verified.
 */
int store_wipe(struct store *store, int (*progress)(void *context), void *context,
               struct error *err);
