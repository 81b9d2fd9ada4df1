/*
 * Calls that the seccomp filter hands to the supervisor because their registers do not show whether
 * they are harmless. Whatever cannot be shown to be harmless stays denied.
 */
#pragma once

#include <linux/seccomp.h>

#include "backends/linux/child/launch.h"

/* A thread that was allowed to stop another at its exit, and the latest that it named. */
struct exit_tracer {
    pid_t thread; /* as the supervisor sees it */
    pid_t tracee; /* as that thread sees it */
};

typedef LIST(struct exit_tracer) exit_tracer_list;

/* Whether the call belongs to another architecture or ABI. */
bool review_is_foreign(const struct seccomp_notif *call);
/* Whether the caller still waits for its answer, so that its pid still means it. */
bool review_is_waiting(int listener, const struct seccomp_notif *call);

/*
 * Carries out a chmod that sets the setgid bit, if its target is a folder. Returns false if the
 * call must be denied. Otherwise `*error` is its result: 0 or a negative errno.
 */
bool review_chmod(const struct launch *launch, int listener, const struct seccomp_notif *call,
                  int *error);

/* Whether a ptrace call that sets PTRACE_O_TRACEEXIT may run. */
bool review_exit_tracing(struct arena *arena, exit_tracer_list *tracers,
                         const struct seccomp_notif *call);
