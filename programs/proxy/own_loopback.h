/*
 * Clients that obey the proxy variables also send the proxy their requests for the task's own
 * servers, since few of them understand a range in NO_PROXY. Those go back to the task's loopback,
 * over its loopback channel. Nothing leaves the task, so they are not evidence.
 */
#pragma once

#include "base/ipc/loopback.h"
#include "compiler/network/endpoint.h"
#include "programs/proxy/proxy.h"

/* False if `to` is not the task's own, or a rule leads it to the host's loopback. */
bool own_loopback_find(const struct proxy *proxy, const struct endpoint *to,
                       struct loopback_target *out);

/* A zeroed one is idle. */
struct own_loopback_dial {
    struct loopback_dial dial;
    struct event *event; /* NULL unless it is waiting */
    const struct waker *waker;
    bool is_ready;
};

/* These two are like those of base/ipc/loopback.h, but may be called whenever `waker` wakes. */
int own_loopback_start(struct own_loopback_dial *own, int channel, struct loopback_target target,
                       const struct waker *waker);
int own_loopback_advance(struct own_loopback_dial *own);
void own_loopback_cancel(struct own_loopback_dial *own);
