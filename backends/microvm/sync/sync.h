/*
 * Tree sync: keeps a copy of a folder up to date over a byte stream, with no round trips. The host
 * uses it to copy a task's folders into the guest, and the guest to copy its changes back.
 *
 * One sync is a series of records and an end mark. Several syncs, also of different folders, may
 * follow each other on one stream, since a receiver reads nothing past the mark. All calls block,
 * and need a blocking stream. The caller ignores SIGPIPE, and enforces any deadline from outside.
 *
 * Files, folders, hard and symbolic links, holes, permissions and modification times are copied.
 * Pipes and sockets are copied as empty nodes. Devices, owners, extended attributes and the setuid
 * and setgid bits of files are not. Neither end follows a link or enters a mount: a mount point is
 * first sent as an empty folder or file, and after that both ends leave it alone.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

struct sync_totals {
    uint64_t entries; /* made, changed, moved or removed */
    uint64_t bytes;   /* of file content */
    uint64_t scanned; /* roughly how many entries the sender looked at; only a receiver counts it */
};

/* Remembers what the other end has of one folder. */
struct sync_sender;

struct sync_send_options {
    /*
     * Nothing else uses the tree, so a sender without CAP_DAC_READ_SEARCH may change the mode of
     * an entry that shuts out its owner, read it, and change the mode back.
     */
    bool may_unlock;
};

/* Whether to send the entry at this path from the root. It is asked only about the top 32 levels.
 */
struct sync_filter {
    bool (*wants)(const void *context, const char *path, bool is_folder);
    const void *context;
};

/* `root` is a folder, O_PATH or not, that the caller keeps open. The first sync sends it all. */
struct sync_sender *sync_sender_new(int root, struct sync_send_options options);
void sync_sender_free(struct sync_sender *sender);
/* Records that the other end has the tree as it is now. Call it after sync_receive made the tree.
 */
int sync_sender_mark_synced(struct sync_sender *sender, struct error *err);
/* Call this if the receiver failed. The next sync then sends everything, and removes the rest. */
void sync_sender_forget(struct sync_sender *sender);
/*
 * Sends what has changed since the last sync. The tree may change meanwhile; what is missed goes
 * with the next sync. A sender that fails tells the receiver, which fails too, and then forgets.
 * Unless `may_unlock` is set, it needs ext4 and leases to know that a file is unchanged: run it as
 * the files' owner or with CAP_LEASE, and ignore SIGIO. Otherwise it is still right, but sends
 * every file. `totals` may be NULL.
 */
int sync_send(struct sync_sender *sender, int stream, struct sync_totals *totals,
              struct error *err);

/* The same for part of the tree. The receiver may keep or lose what it has of the rest. */
int sync_send_part(struct sync_sender *sender, struct sync_filter filter, int stream,
                   struct sync_totals *totals, struct error *err);

struct sync_receive_options {
    /* Caps on one sync; 0 means none. Give the disk's limits: the receiver allows for overhead. */
    uint64_t max_bytes, max_files;
    /* With `sets_owner`, all that is made gets this owner. That needs CAP_CHOWN and CAP_FOWNER. */
    bool sets_owner;
    uid_t uid;
    gid_t gid;
    /* Optional. Called for each 256 KiB of the stream or less. Only growing totals are progress. */
    void (*on_progress)(void *context, const struct sync_totals *so_far);
    void *context;
};

enum sync_result {
    SYNC_BROKEN = -2, /* the stream ended, is malformed or passed a cap: it is of no further use */
    SYNC_FAILED = -1, /* the end mark was read, but not all was applied. The sender must forget. */
    SYNC_COMPLETE = 0,
};

/*
 * Applies one sync beneath `root`, and trusts nothing in it. Whatever the result, and even if the
 * process is killed, each file has either its old content or all of its new content. (If the disk
 * cannot hold both, the file is absent in between.) Only after SYNC_COMPLETE is the tree as a whole
 * the sender's. `totals` may be NULL.
 */
enum sync_result sync_receive(int root, int stream, const struct sync_receive_options *options,
                              struct sync_totals *totals, struct error *err);
