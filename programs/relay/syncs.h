/*
 * Decides when the folders on a guest's disk are synced, and tells those who wait.
 *
 * A sync is asked for by a saver ahead of its autosave, by the supervisor for a write-back, and at
 * the task's end. Requests that arrive during one sync share the next. While the supervisor waits,
 * it gets a heartbeat for as long as the guest keeps within its bound (protocol/sync_protocol.h).
 */
#pragma once

#include <poll.h>

#include "backends/guest/mux/mux.h"
#include "backends/guest/protocol/control.h"
#include "programs/relay/child.h"
#include "programs/relay/sync_worker.h"

enum {
    SYNCS_POLL_COUNT = 1 + OWN_FOLDER_COUNT
};

/* Who waits for a sync. Folders are bits, by enum own_folder. */
struct sync_demand {
    struct sync_job job;
    unsigned savers;
    int64_t write_back; /* its serial, or 0 */
    bool is_last;
    time_t began_at;
};

struct syncs {
    const struct plan *plan;
    int control;
    struct relay_child worker;
    int jobs;
    struct sync_totals *progress;

    unsigned kept;                   /* the folders that somebody will read */
    struct sync_selection selection; /* of the workspace */
    int savers[OWN_FOLDER_COUNT];
    struct sync_demand queued, running;
    bool may_fetch;     /* the task has started */
    bool is_held;       /* the supervisor is saving the host's folders, so savers must wait */
    int64_t unanswered; /* the serial of its WRITE_BACK until the guest answers that, else 0 */

    struct {
        uint64_t ticked_at; /* 0 unless somebody waits for the guest under the bound */
        uint64_t spent_ms, bytes_before, scanned_before;
    } wait;

    struct {
        uint64_t used_ms, earned_ms; /* the totals when they were last noted */
        uint64_t unpaid_ms;
    } cpu; /* the guest's, during the last sync */

    bool is_finished;         /* the last sync is over */
    struct guest_event final; /* how it went, for the supervisor */
};

void syncs_init(struct syncs *syncs, const struct plan *plan, int control);
/* Starts the worker, if the guest has a disk. `log` becomes its standard streams. */
int syncs_start(struct syncs *syncs, struct mux *mux, int log, struct error *err);

void syncs_copy_in(struct syncs *syncs);
void syncs_note_start(struct syncs *syncs);
/* Comes before each syncs_keep of the workspace. A second reader makes it fetch everything. */
void syncs_select(struct syncs *syncs, const struct sync_selection *selection);
/* Takes `saver`, a sync channel, which may be -1. */
void syncs_keep(struct syncs *syncs, enum own_folder folder, int saver);
/* Once the supervisor has gone, only a folder with a saver is of use to anybody. */
void syncs_keep_only_for_savers(struct syncs *syncs);

/* The first two go with the supervisor's WRITE_BACK and THAW. */
void syncs_hold(struct syncs *syncs, int64_t serial);
void syncs_release(struct syncs *syncs);
/* The guest has answered a WRITE_BACK. False if no folder is kept, so that its answer is all. */
bool syncs_write_back(struct syncs *syncs, int64_t serial);

/* The bound runs from the first of these. The second is for when the task is dead. */
void syncs_begin_wait(struct syncs *syncs);
void syncs_fetch_last(struct syncs *syncs);
bool syncs_are_overdue(const struct syncs *syncs);
/* For the last sync. `used_ms` is the monitor's CPU time. The second is false past the bound. */
void syncs_begin_cpu_bound(struct syncs *syncs, uint64_t used_ms);
bool syncs_charge_cpu(struct syncs *syncs, uint64_t used_ms);

/* Returns when to call syncs_move, at the latest. */
uint64_t syncs_want(struct syncs *syncs, struct pollfd entries[SYNCS_POLL_COUNT]);
void syncs_move(struct syncs *syncs, const struct pollfd entries[SYNCS_POLL_COUNT]);
