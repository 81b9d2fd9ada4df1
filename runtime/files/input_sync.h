/* Bringing a snapshot's tree and index up to date with its folder. */
#pragma once

#include "runtime/files/input_snapshot.h"

enum input_sync_result {
    SYNC_DONE,
    SYNC_IN_USE,    /* it is out of date, and another task holds it */
    SYNC_CANCELLED, /* before anything was changed */
    SYNC_FAILED
};

/*
 * The caller holds a shared flock on `snapshot->lock`, and still does after SYNC_DONE, which also
 * fills in the rest of `snapshot`.
 */
enum input_sync_result input_sync(struct arena *arena, const char *dir, struct input_rules rules,
                                  int interrupt, struct input_snapshot *snapshot);
