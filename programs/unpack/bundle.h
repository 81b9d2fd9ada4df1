/* The files of an image as it was saved: a folder, or a tar. */
#pragma once

#include "base/json.h"
#include "programs/unpack/stream.h"

struct bundle {
    int fd;
    json_t *members; /* a tar's: path to [offset, size], or to another path; NULL for a folder */
    bool is_root_filesystem;
};

/* A compressed tar is expanded into a nameless file in `scratch`. */
int bundle_open_tar(struct extent file, int scratch, struct bundle *out, struct error *err);
bool bundle_has(const struct bundle *bundle, const char *path);
/* The extent's descriptor is the caller's to close if it is not the bundle's own. */
int bundle_find(const struct bundle *bundle, const char *path, struct extent *out,
                struct error *err);
void bundle_release(const struct bundle *bundle, struct extent *extent);
