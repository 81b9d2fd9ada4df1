/*
 * STREAM_SYNC moves the task's own folders between the host and the guest's disk. The host sends a
 * command, and then one end sends a sync (backends/microvm/sync/sync.h) and the other receives it.
 *
 * The guest is untrusted, so nobody waits for it without a bound. It gets SYNC_PATIENCE_MS, and
 * earns more time with each file and byte that arrives, up to what a full disk would take.
 *
 * The last sync is outside the task's limits, so the guest's CPU time has a tighter bound. Progress
 * pays off the CPU time used so far, and earns none in advance. What is left unpaid may not pass
 * SYNC_PATIENCE_MS plus the cost of one scan. Waiting for a busy host or a slow disk costs nothing.
 */
#pragma once

#include "backends/backend.h"
#include "backends/guest/protocol/sync_selection.h"

enum sync_verb {
    SYNC_COPY_IN,
    SYNC_END_OF_COPY_IN, /* no sync follows; the guest answers the supervisor with READY */
    SYNC_SEND_CHANGES,
    SYNC_SEND_UNLESS_IDLE, /* the guest answers with a byte: 1 if changes follow, 0 if none do */
    SYNC_SEND_ALL,         /* the host's copy is not as the guest last sent it */
};

struct sync_command {
    uint8_t verb;                    /* enum sync_verb */
    uint8_t folder;                  /* enum own_folder */
    struct sync_selection selection; /* what to send */
};

enum {
    SYNC_PATIENCE_MS = 30 * 1000,
    SYNC_LONGEST_MS = 60 * 60 * 1000, /* however large the disk */
    SYNC_HEARTBEAT_MS = 1000          /* between GUEST_EVENT_SYNCING messages */
};

extern const char *const own_folder_paths[OWN_FOLDER_COUNT];

/* The folders on the guest's disk, as bits by enum own_folder. `plan` is the guest's half. */
unsigned sync_folders(const struct plan *plan);
/* The time that so much progress earns. */
uint64_t sync_earned_ms(uint64_t entries, uint64_t bytes);
/* The CPU time allowed for looking at so many entries. That is only the guest's word. */
uint64_t sync_scan_cpu_ms(const struct plan *plan, uint64_t entries);
/* The longest wait for a sync of all the folders, or 0 if there are none. */
uint64_t sync_timeout_ms(const struct plan *plan);
