#include "audit/store/group_sync.h"

/*
 * Whoever takes the log on from a durable size locks the byte at that offset. The next sync has
 * another byte, so it never holds up those for whom the last one was enough.
 */
static struct flock turn_after(uint64_t durable, short type)
{
    return (struct flock){.l_type = type, .l_start = (off_t)durable, .l_len = 1};
}

/* What was committed before the sync began is covered by it. */
static int sync_for_all(struct store *store, int wal, struct error *err)
{
    uint64_t newest = 0;
    if (store_size(store, &newest, err) < 0 || store_sync_wal(store, wal, err) < 0)
        return -1;
    store_note_size_reached(store, newest);
    return 0;
}

/* Returns 1 with the turn, and 0 if the durable size has moved on. */
static int take_turn(const struct store *store, int turns, uint64_t durable, struct lock_wait *wait,
                     struct error *err)
{
    if (!audit_lock_try(turns, turn_after(durable, F_WRLCK))) {
        /* A shared lock, so that all the waiters wake together. */
        if (audit_lock_take(turns, turn_after(durable, F_RDLCK), wait, err) < 0)
            return -1;
        audit_lock_release(turns);
        if (store_read_size_reached(store) != durable)
            return 0;
        /* That sync failed, or its process died. */
        if (audit_lock_take(turns, turn_after(durable, F_WRLCK), wait, err) < 0)
            return -1;
    }
    if (store_read_size_reached(store) == durable)
        return 1;
    audit_lock_release(turns);
    return 0;
}

int group_sync(struct store *store, int turns, int wal, uint64_t size, struct lock_wait *wait,
               struct error *err)
{
    for (uint64_t durable; (durable = store_read_size_reached(store)) < size;) {
        int taken = take_turn(store, turns, durable, wait, err);
        if (taken < 0)
            return -1;
        if (taken > 0) {
            int result = sync_for_all(store, wal, err);
            audit_lock_release(turns);
            return result;
        }
    }
    return 0;
}
