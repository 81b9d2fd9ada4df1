/*
 * Replacing a file gives nobody new read or write access, and gives execute access only to its
 * readers. An older file in a withheld artifact's place is moved to a subfolder, so that nobody
 * takes it for this task's. It stays if the two are equal, or if the output folder is the input.
 */
#include "runtime/files/artifact_output.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"

int artifact_output_open(struct artifact_output *output, const char *path, const char *new_dir,
                         const char *input_dir)
{
    *output = (struct artifact_output){.dir = -1, .new_dir = path ? NULL : new_dir};
    if (path && path_make_dirs(AT_FDCWD, path, 0777) < 0)
        return -1;
    struct stat own, input;
    output->dir = open(path ? path : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (output->dir < 0 || faccessat(output->dir, ".", W_OK | X_OK, AT_EACCESS) < 0 ||
        fstat(output->dir, &own) < 0)
        return -1;
    output->is_input = path && input_dir && stat(input_dir, &input) == 0 &&
                       input.st_dev == own.st_dev && input.st_ino == own.st_ino;
    if (path || faccessat(output->dir, new_dir, F_OK, 0) < 0)
        return 0;
    errno = EEXIST;
    return -1;
}

/* Replaces `dir` with the one of that name inside it. */
static int step_into(int *dir, const char *name)
{
    int inside = openat(*dir, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (inside < 0)
        return -1;
    fd_close(dir);
    *dir = inside;
    return 0;
}

/* Missing folders are made with `mode`, unless that is 0. */
static int open_parent(int root, const char *path, mode_t mode)
{
    AUTO_FREE char *names = must_strdup(path);
    AUTO_FD int dir = fcntl(root, F_DUPFD_CLOEXEC, 0);
    char *rest = names;
    for (const char *name = strsep(&rest, "/"); rest; name = strsep(&rest, "/"))
        if ((mode && mkdirat(dir, name, mode) < 0 && errno != EEXIST) || step_into(&dir, name) < 0)
            return -1;
    return fd_take(&dir);
}

static int open_destination(struct artifact_output *output, const char *path)
{
    if (output->new_dir && (mkdirat(output->dir, output->new_dir, 0777) < 0 ||
                            step_into(&output->dir, output->new_dir) < 0))
        return -1;
    output->new_dir = NULL;
    return open_parent(output->dir, path, 0777);
}

static int copy_bytes(int from, int to, uint64_t size, char sha256[SHA256_HEX_SIZE])
{
    AUTO_FREE char *chunk = must_resize(NULL, FILE_CHUNK, 1);
    struct digest digest;
    digest_begin(&digest);
    while (size > 0) {
        errno = ESTALE;
        ssize_t got = read(from, chunk, size < FILE_CHUNK ? (size_t)size : FILE_CHUNK);
        if (got <= 0 || fd_write_all(to, chunk, (size_t)got) < 0)
            return -1;
        digest_add(&digest, chunk, (size_t)got);
        size -= (uint64_t)got;
    }
    digest_end(&digest, sha256);
    return 0;
}

/* The most that a replacement may grant. Whoever could read a program could already run a copy. */
static mode_t widest_mode(int dir, const char *name, const struct stat *replaced)
{
    AUTO_BUFFER struct buffer path = {0};
    buffer_printf(&path, "/proc/self/fd/%d/%s", dir, name);
    mode_t mode = replaced->st_mode | (replaced->st_mode & 0444) >> 2;
    /* With an ACL, the group's bits are a mask, and not what the group itself may do. */
    bool has_acl = lgetxattr(path.data, "system.posix_acl_access", NULL, 0) > 0;
    return mode & (has_acl ? 0707 : 0777);
}

/* The same mode under another group would let other people in. */
static int keep_owners(int file, const struct stat *replaced, mode_t widest)
{
    struct stat status;
    if (fstat(file, &status) < 0)
        return -1;
    if (status.st_gid != replaced->st_gid && fchown(file, (uid_t)-1, replaced->st_gid) < 0)
        widest &= 0707 | (widest & S_IRWXO) << 3;
    if ((status.st_mode & ACCESSPERMS & ~widest) && fchmod(file, status.st_mode & widest) < 0)
        return -1;
    /* Only root can give a file away. */
    if (status.st_uid != replaced->st_uid)
        (void)!fchown(file, replaced->st_uid, (gid_t)-1);
    return 0;
}

int artifact_output_put_file(struct artifact_output *output, const struct walk_entry *entry,
                             int from, char sha256[SHA256_HEX_SIZE])
{
    AUTO_FD int dir = open_destination(output, entry->path);
    if (dir < 0)
        return -1;
    struct stat old;
    bool replaces =
        fstatat(dir, entry->name, &old, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(old.st_mode);
    mode_t widest = replaces ? widest_mode(dir, entry->name, &old) : ACCESSPERMS;
    const struct publish_options options = {
        .temp_name = ".sealcell-XXXXXXXXXXXXXXXX",
        .mode = (entry->status.st_mode & S_IXUSR ? 0755 : 0644) & widest,
        .start_unnamed = true};
    AUTO_PENDING_FILE struct pending_file file = PENDING_FILE_NONE;
    if (publish_begin(&file, dir, entry->name, options) < 0 ||
        (replaces && keep_owners(file.fd, &old, widest) < 0) ||
        copy_bytes(from, file.fd, (uint64_t)entry->status.st_size, sha256) < 0)
        return -1;
    return publish_commit(&file);
}

int artifact_output_put_link(struct artifact_output *output, const char *path, const char *target)
{
    AUTO_FD int dir = open_destination(output, path);
    if (dir < 0)
        return -1;
    if (symlinkat(target, dir, path_basename(path)) == 0)
        return 0;
    char temp[sizeof ".sealcell-00000000"];
    snprintf(temp, sizeof temp, ".sealcell-%08x", randombytes_random());
    if (errno != EEXIST || symlinkat(target, dir, temp) < 0)
        return -1;
    if (renameat(dir, temp, dir, path_basename(path)) == 0)
        return 0;
    int saved = errno;
    unlinkat(dir, temp, 0);
    errno = saved;
    return -1;
}

static bool is_same_as(int dir, const struct stat *status, const struct walk_entry *entry)
{
    if (((status->st_mode ^ entry->status.st_mode) & S_IFMT) ||
        status->st_size != entry->status.st_size)
        return false;
    AUTO_FREE char *ours = must_resize(NULL, FILE_CHUNK, 2);
    char *theirs = ours + FILE_CHUNK;
    if (S_ISLNK(status->st_mode)) {
        ssize_t length = readlinkat(dir, entry->name, ours, PATH_MAX);
        return length > 0 && readlinkat(entry->dir, entry->name, theirs, PATH_MAX) == length &&
               memcmp(ours, theirs, (size_t)length) == 0;
    }
    AUTO_FD int older = openat(dir, entry->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    AUTO_FD int newer = walk_open_file(entry);
    ssize_t got;
    while ((got = read(older, ours, FILE_CHUNK)) > 0)
        if (read(newer, theirs, (size_t)got) != got || memcmp(ours, theirs, (size_t)got) != 0)
            return false;
    return got == 0;
}

int artifact_output_move_older(struct artifact_output *output, const char *path,
                               const struct walk_entry *withheld)
{
    if (output->is_input || output->new_dir)
        return 0;
    const char *name = path_basename(path);
    struct stat status;
    AUTO_FD int dir = open_parent(output->dir, path, 0);
    if (dir < 0 || fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT || errno == ENOTDIR ? 0 : -1;
    if (!(S_ISREG(status.st_mode) || S_ISLNK(status.st_mode)) ||
        (withheld && is_same_as(dir, &status, withheld)))
        return 0;
    /* The name is random, so that no artifact can land on what was moved. */
    if (!*output->older_dir)
        snprintf(output->older_dir, sizeof output->older_dir, ".older-%08x", randombytes_random());
    AUTO_BUFFER struct buffer moved = {0};
    buffer_printf(&moved, "%s/%s", output->older_dir, path);
    AUTO_FD int to = open_parent(output->dir, moved.data, 0700);
    return to < 0 ? -1 : renameat(dir, name, to, name);
}
