/* What a virtual machine boots from: a kernel, its modules, and a root as an erofs file. */
#pragma once

#include "backends/guest/cache.h"
#include "compiler/plan/image.h"

/* In a guest's folder. The erofs file of an image has the same name in its own. */
#define PART_KERNEL "kernel"
#define PART_MODULES "modules" /* 0.ko, 1.ko and so on, to be loaded in that order */
/* The same, numbered on from those. It is missing if the kernel has no vsock. */
#define PART_VSOCK_MODULES "vsock-modules"
#define PART_ROOT_DIR "root"
#define PART_ROOT "root.erofs"

/* What to build a guest from. Each pointer may be NULL. */
struct parts_request {
    string_list packages;
    const struct image *image; /* the root, in place of packages */
    const char *kernel, *modules, *kernel_config;
};

/*
 * Its details are {built, packages, kernel_release, kernel_digest, root_digest, sizes}, and {image,
 * env} if its root is an image. If none has been built, err->code is ERROR_NO_GUEST.
 */
int parts_open(struct arena *arena, struct cache_entry *out, struct error *err);
/* Shows its progress on stderr. Leaves the guest alone if nothing that it is made from has changed.
 */
int parts_build(struct arena *arena, const struct parts_request *request, int interrupt,
                bool *changed, struct error *err);
/* Empties the cache, or only of what tasks make. What running tasks hold is left for next time. */
int parts_remove(struct arena *arena, bool keeps_guest, struct error *err);
int parts_open_image(struct arena *arena, const struct image *image, int interrupt,
                     struct cache_entry *out, struct error *err);
