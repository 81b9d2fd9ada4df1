/* Stores the content of one file for a capture: whole if it is small, and otherwise in chunks. */
#pragma once

#include "runtime/checkpoint/capture.h"

enum {
    CAPTURE_PAGE = 4096,
    CONTENT_UNREADABLE = 1
};

struct content_store {
    struct objects *objects;
    const struct capture_options *options;
    uint64_t unpolled; /* bytes of work */
    bool knows_files, knows_chunks;
};

/* Each fills in the entry's content. Returns 0, CONTENT_UNREADABLE, or -1 for a failure to store.
 */
int content_store_file(struct content_store *store, const struct walk_entry *found,
                       struct manifest_entry *entry);
int content_store_whole(struct content_store *store, const char *bytes, ssize_t length,
                        struct manifest_entry *entry);

bool content_is_past_cap(const struct content_store *store);
/* Counts work done. True past the cap, or with errno ECANCELED once the capture is interrupted. */
bool content_must_stop(struct content_store *store, uint64_t bytes_done);
