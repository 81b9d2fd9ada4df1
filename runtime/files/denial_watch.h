/*
 * Watches the denied and read-only paths that only a mount covers.
 *
 * When the host renames a file over a mount point, as an editor does to save it, the kernel drops
 * that mount in every other namespace. So inotify watches each folder from the grant down to the
 * denied path, and whenever the path is made anew it is covered again, or the task must end.
 */
#pragma once

#include "backends/backend.h"

struct watched_denial;

struct denial_watch {
    int events; /* readable when there is something to handle; -1 where nothing is watched */
    LIST(struct watched_denial) denials;
    LIST(int) grants; /* their folders, which the task keeps even if the host renames them */
};

#define DENIAL_WATCH_NONE ((struct denial_watch){.events = -1})

/* Call it before the sandbox is made, so that no change is missed. */
int denial_watch_begin(struct denial_watch *watch, const struct plan *plan, struct error *err);
/* Adds a project's covers. Call it before they are mounted. */
int denial_watch_add_covers(struct denial_watch *watch, const struct plan *plan,
                            const cover_list *covers, struct error *err);
/* Covers what was replaced. If it fails, the task must not go on. */
int denial_watch_handle(struct denial_watch *watch, const struct backend *backend,
                        struct sandbox *sandbox, struct error *err);
/* A new array of {path, count, covered_again}, or NULL if no path was uncovered. */
json_t *denial_watch_to_json(const struct denial_watch *watch);
void denial_watch_free(struct denial_watch *watch);
