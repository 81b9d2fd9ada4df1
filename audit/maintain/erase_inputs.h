/* Opening the archives that an erasure was given. */
#pragma once

#include "audit/maintain/erase_plan.h"
#include "audit/store/store.h"

/* Fills `plan->archives`, oldest first. Each must be a whole file, and an archive of this log. */
int erase_open_archives(struct erase_plan *plan, struct store *store, struct error *err);
