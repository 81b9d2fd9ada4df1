/* A worker: a child of the server process that does one thing for one tenant. See protocol.h. */
#pragma once

#include "runtime/service/config.h"
#include "runtime/service/protocol.h"

struct worker {
    struct arena *arena;
    const struct service_config *config;
    const char *state_dir, *queue_dir, *tenant;
    int socket, lifeline;

    json_t *assignment;
    const char *request; /* the client's text, after that */
    size_t request_length;
};

/* Does what a SPAWN message says. Call it in the new child. */
void worker_run(const struct service_config *config, const char *state_dir, const char *queue_dir,
                const struct ipc_msg *spawn);
/* Asks for the newest checkpoint to be shipped, where the operator has set that up. */
void worker_ship_checkpoint(struct arena *arena);

/* Fetches what the assignment names, and sends it as the ANSWER. */
int fetch_run(const struct worker *worker, struct error *err);
