/*
 * Making paused cells from a cell's stored files. A pack never changes once it is written, and is
 * not pruned while it has other names, so the forks get hard links to the packs and copy nothing.
 */
#pragma once

#include "runtime/kept/store.h"

struct fork_order {
    unsigned count;
    unsigned checkpoints[KEPT_PART_COUNT]; /* 0 for the newest */
    struct kept_settings settings;         /* borrowed */
};

/* Makes them all or, short of a failing disk, none. The act is recorded in the audit log. */
int kept_cell_fork(struct kept_cell *parent, const struct fork_order *order, string_list *ids,
                   struct error *err);
