#include "base/fs/dir.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"

void dir_close(struct dir_reader *reader)
{
    int saved = errno;
    if (reader->stream)
        closedir(reader->stream);
    *reader = (struct dir_reader){.fd = -1};
    errno = saved;
}

int dir_open(struct dir_reader *reader, int parent, const char *path)
{
    return dir_adopt(reader, openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

int dir_adopt(struct dir_reader *reader, int fd)
{
    *reader = (struct dir_reader){.stream = fd < 0 ? NULL : fdopendir(fd), .fd = fd};
    if (reader->stream)
        return 0;
    fd_close(&reader->fd);
    return -1;
}

int dir_next(struct dir_reader *reader)
{
    const struct dirent *entry;
    do {
        errno = 0; /* only errno tells an error from the end */
        entry = readdir(reader->stream);
    } while (entry && path_is_dot_or_dot_dot(entry->d_name));
    if (!entry)
        return errno ? -1 : 0;
    reader->name = entry->d_name;
    reader->type = entry->d_type;
    return 1;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

int dir_list(struct arena *arena, int parent, const char *path, string_list *names)
{
    AUTO_DIR struct dir_reader reader = {0};
    string_list found = {0};
    int more;
    *names = found;
    if (dir_open(&reader, parent, path) < 0)
        return -1;
    while ((more = dir_next(&reader)) > 0)
        LIST_PUSH(arena, found, arena_strdup(arena, reader.name));
    if (more < 0)
        return -1;
    if (found.items)
        qsort(found.items, found.count, sizeof *found.items, compare_names);
    *names = found;
    return 0;
}
