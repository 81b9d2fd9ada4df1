/*
 * A directory store: a folder whose entries are folders that appear and disappear whole, even if
 * the process is killed.
 *
 * An entry is filled under a temporary name (stage) and renamed into place (commit). To remove one,
 * it is renamed to a temporary name (trash) and then deleted. A process holds a shared flock on
 * each folder that it uses (pin), so a temporary folder that nobody has pinned was left by a crash,
 * and can be deleted (sweep).
 *
 * Entries need no lock on the store. dir_store_lock is for a caller's own rules, such as one writer
 * at a time. The functions without a struct error return -1 and set errno.
 */
#pragma once

#include <stdint.h>

#include "base/memory.h"

struct dir_store {
    struct arena *arena;
    const char *path;
    const char *temp_prefix; /* starts every temporary name, and no entry's name */
    int fd;
    /* Optional. Frees what a temporary folder refers to. If this fails, the folder stays. */
    int (*before_delete)(int dir, struct error *err);
};

/* A folder that is staged or trashed, and pinned. */
struct temp_dir {
    const char *path; /* NULL once it is committed or deleted */
    int fd;
};

enum dir_store_sync {
    DIR_STORE_NO_SYNC,
    DIR_STORE_SYNC /* the change survives a power cut once the function returns */
};

#define DIR_STORE_NONE ((struct dir_store){.fd = -1})
#define TEMP_DIR_NONE ((struct temp_dir){.fd = -1})
#define AUTO_DIR_STORE __attribute__((cleanup(dir_store_close)))
#define AUTO_TEMP_DIR __attribute__((cleanup(temp_dir_close)))

/* Makes the folder and its parents if need be, with mode 700. Its last name may not be a link. */
int dir_store_open(struct dir_store *store, struct arena *arena, const char *path,
                   const char *temp_prefix);
void dir_store_close(struct dir_store *store);
/* Syncs the `levels` folders above the store, without which a new store is not durable. */
int dir_store_sync_parents(const struct dir_store *store, unsigned levels);
/*
 * Returns a descriptor that holds LOCK_SH or LOCK_EX on the store. Fails with ETIMEDOUT at the
 * deadline, which may be NO_DEADLINE, and with ECANCELED once `interrupt`, or -1, is readable.
 */
int dir_store_lock(const struct dir_store *store, int operation, uint64_t deadline_ms,
                   int interrupt);

int dir_store_stage(const struct dir_store *store, struct temp_dir *out);
/* The caller syncs the files inside. Fails with EEXIST if a non-empty entry has that name. */
int dir_store_commit(const struct dir_store *store, struct temp_dir *staged, const char *name,
                     enum dir_store_sync sync);
/*
 * Works on an entry that is in use too; see dir_store_claim. `name` may lie in a subfolder.
 * Overlayfs cannot rename a folder of its lower layer, so that one is deleted at once, in place.
 */
int dir_store_trash(const struct dir_store *store, const char *name, enum dir_store_sync sync,
                    struct temp_dir *out);
/* Deletes a staged or trashed folder, if there is one, and closes it. */
int dir_store_delete(const struct dir_store *store, struct temp_dir *dir, struct error *err);
/* Leaves the folder, if it is still temporary, to the next sweep. */
void temp_dir_close(struct temp_dir *dir);
/* Deletes the temporary folders that nobody has pinned. It goes on after a failure. */
int dir_store_sweep(const struct dir_store *store, struct error *err);

/* Returns an entry's descriptor, which keeps dir_store_claim away. ENOENT if it was just removed.
 */
int dir_store_pin(int parent, const char *name);
/* The same for removing an entry. EWOULDBLOCK if someone has pinned or claimed it. */
int dir_store_claim(int parent, const char *name);
