/* The FUSE server on the host, which gives a guest the task's files where `shares_files` is set. */
#pragma once

#include "backends/backend.h"

/*
 * Serves JAIL_TASK on `stream`, a blocking stream socket that leads to the agent, until it
 * ends. The relay calls this in a process of its own, which holds only `stream`, and has the
 * monitor's log as stdout and stderr. A failure ends the guest, with `err` in the reason.
 */
int fuse_server_serve(int stream, const struct sandbox_spec *task, struct error *err);
