/* What the executor's other jobs tell its watches. */
#pragma once

#include <stdbool.h>

/* A file that a WRITE has put in place. The kernel shows only a link or a rename, and no write. */
struct own_write {
    const char *name; /* without its folder */
    bool is_new;
};

/* Reports the events that the kernel holds. `own` is a write since the last call, or NULL. */
void watches_catch_up(const struct own_write *own);
