/*
 * Mounts a project's covers, from a short-lived child that enters the task's mount namespace.
 * Nothing is ever created in the project: a cover whose path is missing is skipped.
 */
#pragma once

#include "backends/linux/child/launch.h"

/* Both are in the task's mount namespace. */
struct project_mounts {
    int root; /* the task's */
    int base; /* the project as init mounted it, which a second mount then covers */
};

#define EVERY_COVER SIZE_MAX

/* `copies` is the task's ROOTFS_COPIES. The caller closes both descriptors. */
int project_mounts_open(struct project_mounts *mounts, const struct launch *launch, int copies,
                        struct error *err);
/*
 * Before the task starts, call it once with EVERY_COVER. Later, an index mounts that cover again.
 * Returns 1, or 0 if nothing needed a mount.
 */
int project_mounts_cover(const struct project_mounts *mounts, const struct launch *launch,
                         int mount_namespace, size_t index, struct error *err);
