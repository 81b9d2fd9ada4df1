/*
 * A client for Firecracker's API, which is HTTP on a Unix socket. It is used only before any task's
 * code has run.
 */
#pragma once

#include <stdint.h>

#include "base/json.h"

struct firecracker_api {
    int socket;
    int pidfd;            /* Firecracker's, so that no wait outlasts it */
    uint64_t deadline_ms; /* past it, every call fails with ETIMEDOUT */
};

/* Waits until Firecracker listens at `path`, connects, and removes the path. */
int firecracker_api_connect(struct firecracker_api *api, const char *path, struct error *err);
/* `request` is a method and a path, such as "PUT /vsock". Takes `body`. */
int firecracker_api_call(const struct firecracker_api *api, const char *request, json_t *body,
                         struct error *err);
/* Waits until `fd` is readable. Fails if Firecracker exits first. */
int firecracker_await(const struct firecracker_api *api, int fd, struct error *err);
