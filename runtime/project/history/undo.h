/* Putting back what one step changed. An undo is a step too, so it can be undone in turn. */
#pragma once

#include "runtime/project/history/store.h"

/*
 * The finished step that `id` names, among those listed. With NULL it is the newest that changed
 * something, or else the newest.
 */
const struct project_step *project_choose_step(const struct project_store *store, const char *id,
                                               struct error *err);

/* The checkpoint to which undoing the step goes back. */
unsigned project_step_start(const struct project_store *store, const struct project_step *step);

/*
 * In a locked store. `report` gets {undone, conflicts, not_undone, secrets_removed}, and if
 * anything was changed, `undo` and `changes`. With conflicts nothing is changed, unless it
 * `forces`. With no `id`, an undo that was killed is taken up again.
 */
int project_undo(struct project_store *store, const char *id, bool forces, json_t *report,
                 struct error *err);
