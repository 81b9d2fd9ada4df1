/*
 * The guest's side of the FUSE mount, for a kernel with `shares_files`. Both functions are called
 * in the task process, as root. They may block, since the I/O process keeps the mux moving.
 */
#pragma once

#include "base/error.h"

/* Mounts GUEST_FUSE_MOUNT over `stream`, a blocking stream socket that leads to the relay. Takes
 * it. */
int fuse_bridge_mount(int stream, struct error *err);
/* Returns when the host has all that the task wrote before the call. */
int fuse_bridge_flush(struct error *err);
