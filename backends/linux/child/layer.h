/* The task's writable layer over its image. Safe before exec. */
#pragma once

#include "backends/linux/child/launch.h"
#include "compiler/plan/guest.h"

/* The folder of the root's tmpfs in which the plan's mounts are laid out first, as in a jail. */
#define LAYER_SKELETON "." JAIL_TASK
/* The upper folder, among the task's places. */
#define LAYER_UPPER ".layer"

/*
 * Mounts the overlay on LAYER_SKELETON in `root`, and moves the task's mounts onto it. `skeleton`
 * is that folder, opened beforehand. The working directory must be the image's.
 */
int layer_mount(const struct launch *launch, int root, int skeleton, struct error *err);
