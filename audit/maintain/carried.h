/* The erasure records that an archive's header carries, since they lie past the archive's end. */
#pragma once

#include "audit/store/store.h"

/*
 * Adds the line to the array if it tells of an erasure from an archive under a retired key. Where
 * archives are joined, only the newest key vouches for stubs, so its headers repeat these lines.
 */
void carried_note(json_t *lines, const struct store *store, const char *line, size_t length);
/* A new array of those lines whose seq is at least `end`, without repeats. */
json_t *carried_past(const json_t *lines, uint64_t end);
