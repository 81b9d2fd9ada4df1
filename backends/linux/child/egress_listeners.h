/* The sockets through which a task with network rules reaches its proxy. */
#pragma once

#include "backends/linux/child/launch.h"

/* In the task's network namespace. Safe between clone and exec. */
int egress_listeners_open_in_namespace(const struct launch *launch, struct error *err);
/*
 * On the host's loopback, with cgroup BPF programs that send all of the task's traffic there. Keep
 * `held` open until the task is dead, so that no other program can take the ports.
 */
int egress_listeners_open_on_host(struct arena *arena, const struct launch *launch, int held[2],
                                  struct error *err);
