/* Writing archives out beneath one folder. */
#pragma once

#include "base/json.h"
#include "base/memory.h"
#include "programs/unpack/stream.h"

struct dated_dir {
    const char *path;
    struct timespec modified;
};

/* Set the first five members and leave the rest zeroed. */
struct extraction {
    struct arena *arena;
    int root;
    bool is_image; /* links on a path are followed inside, and devices are skipped */
    uint64_t max_bytes, max_files;

    uint64_t bytes, files, skipped;
    json_t *layer; /* while a layer is applied: the paths that it has written, as keys */
    json_t *skipped_paths;
    LIST(struct dated_dir) dirs;
};

int extract_archive(struct extraction *extraction, struct unpack_stream *stream, struct error *err);
/* Also applies whiteouts. The caller must check the stream's digests. */
int extract_layer(struct extraction *extraction, struct unpack_stream *stream, struct error *err);
/* Makes a folder of an image, given its clean path, if it is missing. */
int extract_make_dir(struct extraction *extraction, const char *path, struct error *err);
/* Dates the folders, which must wait for the last member. */
int extract_finish(const struct extraction *extraction, struct error *err);
/* Holds a clean path to the caps on depth and length. */
int extract_check_shape(const char *path, bool is_dir, struct error *err);
