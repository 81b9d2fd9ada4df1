/* QEMU's command line, and starting it. */
#pragma once

#include "backends/microvm/machine.h"

/* `mux` and `control` are QEMU's ends of the sockets for the channel and for QMP. */
pid_t qemu_launch(const struct machine_run *run, int mux, int control, struct error *err);
