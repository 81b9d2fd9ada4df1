/*
 * Each tenant's records are numbered from 0 by `tenant_seq`, so that the tenant can tell when one
 * is missing. The table tenant_records finds them, and keeps its rows when they are archived.
 */
#pragma once

#include "audit/format/record.h"
#include "audit/store/store.h"

/* How many numbered records the tenant has, which is also the next one's `tenant_seq`. */
int tenant_index_count(struct store *store, const char *tenant, uint64_t *out, struct error *err);
int tenant_index_add(struct store *store, const struct record_facts *record, struct error *err);

/* The seq from which every record of a tenant is numbered. Earlier ones may be 0.1.0's. */
int tenant_index_numbered_from(struct store *store, uint64_t *out, struct error *err);
/*
 * A 0.1.0 process that had the log open before the upgrade goes on appending unnumbered records. A
 * writer calls this when the last record is not its own, to move that seq past them.
 */
int tenant_index_note_other_writer(struct store *store, struct error *err);
