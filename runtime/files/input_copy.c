#include "runtime/files/input_copy.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/memory.h"

int input_copy_attributes(int to, const struct stat *status)
{
    const struct timespec times[] = {status->st_atim, status->st_mtim};
    mode_t mode = (status->st_mode & 0777) | (S_ISDIR(status->st_mode) ? 0700 : 0400);
    return fchmod(to, mode) < 0 ? -1 : futimens(to, times);
}

int input_create_file(int dir, const char *name)
{
    return openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

int input_make_dir(int dir, const char *name)
{
    return mkdirat(dir, name, 0755) < 0 && errno != EEXIST ? -1 : fd_open_dir(dir, name);
}

int input_make_symlink(const char *text, int dir, const char *name, const struct stat *status)
{
    const struct timespec times[] = {status->st_atim, status->st_mtim};
    return symlinkat(text, dir, name) < 0 ? -1 : utimensat(dir, name, times, AT_SYMLINK_NOFOLLOW);
}

int input_open_parent(int root, const char *path)
{
    AUTO_FREE char *names = must_strdup(path);
    int dir = fd_open_dir(root, ".");
    char *rest = names;
    for (const char *name = strsep(&rest, "/"); rest && dir >= 0; name = strsep(&rest, "/")) {
        AUTO_FD int parent = dir;
        dir = input_make_dir(parent, name);
    }
    return dir;
}

int input_make_hard_link(int root, const char *first_path, int dir, const char *name)
{
    AUTO_FD int parent = input_open_parent(root, first_path);
    return parent < 0 ? -1 : linkat(parent, path_basename(first_path), dir, name, 0);
}
