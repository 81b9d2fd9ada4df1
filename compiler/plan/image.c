#include "compiler/plan/image.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/path.h"

enum {
    MAX_LINKS = 40
};

const char *image_resolve(struct arena *arena, const struct image *image, const char *path,
                          struct stat *status)
{
    const char *reached = "/";
    char *rest = arena_strdup(arena, path);
    char target[PATH_MAX];
    for (int links = 0; rest;) {
        const char *name = strsep(&rest, "/");
        const char *next = text_equal(name, "..")  ? path_parent(arena, reached)
                           : text_equal(name, ".") ? reached
                                                   : path_join(arena, reached, name);
        const char *stored = path_join(arena, image->root, next + 1);
        if (lstat(stored, status) < 0)
            return NULL;
        if (!S_ISLNK(status->st_mode)) {
            reached = next;
            continue;
        }
        ssize_t length = readlink(stored, target, sizeof target);
        if (length <= 0 || ++links > MAX_LINKS)
            return NULL;
        reached = *target == '/' ? "/" : reached;
        rest = arena_printf(arena, "%.*s/%s", (int)length, target, rest ? rest : "");
    }
    return reached;
}

json_t *image_to_json(const struct image *image)
{
    return image
               ? json_pack("{s:o, s:s}", "name", json_message(image->name), "digest", image->digest)
               : NULL;
}
