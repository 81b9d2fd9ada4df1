/*
 * A workspace's content, by SHA-256. Each checkpoint's folder has the objects that were new in it:
 * end to end in `data`, and listed in `index` as lines of "HASH SIZE".
 */
#pragma once

#include "base/digest.h"
#include "base/json.h"
#include "base/memory.h"

struct object {
    unsigned checkpoint;
    uint64_t offset, size;
};

struct objects {
    int workspace_store; /* borrowed */
    struct arena arena;
    LIST(struct object) list;
    json_t *positions; /* in `list`, by hash */
    char *chunk;
    int open_data;
    unsigned open_checkpoint;

    int new_data;
    struct buffer new_index;
    uint64_t new_bytes;
};

#define OBJECTS_NONE ((struct objects){.open_data = -1, .new_data = -1})
void objects_free(struct objects *objects);

/* These return -1 and set errno, to EBADMSG where the store is damaged. */
int objects_load(struct objects *objects, int workspace_store, unsigned newest);
int objects_size(const struct objects *objects, const char *sha256, uint64_t *size);
/* Both check the hash. objects_copy adds to the end of a regular file, leaving holes for zeros. */
int objects_read(struct objects *objects, const char *sha256, struct buffer *out);
int objects_copy(struct objects *objects, const char *sha256, int to);

/* What is added goes in `dir`, and cannot be read until that is a checkpoint's. */
int objects_begin(struct objects *objects, int dir);
int objects_add(struct objects *objects, const char *bytes, size_t length,
                char sha256[SHA256_HEX_SIZE]);
int objects_add_file(struct objects *objects, int file, uint64_t size,
                     char sha256[SHA256_HEX_SIZE]);
int objects_sync(struct objects *objects, int dir);
