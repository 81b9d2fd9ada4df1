/*
 * Enforces `readonly workspace`. The workspace is filled after init has built the root, so these
 * mounts come later, from a short-lived child that enters the task's mount namespace.
 */
#pragma once

#include "backends/linux/sandbox.h"

/*
 * Holds it for linux_cover too. Call it before init first passes its gate: later, init lets nobody
 * open its namespaces.
 */
int readonly_hold_namespace(struct sandbox *sandbox, struct error *err);
/* Call it once the workspace is filled. */
int readonly_protect_workspace(struct sandbox *sandbox, struct error *err);
/* Removes the empty folders that stood in for missing paths. Call it once the task is dead. */
void readonly_clean_up(struct sandbox *sandbox);
