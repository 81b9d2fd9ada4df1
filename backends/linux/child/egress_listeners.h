/* The sockets through which a task with network rules reaches its proxy. */
#pragma once

#include "backends/egress_listener.h"
#include "backends/linux/child/launch.h"

/* In the task's network namespace. */
int egress_listeners_open_in_namespace(const struct launch *launch, struct error *err);

/* A socket of this kind, or -1 with errno. */
int egress_listener_socket(enum egress_listener_kind kind);
/* Binds it, and sends it to the proxy. `fd` may be that -1. Returns -1 with errno. */
int egress_listener_pass(const struct launch *launch, int fd, enum egress_listener_kind kind,
                         uint32_t address, uint16_t port);
