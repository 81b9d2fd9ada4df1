/* The devices that can carry the mux. The guest's agent gets one's name as its argument. */
#pragma once

/* Port 1 of a virtio-serial device, which stays open across a snapshot. */
#define CHANNEL_SERIAL "serial"
/*
 * A vsock connection to the host's CHANNEL_VSOCK_PORT. The guest sends one byte ahead of the mux,
 * to show that it has the connection, and connects again if it loses that before the host has
 * spoken.
 */
#define CHANNEL_VSOCK "vsock"

enum {
    CHANNEL_VSOCK_PORT = 1024
};
