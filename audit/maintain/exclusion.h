/* Keeps an erasure apart from other erasures, and from an archive that would copy the old text. */
#pragma once

#include <sys/file.h>

#include "base/error.h"

/* Waits for LOCK_EX, to erase, or LOCK_SH, to archive. Returns the descriptor that holds it. */
int maintenance_lock(const char *state_dir, int operation, struct error *err);
