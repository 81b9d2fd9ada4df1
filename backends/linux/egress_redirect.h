/* Catching the traffic of a task that shares the host's network. */
#pragma once

#include "backends/linux/child/launch.h"

/*
 * Listens on the host's loopback, with cgroup BPF programs that send all of the task's traffic
 * there. Keep `held` open until the task is dead, so that no other program can take the ports.
 */
int egress_listeners_open_on_host(struct arena *arena, const struct launch *launch, int held[2],
                                  struct error *err);
