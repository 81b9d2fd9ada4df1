/*
 * The guest's side of the file share, for a kernel with `shares_files`. Both are called in the
 * agent's runner, as root, and may block: another process keeps the link moving.
 */
#pragma once

#include "base/error.h"

/* Mounts GUEST_FUSE_MOUNT over `stream`, a blocking stream socket that leads to the relay. Takes
 * it. */
int fuse_bridge_mount(int stream, struct error *err);
/* Once every process of the task is dead: returns when the host has all that they wrote. */
int fuse_bridge_flush(struct error *err);
