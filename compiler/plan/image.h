/* An imported root filesystem, which a task sees in place of the host's system folders. */
#pragma once

#include <sys/stat.h>

#include "compiler/policy/policy.h"

struct image {
    const char *name;   /* as it was asked for */
    const char *digest; /* "sha256:..." */
    const char *root;   /* a host path without links */
    int dir;            /* holds it in the store */
    env_rule_list env;
    const char *full_root;   /* like `root`, but with what only the image's owner may read */
    const char *working_dir; /* absolute, or NULL */
};

/* Where an absolute path leads with the image as "/", or NULL if to nothing. */
const char *image_resolve(struct arena *arena, const struct image *image, const char *path,
                          struct stat *status);
json_t *image_to_json(const struct image *image); /* {name, digest}; NULL for NULL */
