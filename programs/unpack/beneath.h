/* Paths beneath one folder. The kernel is never left to follow a link. Failures set errno. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

/*
 * Opens a clean path's folder, name by name; a link on the way is ENOTDIR. Unless `made` is NULL,
 * missing folders are made, and counted there.
 */
int beneath_open_dir(int root, const char *path, uint64_t *made);

/*
 * Works out where a path leads, as a clean one without links; it need not exist. If `is_rooted`,
 * the folder acts as "/". Otherwise leaving it is EXDEV.
 */
int beneath_resolve(int root, const char *path, bool is_rooted, struct buffer *out);

/* Removes the entry at `path`, which lies in `dir`, except for what is a key of `kept`. */
int beneath_remove(int dir, const char *path, const json_t *kept);
/* The same for each entry of the folder at `path`. */
int beneath_empty(int dir, const char *path, const json_t *kept);
