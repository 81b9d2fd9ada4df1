/* The host's copy of gVisor. */
#pragma once

#include <stdbool.h>

#include "base/memory.h"

struct runsc {
    const char *path, *version;
    const char *programs; /* its RUNSC_PROGRAMS folder, or NULL */
    bool has_directfs;
};

/* $SEALCELL_RUNSC, or NULL. */
const char *runsc_named_path(void);
/* Takes that, or else looks in the system's folders. `cache_dir` may be -1. */
int runsc_find(struct arena *arena, int cache_dir, struct runsc *out, struct error *err);
