/* The log on disk: a folder that holds the database and the signing key. */
#pragma once

#include "audit/format/rotation.h"
#include "audit/store/sql.h"
#include "base/json.h"

struct store_paths {
    const char *dir, *database, *wal, *key, *next_key, *size;
};

/* A zeroed store is closed. */
struct store {
    struct arena arena;
    struct store_paths paths;
    struct sql sql;
    uint64_t version; /* of the schema; a writer's turn always has the newest, whatever this says */
    const char *origin;
    struct verifier_key key; /* the newest, as the database has it */
    uint64_t key_first_size;
    uint64_t size_reached; /* for a reader: no less than this is there, unless lost */
};

#define AUTO_STORE __attribute__((cleanup(store_close)))
void store_close(struct store *store); /* also after a failed open */

/*
 * Creates the folder, whole or not at all: 1, 0 where it is there already, or -1. A NULL key
 * stands for a new one. The caller holds the writers' lock.
 */
int store_create(const char *state_dir, const struct signing_key *key, struct error *err);
bool store_exists(const char *state_dir);
/* Its commits are not synced: see group_sync.h. */
int store_open_for_writing(struct store *store, const char *state_dir, struct error *err);
/* Sees the log as it is now, whatever is committed later, and changes nothing. */
int store_open_for_reading(struct store *store, const char *state_dir, struct error *err);

int store_sync_path(const char *path, struct error *err);

/* Reads `origin` and `key` again. */
int store_read_identity(struct store *store, struct error *err);
/* The keys as the database lists them: no signature is checked. */
int store_keys(struct store *store, struct key_chain *out, struct error *err);
/*
 * Whether trusting the local log covers a tree that `signer` signed: 1, 0 or -1. A retired key may
 * have been stolen, so it counts only for a tree that this log has had.
 */
int store_vouches_for(struct store *store, const struct verifier_key *signer, uint64_t size,
                      const struct hash *root, struct error *err);
#define NOT_VOUCHED_FOR "the local log has a newer key than the file's, and other records"
/* Writes the key that a rotation is about to bring in. The caller holds the lock. */
int store_create_next_key(const struct store *store, struct signing_key **out, struct error *err);
/* The key that the database names, unless a rotation is unfinished. It needs no lock. */
int store_load_settled_key(const struct store *store, struct signing_key **out, struct error *err);
/* store_load_signing_key for the holder of the lock: it also finishes a rotation. */
int store_take_signing_key(const struct store *store, struct signing_key **out, struct error *err);
/* The secret key that the database names. */
int store_load_signing_key(const struct store *store, struct signing_key **out, struct error *err);
/* Fails where a readable secret key is not the one that the database names. */
int store_check_key(const struct store *store, struct error *err);

/*
 * The size up to which the log is known to be on the disk, or 0. It is an unsigned note beside the
 * database. It also shows the loss of a write-ahead log, which SQLite takes for commits that never
 * happened.
 */
uint64_t store_read_size_reached(const struct store *store);
void store_note_size_reached(const struct store *store, uint64_t size); /* after the sync */
/* `wal` is the write-ahead log, or the -1 of a failed open. A later call can still succeed. */
int store_sync_wal(const struct store *store, int wal, struct error *err);
/* Call it when any other sync of that file has failed. */
void store_redirty_wal(const struct store *store);

int store_size(struct store *store, uint64_t *size, struct error *err);
int store_newest_checkpoint(struct store *store, uint64_t *size, struct buffer *note,
                            struct error *err);
/* The root of the full subtree of 2^level leaves whose last leaf is `seq`. */
int store_subtree(struct store *store, uint64_t seq, unsigned level, struct hash *out,
                  struct error *err);
/* The tree as it was at `size`, and its last leaf. */
int store_tree_at(struct store *store, uint64_t size, struct merkle_tree *tree,
                  struct hash *last_leaf, struct error *err);
/* 1 where the snapshot is stored, 0 where it is not, or -1. */
int store_has_snapshot(struct store *store, const char *digest, struct error *err);
/* A new array. The index only finds the records: one that is not the task's is damage. */
int store_task_records(struct store *store, const char *tenant, const char *task, json_t **out,
                       struct error *err);

/* The seq of each key rotation record, in order. The list is in the store's arena. */
typedef LIST(uint64_t) seq_list;
int store_rotation_seqs(struct store *store, seq_list *out, struct error *err);
/* Appends one record's signed bytes. */
int store_line(struct store *store, uint64_t seq, struct buffer *line, struct error *err);

/*
 * Calls `visit` for each record in order, until it returns other than 0; returns that. Archived
 * records are left out, but never part of a task.
 */
typedef int line_visitor(void *context, uint64_t seq, const char *line, size_t length,
                         struct error *err);
int store_each_line(struct store *store, line_visitor *visit, void *context, struct error *err);
