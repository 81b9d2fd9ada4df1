/* What an image's folder holds, and how a new one is filled. Only the store uses this. */
#pragma once

#include "base/fs/dir_store.h"
#include "runtime/image/store.h"

#define DETAILS "image.json"
#define ROOT "rootfs"
#define FULL_ROOT "full"

enum {
    IMAGE_VERSION = 2
};

/* Returns a new object, or NULL. */
json_t *image_json_read(int dir, const char *name, struct error *err);
/* Replaces the file atomically and durably. Sets errno. */
int image_json_write(int dir, const char *name, const json_t *object);

/* Returns the source's reply once all that it wrote is durable. */
json_t *image_folder_fill(const struct temp_dir *staged, const char *name,
                          const struct image_source *source, struct error *err);
