/* Adding rows to the store, inside a writer's transaction. */
#pragma once

#include "audit/store/store.h"

/* The end of the log, from which the next commit goes on. */
struct head {
    struct merkle_tree tree;
    struct hash last_leaf;
};

/* Numbers, chains, checks and indexes a copy of the record, and moves the head past it. */
int append_record(struct store *store, struct head *head, json_t *given, struct error *err);
/* Stores a policy snapshot, unless it is there already. Negative on an error. */
int append_snapshot(struct store *store, const char *snapshot, struct error *err);
