/*
 * Taking the newest checkpoint off this machine: to the operator's command, or to witnesses.
 * Shippers are processes of their own and hold no lock of the log's while they send, so no task
 * waits for one.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/memory.h"

#define SHIP_COMMAND_VARIABLE "SEALCELL_ON_CHECKPOINT"
#define WITNESSES_VARIABLE "SEALCELL_WITNESSES"

enum destination {
    DESTINATION_COMMAND,
    DESTINATION_WITNESSES,
    DESTINATION_COUNT
};

struct shipping {
    struct arena *arena;
    enum destination destination;
    const char *setting; /* the shell line, or the trust file's path */
    const char *state_dir;
    uint64_t interval_ms, timeout_ms;
};

/* How the last attempt went. Zeroed before the first. */
struct shipment {
    const char *checkpoint; /* the last one that went out, and when */
    const char *time;
    uint64_t size;
    const char *failure;  /* NULL once an attempt succeeds */
    const char *warning;  /* what went wrong in an attempt that succeeded; may be NULL */
    const char *cosigned; /* the checkpoint with the witnesses' lines; it is not kept */
};

bool shipping_is_configured(enum destination destination);
/* Reads the environment, also for the setting if that is NULL. Creates nothing. */
int shipping_configure(struct arena *arena, enum destination destination, const char *setting,
                       struct shipping *out, struct error *err);
/* Fails if a setting in the environment would keep a destination from getting any checkpoint. */
int shipping_check_settings(struct arena *arena, struct error *err);
struct shipment shipping_last(const struct shipping *shipping);

/* Ships now, or as soon as a shipment that is under way has ended. */
int shipping_run(const struct shipping *shipping, struct shipment *out, struct error *err);
/* The same, unless the newest checkpoint has gone out. */
int shipping_run_if_new(const struct shipping *shipping, struct shipment *out, struct error *err);
/* The same, but waits out the interval, and leaves the work to a shipper that already waits. */
int shipping_run_paced(const struct shipping *shipping, struct shipment *out, struct error *err);
/* Sees that a paced shipper will run in the background. The caller exits without waiting for it. */
int shipping_request(const struct shipping *shipping, struct error *err);
/* Whether this is the main process of a container or a systemd service, whose end kills the rest.
 */
bool shipping_would_die_with_us(void);
