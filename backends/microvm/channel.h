/* The devices that can carry the mux. The guest's agent gets one's name as its argument. */
#pragma once

/* Port 1 of a virtio-serial device, which stays open across a snapshot. */
#define CHANNEL_SERIAL "serial"
