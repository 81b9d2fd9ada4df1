/* QEMU's command line, and starting it. */
#pragma once

#include "backends/guest/protocol/monitor.h"
#include "backends/microvm/machine.h"

/* `control` is QEMU's end of the socket for QMP. */
pid_t qemu_launch(struct arena *arena, const struct machine *machine,
                  const struct monitor_start *start, int control, struct error *err);
