/* The calls that a traced task shows to its supervisor before they run. */
#pragma once

#include <linux/seccomp.h>

#include "backends/linux/child/launch.h"

/* Makes `launch->seccomp` send the watched calls, where it would allow them, to the listener. */
int trace_extend_filter(struct launch *launch, struct error *err);
/* Notes what a call needs. False, noting nothing, unless it is watched and the plan allows it. */
bool trace_call(const struct launch *launch, const struct seccomp_notif *call,
                const uint64_t arguments[6]);
