/*
 * A port on the host's loopback, in both address families. Only the supervisor holds its sockets,
 * so it closes when the supervisor dies.
 */
#pragma once

#include "backends/ledger.h"
#include "backends/proof.h"

enum {
    FAMILY_COUNT = 2
};

struct host_port {
    uint16_t number;
    int sockets[FAMILY_COUNT]; /* the second is -1 where the host has no [::1] */
};

/* Reserves it, and accepts nothing yet. Call host_port_close either way. */
int host_port_bind(struct host_port *port, uint16_t number, struct error *err);
/* Enters it in the ledger, as leading to `task_port`, and then listens. */
int host_port_listen(const struct host_port *port, uint16_t task_port, struct ledger *ledger,
                     struct error *err);
void host_port_close(struct host_port *port);

/* These two need only the ledger. The first returns a new array of {host_port, port}. */
json_t *host_ports_in(const struct ledger *ledger);
void host_ports_verify(const struct ledger *ledger, struct cleanup_proof *proof);
