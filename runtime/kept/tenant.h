/* All of a tenant's kept cells: listing them, holding them to its quotas, and removing old ones. */
#pragma once

#include "runtime/kept/store.h"

#define KEPT_QUOTA_REMEDY "GET /v1/cells lists them, and DELETE /v1/cells/ID removes one"

struct kept_totals {
    uint64_t cells, bytes;
    uint64_t claimed_bytes; /* the most that the saves under way may add */
};

/* In these, `cell` stands only for its tenant and its quota. */

int kept_cells_list(struct kept_cell *cell, string_list *ids, struct error *err);
int kept_cells_measure(const struct kept_cell *cell, struct kept_totals *out, struct error *err);
/* Fails with ERROR_CELL_QUOTA unless there is room for more bytes, and for `added` more cells. */
int kept_cells_check_quota(struct kept_cell *cell, uint64_t added, struct error *err);
/* The same for cells that are to be committed now. Close the result once they are. */
int kept_cells_reserve(struct kept_cell *cell, uint64_t added, struct error *err);

/*
 * For a save of this stored cell that may add up to `bytes`. Returns 1 once it has claimed them, 0
 * if the saves under way may fill the quota, so that it must ask again, and -1 if the quota is
 * full.
 */
int kept_cells_claim(struct kept_cell *cell, uint64_t bytes, struct error *err);
/* Removes a locked cell, and the unpacked copy that was made for it. */
int kept_cells_remove(struct kept_cell *cell, const char *cause, struct error *err);
/* For every tenant: removes what has expired, and what killed processes left. */
void kept_cells_sweep(const char *state_dir);
