/* The host's side of the file share, for a monitor with `shares_files`. */
#pragma once

#include "backends/backend.h"

/*
 * Serves JAIL_TASK on `stream`, a blocking stream socket that leads to the agent, until it
 * ends. The relay calls this in a process of its own, which holds only `stream`, and has the
 * monitor's log as stdout and stderr. A failure ends the guest, with `err` in the reason.
 */
int fuse_server_serve(int stream, const struct sandbox_spec *task, struct error *err);
