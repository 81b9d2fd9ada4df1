/* Connections from the service to a cell's ports. */
#pragma once

#include "runtime/cell/loop.h"

/* A zeroed one has none. */
struct cell_ports {
    struct port_connection *connections; /* the oldest comes first */
    struct port_use *uses;
    struct loop_timer dials_due;
};
