/*
 * A new release of runsc can stop enforcing a limit, with no error. So before a task relies on a
 * limit, a small task of sealcell's own tries to exceed it under the same runsc. A limit that held
 * is cached. A failure may be transient, so it is not.
 */
#pragma once

#include "backends/backend.h"
#include "backends/gvisor/runsc.h"

struct limit_probe {
    struct backend_host *host;
    const struct runsc *runsc;
    const char *agent;
    const struct plan *task;
    int interrupt;
};

/* Fails unless each limit of the task holds. It calls guest_create, which must not probe again. */
int limit_probe_all(const struct limit_probe *probe, struct error *err);
