/* What a task holds in place of a secret. It is never derived from the secret. */
#pragma once

#include "runtime/state/journal.h"

const char *placeholder_random(struct arena *arena);
/*
 * The same for each task with this state folder, tenant, credential and project, and unguessable
 * without the state folder's `placeholder.key`, which is made on first use. NULL on failure.
 */
const char *placeholder_stable(struct arena *arena, const struct journal *journal,
                               const char *credential, const char *project, struct error *err);
