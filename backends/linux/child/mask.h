/* Masks a path in the root of a task that is already running. Safe after a fork. */
#pragma once

#include "backends/linux/child/launch.h"

enum mask_result {
    MASK_PLACED,
    MASK_NOT_NEEDED, /* nothing is there, or a mask is */
    MASK_FAILED      /* with errno */
};

/*
 * Call it in a child that then exits, since it moves the caller into the task's mount namespace,
 * and where init started in a user namespace, into that too.
 */
enum mask_result mask_in_namespace(const struct launch *launch, int mount_namespace,
                                   const char *path);
/* The same, but the path stays readable: it gets a read-only mount of itself. */
enum mask_result mask_read_only_in_namespace(const struct launch *launch, int mount_namespace,
                                             const char *path);
