/*
 * The sync worker: the relay's child that copies the task's own folders into the guest, and applies
 * the guest's changes to the host's copies. It has only the task's rights. It does one job at a
 * time and may block on the guest for ever, so the relay keeps the deadlines.
 */
#pragma once

#include "backends/backend.h"
#include "backends/guest/protocol/sync_selection.h"
#include "backends/microvm/sync/sync.h"

/* These are the messages on a SOCK_SEQPACKET pair. Folders are bits, by enum own_folder. */
struct sync_job {
    enum {
        SYNC_JOB_FETCH, /* only this is answered, with a sync_outcome */
        SYNC_JOB_COPY_IN,
        SYNC_JOB_END_COPYING /* the task is starting */
    } kind;
    unsigned folders;
    struct sync_selection selection; /* what to fetch of the workspace */
    bool is_thorough; /* the guest looks at every file, even if its disk has been idle */
};

struct sync_outcome {
    unsigned failed; /* the folders whose copy is not as the guest sent it */
    struct error error;
};

struct sync_worker_setup {
    const struct plan *plan; /* the guest's half */
    int jobs, stream;
    struct sync_totals *progress; /* over all jobs, in memory that the relay shares */
};

/* Returns when `jobs` is closed, or with -1 once the stream is of no further use. */
int sync_worker_serve(const struct sync_worker_setup *setup, struct error *err);
