/* Records as events of the Open Cybersecurity Schema Framework.
 * docs/reference/audit-format.md has the mapping. */
#pragma once

#include "audit/feed/follow.h"
#include "base/buffer.h"

/*
 * Appends a line for each request, decision and denial that the record lists, and then one for the
 * record itself, which has the signed bytes. The events depend on nothing but this record, so they
 * are the same however often a feed is resumed.
 */
int ocsf_append_events(struct buffer *out, const struct followed_record *followed,
                       struct error *err);
