/* Dropping the steps that are too old or take too much room, and the histories of unused projects.
 */
#pragma once

#include "runtime/project/history/store.h"

/* For the writer, after a step, whose first record is `before`. A failure only leaves them there.
 */
void project_history_expire(struct project_store *store, const json_t *before);
