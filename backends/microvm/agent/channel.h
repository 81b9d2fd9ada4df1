/* The guest's end of the mux. */
#pragma once

#include "backends/guest/protocol/kernel.h"

/* `name` is one from backends/microvm/channel.h. It waits without a deadline: the host has one. */
int channel_open(const char *name, struct guest_channel *out, struct error *err);
