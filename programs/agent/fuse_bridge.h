/*
 * The guest's side of the FUSE mount, for a kernel with `shares_files`. The task process mounts it,
 * and the I/O process carries its messages between /dev/fuse and the stream to the relay. A process
 * in between would double the context switches of each round trip.
 */
#pragma once

#include <poll.h>

#include "backends/guest/protocol/fuse_wire.h"
#include "base/error.h"

/* In the task process, as root. Mounts GUEST_FUSE_MOUNT, and returns its device for the bridge. */
int fuse_bridge_mount(struct error *err);
/* In the task process. Returns when the host has all that the task wrote before the call. */
int fuse_bridge_flush(struct error *err);

enum {
    FUSE_BRIDGE_POLLS = 2 /* for requests, then for replies */
};

/* In the I/O process, where nothing blocks. Until it is open, both its descriptors must be -1. */
struct fuse_bridge {
    int device;
    size_t length, written; /* of `request` */
    char request[FUSE_MESSAGE_CAP];
    struct fuse_reader replies; /* its stream also takes the requests */
};

/* Takes both. If either ends, so does the other, and the task's calls on the mount fail. */
void fuse_bridge_open(struct fuse_bridge *bridge, int device, int stream);
void fuse_bridge_close(struct fuse_bridge *bridge);
void fuse_bridge_want(const struct fuse_bridge *bridge, struct pollfd entries[FUSE_BRIDGE_POLLS]);
void fuse_bridge_carry_requests(struct fuse_bridge *bridge);
void fuse_bridge_carry_replies(struct fuse_bridge *bridge);
