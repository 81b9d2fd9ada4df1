/*
 * Saving an open cell's files: for a checkpoint, a pause or a fork. The savers do the work, so the
 * watchdog never waits. They make one checkpoint at a time, so each call takes its turn.
 *
 * A save may freeze the sandbox, so that all its files are of one moment. A frozen executor can
 * answer nothing, so the cell's own loop is suspended too: new calls wait in its socket, and its
 * deadlines move by as long as the save takes. The policy's `wall` goes on.
 *
 * A guest first writes the task's changes back to the host's folders. For that the machine
 * must run, so it freezes the task itself. The host still freezes the machine before it reads.
 */
#pragma once

#include "runtime/cell/call.h"
#include "runtime/kept/store.h"

enum {
    SAVE_LATER = 1
};

struct save_kind {
    bool is_whole; /* it freezes the sandbox, and saves the tmp folder too */
    /* At its turn. It fails with the refusal, or returns SAVE_LATER to be called again. */
    int (*prepare)(struct cell_call *call, struct error *err);
    /*
     * `saved` has the {checkpoint, sha256, skipped} of each part, or is NULL with the failure. The
     * sandbox is running again. `call` is NULL if its caller has gone.
     */
    void (*finish)(struct cell *cell, struct cell_call *call, json_t *saved, struct error *failure);
};

/* The `state` of a call that saves. Its `begin` sets `kind`, and its `release` is save_release. */
struct save_turn {
    const struct save_kind *kind; /* NULL once it has had its turn */
};

struct cell_saves {
    const struct save_kind *kind; /* of the one under way, or NULL */
    struct cell_call *call;
    json_t *caller, *saved;
    struct error failure; /* the first */
    bool has_failed;
    struct save_part {
        struct cell *cell;
        enum kept_part part;
        struct loop_watch done;
    } parts[KEPT_PART_COUNT];

    struct loop_timer write_back_check;
    bool writes_back; /* this save has begun a write-back */

    struct loop_timer retry; /* after SAVE_LATER */
    struct loop frozen_loop; /* stands in for the cell's */
    uint64_t frozen_at;      /* 0 unless the sandbox is frozen */
};

void save_release(struct cell_call *call);

/* For cell.c. The first comes between turns of the loop, and begins the next save if it can. */
void saves_advance(struct cell *cell);
struct loop *saves_active_loop(struct cell *cell);
void saves_stop(struct cell *cell); /* it can be repeated */
