/* Walking through the members of a tar or zip archive. */
#pragma once

#include <archive_entry.h>

#include "programs/unpack/stream.h"

struct member {
    struct archive *archive;
    struct archive_entry *entry;
    const char *name; /* with "/" between its parts, but not yet checked */
    mode_t type;
    bool is_clutter; /* what macOS adds to a zip */
};

/* Returns 0 to go on, 1 to stop, or -1. */
typedef int member_visitor(void *context, const struct member *member, struct error *err);

/* Loads what reading names and times needs from the host, which is out of reach once confined. */
void members_prepare(void);

/*
 * Visits each member, and then finishes the stream unless it was told to stop. An error names its
 * member. Where `has_known_digest`, the digest proves a tar whole, and it needs no end mark.
 */
int members_visit(struct unpack_stream *stream, bool has_known_digest, member_visitor *visit,
                  void *context, struct error *err);
