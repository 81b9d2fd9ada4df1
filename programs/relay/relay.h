/* The relay's work for a task, from the monitor's start to the last event. */
#pragma once

#include "backends/guest/protocol/monitor.h"

/* Tells the supervisor of any failure itself, on `control`. */
int relay_task(const struct monitor *monitor, char *const *arguments, int control,
               int guest_config);
int relay_monitor_job(const struct monitor *monitor, char *const *arguments, struct error *err);
