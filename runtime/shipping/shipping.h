/*
 * Handing the newest checkpoint to the operator's command, which takes it off this machine.
 * Shippers are processes of their own and never take the log's lock, so no task waits for one.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/memory.h"

#define SHIP_COMMAND_VARIABLE "SEALCELL_ON_CHECKPOINT"

struct shipping {
    struct arena *arena;
    const char *state_dir, *command;
    uint64_t interval_ms, timeout_ms;
};

/* How the last attempt went. Zeroed before the first. */
struct shipment {
    const char *checkpoint; /* the last one that went out, and when */
    const char *time;
    uint64_t size;
    const char *failure; /* NULL once an attempt succeeds */
};

bool shipping_is_configured(void);
/* Reads the environment. Creates nothing. */
int shipping_configure(struct arena *arena, struct shipping *out, struct error *err);
struct shipment shipping_last(const struct shipping *shipping);

/* Runs the command now, or as soon as one that is running has ended. */
int shipping_run(const struct shipping *shipping, struct shipment *out, struct error *err);
/* The same, but waits out the interval, and leaves the work to a shipper that already waits. */
int shipping_run_paced(const struct shipping *shipping, struct shipment *out, struct error *err);
/* Sees that a paced shipper will run in the background. The caller exits without waiting for it. */
int shipping_request(const struct shipping *shipping, struct error *err);
