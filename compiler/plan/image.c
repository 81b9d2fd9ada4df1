#include "compiler/plan/image.h"

#include <fcntl.h>

#include "base/fs/path.h"
#include "base/fs/resolve.h"

struct image_search {
    struct arena *arena;
    const struct image *image;
};

static int look_up_in_image(void *context, struct path_step *step)
{
    const struct image_search *search = context;
    const char *stored = path_join(search->arena, search->image->root, step->path + 1);
    struct stat status;
    if (lstat(stored, &status) < 0)
        return -1;
    return S_ISLNK(status.st_mode) ? path_step_read_link(step, AT_FDCWD, stored) : 0;
}

const char *image_resolve(struct arena *arena, const struct image *image, const char *path,
                          struct stat *status)
{
    struct image_search search = {arena, image};
    const struct link_resolver resolver = {
        .look_up = look_up_in_image, .context = &search, .max_links = KERNEL_MAX_LINKS};
    AUTO_BUFFER struct buffer reached = {0};
    if (resolve_links(&resolver, path, &reached) < 0 ||
        lstat(path_join(arena, image->root, reached.data + 1), status) < 0)
        return NULL;
    return arena_strdup(arena, reached.data);
}

json_t *image_to_json(const struct image *image)
{
    return image
               ? json_pack("{s:o, s:s}", "name", json_message(image->name), "digest", image->digest)
               : NULL;
}
