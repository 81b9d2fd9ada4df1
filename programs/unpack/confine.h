/* The unpacker's own sandbox. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

/* Afterwards it can write only beneath the destination, and read only that and the source. */
int confine_self(pid_t parent, bool source_is_dir, struct error *err);
/* For a cell's archive: it can use only the descriptors that it has. */
int confine_to_pipes(pid_t parent, struct error *err);
