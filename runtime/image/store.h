/*
 * Stored images, in images/v1 of the state folder. Each is a folder named by its digest, which
 * appears whole by a rename; names.json says which are wanted. A folder is pinned while it is used
 * or filled. Every change of the store ends by removing the folders that are neither named,
 * pinned nor held. The audit log records each name that is removed, or given to another image.
 *
 * An image's folder has image.json, `rootfs`, and `full` if anything in it is private (see
 * tree.h). One of version 1 has lost its modes, and is replaced when it is added again.
 */
#pragma once

#include "compiler/plan/image.h"
#include "runtime/image/reference.h"

/* Where a new image is made. */
struct image_staging {
    const char *name;    /* with its tag */
    int root;            /* an empty folder, for the image's files */
    const char *scratch; /* another beside it, which is removed afterwards */
};

struct image_source {
    const char *action; /* for the log: import, pull or build */
    /*
     * Returns a new {sha256, files, bytes, skipped}, perhaps with `aliases`, `env`, `working_dir`
     * and `origin`; or NULL. The owner must be able to read all that it leaves in `root`.
     */
    json_t *(*fill)(void *context, const struct image_staging *staging, struct error *err);
    void *context;
};

/*
 * Each of these gives a new {name, digest, files, bytes, skipped, imported}, perhaps with `origin`,
 * or a list of them.
 */
int image_add(const char *state_dir, const char *name, const struct image_source *source,
              json_t **entry, struct error *err);
int image_list(const char *state_dir, json_t **entries, struct error *err);
int image_remove(const char *state_dir, const char *reference, json_t **entries, struct error *err);

/* The image stays in the store until the caller closes its `dir`. */
struct image *image_open(struct arena *arena, const char *state_dir, const char *reference,
                         struct error *err);
/*
 * The same for a policy's image, whose `root` then has the private files if the task is root. If
 * `held` is the digest of a stored image, that is opened, whatever the name means now.
 */
struct image *image_open_for(struct arena *arena, const char *state_dir,
                             const struct policy *policy, const char *held, struct error *err);
/* Makes a hard link to the image's details. The image stays stored while that exists. Sets errno.
 */
int image_hold(const struct image *image, int dir, const char *name);
