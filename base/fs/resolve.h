/*
 * Resolving a path one name at a time, for trees where the kernel cannot do it for us: an image, a
 * task's planned mounts, an archive that is half unpacked.
 *
 * The resolver does what all such trees share. It splits the path, applies "." and "..", puts a
 * link's target in place of the link, counts links, and never lets the path leave the root. It
 * touches no file. A callback looks each name up, and decides what a missing one means.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "base/buffer.h"

enum {
    KERNEL_MAX_LINKS = 40
};

enum path_step_kind {
    PATH_STEP_NAME,          /* down, to an ordinary name */
    PATH_STEP_SAME,          /* "." or the empty name beside a slash */
    PATH_STEP_PARENT,        /* ".." */
    PATH_STEP_RELATIVE_LINK, /* back to the directory of the link just found */
    PATH_STEP_ABSOLUTE_LINK, /* back to the root, for the link just found */
};

/* Its strings last only for the callback. */
struct path_step {
    enum path_step_kind kind;
    const char *name;
    const char *path;      /* where the step leads: absolute from the root, and clean */
    const char *rest;      /* what follows the next slash; NULL at the last name */
    char target[PATH_MAX]; /* empty; look_up fills it to have a link followed */
};

struct link_resolver {
    /* Both return 0, or -1 to stop the resolution. look_up gets each PATH_STEP_NAME. */
    int (*look_up)(void *context, struct path_step *step);
    /* Gets the other steps, for a caller that tracks its own position. May be NULL. */
    int (*on_move)(void *context, struct path_step *step);
    void *context;
    unsigned max_links; /* one more is ELOOP */
    /*
     * By default the root acts as "/", as after chroot(2). With this, ".." at the root is EXDEV,
     * and so is an absolute link, unless `root_path` is set and the link's target begins with it.
     */
    bool stays_beneath;
    const char *root_path;
};

/*
 * Resolves `path` from the root, whether or not it begins with a slash. `reached` is set to where
 * it got, in the form of a step's path. Returns 0, or -1 with errno; a callback's errno is kept.
 */
int resolve_links(const struct link_resolver *resolver, const char *path, struct buffer *reached);

/* For look_up: reads the link at `path` as the step's target. Returns -1 and sets errno. */
int path_step_read_link(struct path_step *step, int dir, const char *path);
