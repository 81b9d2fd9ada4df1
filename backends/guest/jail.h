/* Starting a relay in a jail, for a task or for a monitor job. */
#pragma once

#include "backends/guest/guest.h"
#include "backends/linux/sandbox.h"

struct guest_host {
    const struct guest_kind *kind;
    void *state;
    struct plan_target target; /* for monitor jobs; it owns its cache_dir */
};

/* Adds the relay itself to what the monitor needs. */
int jail_add_relay(struct arena *arena, struct monitor_launch *launch, struct error *err);
/* Makes the relay the command of `spec`. The two descriptors are -1 for a monitor job. */
void jail_set_command(struct arena *arena, const struct monitor_launch *launch, int control,
                      int guest_config, struct sandbox_spec *spec);
void monitor_launch_close(struct monitor_launch *launch);
int jail_plan_error(const struct diagnostics *diags, struct error *err);
/* Says why a jail's event means that its guest is lost, and returns -1. */
int jail_explain(const struct sandbox_event *event, struct error *err);
