/*
 * Stored content. An object is a run of bytes in a pack, and is checked against its SHA-256 on
 * every read. Whatever refers to an object says where it lies, so reading needs no index.
 *
 * A pack is a file in the folder of the checkpoint that first needed it: N/pack-TAG. The pack with
 * the tag 0 is N/data. That is the only one in recordings and in checkpoints of format 1, where
 * N/index lists its objects in order, as lines of "HASH SIZE".
 */
#pragma once

#include "base/digest.h"
#include "base/json.h"
#include "base/memory.h"

#define PACK_ID(checkpoint, tag) ((uint64_t)(checkpoint) << 32 | (tag))
#define PACK_CHECKPOINT(pack) ((unsigned)((pack) >> 32))

enum {
    PACK_PATH_SIZE = 32,
    OPEN_PACKS = 32,
    CHUNK_SIZE = 256 * 1024
};

struct object {
    uint64_t pack, offset, size;
    char sha256[SHA256_HEX_SIZE];
};

typedef LIST(struct object) object_list;

struct objects {
    int dir;                /* borrowed */
    uint64_t room_to_leave; /* objects_copy fails with ENOSPC once its target's disk has less */
    char *chunk;
    struct open_pack {
        uint64_t pack; /* 0 for none */
        int fd;
    } open[OPEN_PACKS];

    /* Those that can be found by hash, and so are not stored again. */
    struct arena arena;
    object_list known;
    json_t *positions;
    unsigned indexes_loaded;

    int new_data;
    uint64_t new_pack, new_bytes;
};

#define OBJECTS_NONE ((struct objects){.dir = -1, .new_data = -1})
void objects_open(struct objects *objects, int dir);
void objects_free(struct objects *objects);

void pack_path(uint64_t pack, char out[PACK_PATH_SIZE]);
/* As PACK:OFFSET:SIZE:HASH. object_parse returns the end, or NULL with errno. */
void object_format(const struct object *object, struct buffer *out);
const char *object_parse(const char *text, struct object *out);

/* The functions below return -1 or NULL and set errno, to EBADMSG where the store is damaged. */

void objects_know(struct objects *objects, const struct object *object);
void objects_forget_all(struct objects *objects);
/* Makes known all that the indexes of checkpoints 1 to `last` list. */
int objects_load_indexes(struct objects *objects, unsigned last);
const struct object *objects_find(const struct objects *objects, const char *sha256);

/* `object` may be the NULL of a failed objects_find. objects_copy writes at the file's offset. */
int objects_read(struct objects *objects, const struct object *object, struct buffer *out);
int objects_copy(struct objects *objects, const struct object *object, int to);

/* Starts a pack in `dir`, which is or will become its checkpoint's folder. */
int objects_begin(struct objects *objects, int dir, uint64_t pack);
int objects_add(struct objects *objects, const char *bytes, size_t length, struct object *out);
/* A file of any size as one object. */
int objects_add_file(struct objects *objects, int file, uint64_t size, struct object *out);
int objects_sync(struct objects *objects);
int objects_write_index(const struct objects *objects, int dir);
