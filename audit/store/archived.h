/* What the database keeps of its archived part. */
#pragma once

#include "audit/format/segment.h"
#include "audit/store/log.h"
#include "audit/store/store.h"

/* The seq from which every record is in the database: 0 until the first archive. */
int store_first_live(struct store *store, uint64_t *out, struct error *err);
/* Describes a live part that starts at `first`. */
int store_segment(struct store *store, uint64_t first, struct segment *out, struct error *err);
/* Appends the line that an export starts with; nothing where the log has no archive. */
int store_export_header(struct store *store, struct buffer *line, struct error *err);
/* Fails with ERROR_ARCHIVED_TASK, naming the file, where the task's records have moved. */
int store_check_not_archived(struct store *store, const char *tenant, const char *task,
                             struct error *err);
/* Counts and hashes the one index row that each archived task leaves, which bars its id. */
int store_digest_archived_tasks(struct store *store, uint64_t first, uint64_t *count,
                                char sha256[SHA256_HEX_SIZE], struct error *err);
/* Inside a writer's transaction, whose record will be `seq`: drops what is not kept before `end`.
 */
int store_drop_archived(struct store *store, uint64_t end, uint64_t seq, struct error *err);

/*
 * Which archived `created` records name a policy snapshot, so that an erasure knows if it is still
 * needed. A row has only the start of the digest: a false match just keeps a snapshot.
 */
#define SNAPSHOT_PREFIX_LENGTH 16
int store_note_archived_snapshot(struct store *store, const char *digest, uint64_t end,
                                 uint64_t seq, struct error *err);
int store_forget_archived_snapshot(struct store *store, const char *digest, uint64_t end,
                                   uint64_t seq, struct error *err);
int store_archives_name_snapshot(struct store *store, const char *digest, struct error *err);

/* Each record that changes those rows has their digest in this member, for verifiers to check. */
#define ARCHIVED_SNAPSHOTS_MEMBER "snapshots_sha256"
int store_sign_archived_snapshots(struct store *store, json_t *record, struct error *err);
int store_digest_archived_snapshots(struct store *store, char sha256[SHA256_HEX_SIZE],
                                    struct error *err);
