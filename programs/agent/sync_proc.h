/*
 * The sync process: the guest's end of STREAM_SYNC. It is apart from the task process, so that a
 * long sync delays no signal and no denied syscall. It sees the folders on the guest's disk without
 * any of the task's mounts.
 */
#pragma once

#include "backends/backend.h"

/* Takes `stream`. Returns the descriptor for sync_proc_hear. */
int sync_proc_start(const struct plan *plan, int stream, struct error *err);
/* Waits for news of a copy into the guest: 1 once it is complete, 0 while it makes progress, or -1.
 */
int sync_proc_hear(int news, struct error *err);
