/* The devices that can carry the mux. The guest's agent gets one's name as its argument. */
#pragma once

/*
 * Port 1 of a virtio-serial device, which stays open across a snapshot. The mux's ring is the disk
 * with that serial number. It is empty at a snapshot, so each clone gets a new file for it.
 */
#define CHANNEL_SERIAL "serial"
#define CHANNEL_RING_ID "ring"
/*
 * A vsock connection to the host's CHANNEL_VSOCK_PORT. The guest sends one byte ahead of the mux,
 * to show that it has the connection, and connects again if it loses that before the host has
 * spoken.
 */
#define CHANNEL_VSOCK "vsock"

enum {
    CHANNEL_VSOCK_PORT = 1024
};
