/*
 * A session is one task's use of a workspace, from before its command starts until its files are in
 * a checkpoint. The file `session` names the task, where its files are, and its last autosave.
 *
 * So a writer that finds that file knows that a task was interrupted, and rescues its work before
 * anything else. It takes the first of these that is still there:
 *
 *   1. the task's files, which its saver holds open and hands over through the socket `saver`;
 *   2. the task's files in a folder on the host, unless the host has restarted without syncing it;
 *   3. the autosave;
 *   4. the checkpoint that the task started from.
 *
 * Where a guest holds the files, the first two are only the host's copy of them. That counts only
 * after the guest's last sync, since one that was cut short leaves a mix of old and new.
 *
 * Every function but the first is for the writer.
 */
#pragma once

#include "runtime/workspace/store.h"

/* Gives a new {task, keep_ms, folder, hides, autosave}, or NULL if there is no session. */
int session_read(const struct workspace_store *store, json_t **out, struct error *err);
/* The same for a caller that changes nothing: a session that cannot be read has no members. */
json_t *session_peek(const struct workspace_store *store);

struct session_start {
    const char *task;
    const char *dir; /* where the files are on the host, or NULL */
    /* The set of the newest checkpoint's paths that the task lacks, or NULL. Saves carry them over.
     */
    json_t *hidden;
    uint64_t keep_ms;
    bool is_in_guest; /* until session_note_last_sync */
};

/* Returns the saver's listening socket. */
int session_begin(struct workspace_store *store, struct session_start start, struct error *err);
/* The host now has all that the task wrote. It needs no free space. */
void session_note_last_sync(const struct workspace_store *store);
/* Each of these three saves `root`. `as_of` is the time of its files, or NULL for the present. */
int session_autosave(struct workspace_store *store, int root, struct capture_options options,
                     json_t *as_of, struct manifest *out, struct error *err);
/* These two commit it, and leave the record in `store->record`. */
int session_checkpoint(struct workspace_store *store, int root, struct capture_options options,
                       struct manifest *out, struct error *err);
int session_finish(struct workspace_store *store, int root, struct capture_options options,
                   struct error *err);
/* For a guest that was lost with the files: commits what was saved last, marked as recovered. */
int session_finish_without_files(struct workspace_store *store, struct error *err);
/* Ends a session with no checkpoint, and dismisses its saver. */
int session_discard(struct workspace_store *store, struct error *err);

/* Does nothing without a session. A saver passes its task and its files; others, NULL and -1. */
int session_rescue(struct workspace_store *store, const char *task, int files, struct error *err);
