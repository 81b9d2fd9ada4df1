/* All of a tenant's kept cells: listing them, holding them to its quotas, and removing old ones. */
#pragma once

#include "runtime/kept/store.h"

/* In these, `cell` stands only for its tenant and its quota. */

int kept_cells_list(struct kept_cell *cell, string_list *ids, struct error *err);
/* Fails with ERROR_CELL_QUOTA unless there is room for more bytes, and for `added` more cells. */
int kept_cells_check_quota(struct kept_cell *cell, uint64_t added, struct error *err);
/* The same for cells that are to be committed now. Close the result once they are. */
int kept_cells_reserve(struct kept_cell *cell, uint64_t added, struct error *err);

/* Removes a locked cell, and the unpacked copy that was made for it. */
int kept_cells_remove(struct kept_cell *cell, const char *cause, struct error *err);
/* For every tenant: removes what has expired, and what killed processes left. */
void kept_cells_sweep(const char *state_dir);
