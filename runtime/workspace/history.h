/* What the command line and the service share in reading a workspace's history. */
#pragma once

#include "runtime/workspace/store.h"

/* Leaves `number` alone if `text` is NULL. `what` completes "'TEXT' is not ...". */
int history_parse_number(const char *text, const char *what, unsigned *number, struct error *err);
/* A time such as 90s, 12h or 30d, in milliseconds. 0 if the text is none. */
uint64_t history_parse_time(const char *text);
/* A new {name, seed, checkpoints} of records, or NULL. The seed is not among the checkpoints. */
json_t *history_list(const struct workspace_store *store, struct error *err);
/* The room on the disk that its checkpoints take, which leaves out the tree cache. */
uint64_t history_measure(const struct workspace_store *store);
