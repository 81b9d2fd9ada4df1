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
 * Every function but the first is for the writer.
 */
#pragma once

#include "runtime/workspace/store.h"

/* A new {task, keep_ms, folder, hides, autosave}, or NULL if there is no session. */
json_t *session_read(const struct workspace_store *store);

/*
 * `dir` is where the files are on the host, or NULL. `hidden` is the set of the newest checkpoint's
 * paths that the task lacks, or NULL; every save carries those over. Returns the saver's listening
 * socket.
 */
int session_begin(struct workspace_store *store, const char *task, const char *dir, json_t *hidden,
                  uint64_t keep_ms, struct error *err);
/* Each of these three saves `root`. */
int session_autosave(struct workspace_store *store, int root, struct capture_options options,
                     struct manifest *out, struct error *err);
/* These two commit it, and leave the record in `store->record`. */
int session_checkpoint(struct workspace_store *store, int root, struct capture_options options,
                       struct manifest *out, struct error *err);
int session_finish(struct workspace_store *store, int root, struct capture_options options,
                   struct error *err);
/* Ends a session with no checkpoint, and dismisses its saver. */
int session_discard(struct workspace_store *store, struct error *err);

/* Does nothing without a session. A saver passes its task and its files; others, NULL and -1. */
int session_rescue(struct workspace_store *store, const char *task, int files, struct error *err);
