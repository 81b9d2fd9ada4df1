/*
 * Published ports. The supervisor accepts connections on the host's loopback, asks the backend for
 * a connection to the task's, and joins the two with a bridge. It does that from its poll loop.
 */
#pragma once

#include "backends/backend.h"
#include "runtime/publish/bridge.h"
#include "runtime/publish/host_port.h"
#include "runtime/request/request.h"

#define PORT_RECORD "port" /* in a cell: someone asked for a port through the service */

enum {
    /* Each holds descriptors in transit, which the kernel counts against a limit. */
    MAX_PORT_DIALS = 32,
    /* Further ones wait in the kernel's queue until there is room. */
    MAX_PUBLISHED_CONNECTIONS = 256,
    PUBLISH_POLL_COUNT = FAMILY_COUNT * MAX_PUBLISHED_PORTS + SIDE_COUNT * MAX_PUBLISHED_CONNECTIONS
};

struct port_traffic {
    uint16_t port; /* the task's */
    uint64_t connections, failures, bytes[SIDE_COUNT];
    uint64_t refused; /* clients that were not known to be this user's */
};

/* A zeroed one publishes nothing. */
struct publisher {
    LIST(struct published_port) ports;
    LIST(struct published_connection) connections;
    LIST(struct port_traffic *) proxied; /* a cell's, which have no port on the host */
    uint64_t rests_until;                /* after a failure to accept */
};

/* Refuses what cannot be published, and reserves the host's ports. Nothing is recorded yet. */
int publish_prepare(struct publisher *publisher, const struct request *request,
                    const struct plan *plan, struct error *err);
/* From here on clients can connect. They wait until the task runs. */
int publish_listen(const struct publisher *publisher, struct ledger *ledger, struct error *err);

/* Fills up to PUBLISH_POLL_COUNT entries, and returns how many. It may lower `wake_by`. */
size_t publish_want(const struct publisher *publisher, struct pollfd *entries, uint64_t *wake_by);
/* Takes the entries of the last publish_want. */
void publish_move(struct publisher *publisher, const struct pollfd *entries,
                  const struct backend *backend, struct sandbox *sandbox);
/* Once the task is dead: passes on what it had sent, for LOOPBACK_DRAIN_MS at most. */
void publish_drain(struct publisher *publisher);
/* Closes the ports, and cuts each connection. It can be repeated. */
void publish_close(struct publisher *publisher);

/* The counts of a port that the service reaches, which go into the evidence with the rest. */
struct port_traffic *publish_traffic_of(struct publisher *publisher, struct arena *arena,
                                        uint16_t port);

/* These add `published` to a task's evidence, and may set its `outside_content`. */
void publish_add_evidence(const struct publisher *publisher, json_t *evidence);
/* For recovery: the counts died with the supervisor, so anything may have come in. */
void publish_add_lost_evidence(const struct ledger *ledger, const json_t *records,
                               json_t *evidence);
