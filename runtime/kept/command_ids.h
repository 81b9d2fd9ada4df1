/*
 * The ids of the commands that a kept cell has run, so that a retry after a resume runs nothing
 * twice. They are lines of "+ID", or "-ID" for one that is free again, in the cell's file
 * `commands`. It is not synced: a power cut undoes the last commands' work too.
 */
#pragma once

#include "runtime/kept/store.h"

/* Each does nothing while the cell is not stored. `ids` is a set: the keys of an object. */

void kept_ids_note(const struct kept_cell *cell, const char *id, bool is_used);
void kept_ids_read(const struct kept_cell *cell, json_t *ids);
/* Replaces the file. That makes up for notes that found the disk full, or came before the store. */
void kept_ids_write(const struct kept_cell *cell, json_t *ids);
