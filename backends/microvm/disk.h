/*
 * The host's side of a machine's writable disk. Its image lies on the jail's own disk, beside the
 * host's copy of the task's folders, so that disk's limit, teardown and proof cover it. The host
 * only formats the image, before the guest starts, and never reads it.
 */
#pragma once

#include "backends/backend.h"

/* The supervisor's steps of the backend, around those of any guest. */
int microvm_create(struct backend_host *host, const struct sandbox_spec *spec,
                   struct ledger *ledger, struct sandbox **out, struct error *err);
int microvm_finish_preparing(struct sandbox *sandbox, struct error *err);
