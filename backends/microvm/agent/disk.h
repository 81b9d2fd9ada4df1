/*
 * The guest's own disk, which holds the task's workspace, tmp folder and /dev/shm. The agent mounts
 * it, copies the host's files in, and then limits it. A guest has one task, and so one such disk.
 */
#pragma once

#include "backends/backend.h"

/* Leaves an empty folder of the task's beneath GUEST_DISK for each of its own places. */
int guest_disk_mount(const struct plan *plan, struct error *err);
/* Takes up what is free beyond the task's limits, of which the files so far have used a part. */
int guest_disk_limit(struct error *err);
/* Sets `disk_bytes`, and `reached` for the two limits. */
void guest_disk_measure(struct sandbox_report *report);
/* Fails if the host has refused a write to the image, so that files may read wrongly. */
int guest_disk_check(struct error *err);
