#include "programs/unpack/beneath.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"

/* More than the kernel follows. */
enum {
    MAX_LINKS = 41
};

static int open_subfolder(int dir, const char *name)
{
    return fd_open_dir(dir, name);
}

int beneath_open_dir(int root, const char *path, uint64_t *made)
{
    AUTO_FREE char *names = must_strdup(path);
    int dir = open_subfolder(root, ".");
    for (char *rest = *path ? names : NULL; rest && dir >= 0;) {
        const char *name = strsep(&rest, "/");
        AUTO_FD int parent = dir;
        dir = open_subfolder(parent, name);
        if (dir < 0 && errno == ENOENT && made && mkdirat(parent, name, 0755) == 0) {
            ++*made;
            dir = open_subfolder(parent, name);
        }
    }
    return dir;
}

static void drop_last_name(struct buffer *path)
{
    const char *slash = strrchr(buffer_text(path), '/');
    buffer_set_length(path, slash ? (size_t)(slash - path->data) : 0);
}

static int fail_with(int cause)
{
    errno = cause;
    return -1;
}

int beneath_resolve(int root, const char *path, bool is_rooted, struct buffer *out)
{
    AUTO_ARENA struct arena arena = {0};
    char *rest = arena_strdup(&arena, path);
    char target[PATH_MAX];
    buffer_set_length(out, 0);
    for (int links = 0; rest;) {
        const char *name = strsep(&rest, "/");
        if (text_equal(name, "..")) {
            if (out->length == 0 && !is_rooted)
                return fail_with(EXDEV);
            drop_last_name(out);
        }
        if (!*name || path_is_dot_or_dot_dot(name))
            continue;
        buffer_printf(out, "%s%s", out->length ? "/" : "", name);
        ssize_t length = readlinkat(root, out->data, target, sizeof target);
        if (length < 0 && errno != EINVAL && errno != ENOENT && errno != ENOTDIR)
            return -1;
        if (length <= 0)
            continue;
        if (*target == '/' && !is_rooted)
            return fail_with(EXDEV);
        if (++links > MAX_LINKS)
            return fail_with(ELOOP);
        drop_last_name(out);
        if (*target == '/')
            buffer_set_length(out, 0);
        rest = arena_printf(&arena, "%.*s/%s", (int)length, target, rest ? rest : "");
    }
    return 0;
}

int beneath_empty(int dir, const char *path, const json_t *kept)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandirat(dir, ".", &entries, NULL, NULL);
    int result = count < 0 ? -1 : 0;
    for (int i = 0; i < count; i++) {
        if (result == 0 && !path_is_dot_or_dot_dot(entries[i]->d_name))
            result = beneath_remove(dir, path_join(&arena, path, entries[i]->d_name), kept);
        free(entries[i]);
    }
    return result;
}

int beneath_remove(int dir, const char *path, const json_t *kept)
{
    const char *name = path_basename(path);
    bool is_kept = json_object_get(kept, path);
    AUTO_FD int inner = open_subfolder(dir, name);
    if (inner < 0 && errno != ENOTDIR)
        return errno == ENOENT ? 0 : -1;
    if (inner >= 0 && beneath_empty(inner, path, kept) < 0)
        return -1;
    return is_kept ? 0 : unlinkat(dir, name, inner < 0 ? 0 : AT_REMOVEDIR);
}
