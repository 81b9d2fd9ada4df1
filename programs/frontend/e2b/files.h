/*
 * A sandbox's files.
 *
 *   file_entries.c   paths, entries and errors, in E2B's terms
 *   filesystem.c     the methods of filesystem.Filesystem
 *   file_download.c  GET /files
 *   file_upload.c    POST /files; upload_body.c decodes its body
 *   signature.c      signed URLs
 */
#pragma once

#include "programs/frontend/e2b/e2b.h"

#define FILE_URL_PARAMETERS "path", "username", "signature", "signature_expiration"

/* Makes a client's path absolute. Relative paths and "~" start in the home. */
int e2b_resolve_path(struct arena *arena, const char *given, const char **out, struct error *err);
/* A new EntryInfo, for a cell's entry with details. */
json_t *e2b_describe_entry(const char *path, const json_t *entry);
/* Replies to the refusal of a cell's file call. */
void e2b_reply_with_file_error(struct http_conn *http_conn, const json_t *error);

/* For a route's `is_signed_with`. A GET needs a signature for reading, and a POST for writing. */
bool e2b_file_url_is_signed(const struct http_conn *http_conn, const char *access_token);
/* Checks the expiry that a signed URL has. Returns false if it has replied. */
bool e2b_admit_file_url(struct http_conn *http_conn);

route_handler e2b_download, e2b_upload;
route_handler filesystem_stat, filesystem_list_dir, filesystem_make_dir, filesystem_move,
    filesystem_remove, filesystem_watch_dir, filesystem_create_watcher,
    filesystem_get_watcher_events, filesystem_remove_watcher;
