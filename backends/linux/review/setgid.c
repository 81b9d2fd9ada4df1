/*
 * On a folder the setgid bit only chooses the group of new files, and every chmod in a team's
 * folder repeats it. On a file it would give the caller's group to whoever runs that file.
 *
 * The task could swap a folder for a file after any check, so its call never runs. The supervisor
 * opens the folder through the task's own mounts, as the task's user, and changes what it opened.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "backends/linux/review/review.h"
#include "base/fs/fd.h"
#include "base/text.h"
#include "compiler/seccomp/table.h"

#define OWN_DESCRIPTORS "/proc/self/fd/"

struct chmod_call {
    int dir;
    char path[PATH_MAX]; /* empty for `dir` itself */
    mode_t mode;
    bool follows;
};

/* Where the caller's paths start. */
struct origins {
    int root, dir;
    char dir_path[PATH_MAX];
};

static bool read_path(pid_t thread, uint64_t address, char path[PATH_MAX])
{
    const struct iovec local = {path, PATH_MAX};
    const struct iovec remote = {(void *)(uintptr_t)address, PATH_MAX}; /* NOLINT(*-int-to-ptr) */
    ssize_t length = process_vm_readv(thread, &local, 1, &remote, 1, 0);
    return length > 0 && memchr(path, '\0', (size_t)length);
}

/* The C library changes a file that it holds with O_PATH by its name in /proc. */
static void resolve_own_descriptor(struct chmod_call *call)
{
    const size_t length = strlen(OWN_DESCRIPTORS);
    if (!call->follows || strncmp(call->path, OWN_DESCRIPTORS, length) != 0)
        return;
    char *end;
    long fd = strtol(call->path + length, &end, 10);
    if (*end || end == call->path + length || fd < 0 || fd > INT_MAX)
        return;
    call->dir = (int)fd;
    *call->path = '\0';
}

static bool decode(const struct seccomp_notif *call, struct chmod_call *out)
{
    const char *name = syscall_name_of(call->data.nr);
    const __u64 *next = call->data.args;
    bool has_path = !text_equal(name, "fchmod");
    if (has_path && !text_equal(name, "chmod") && !text_equal(name, "fchmodat") &&
        !text_equal(name, "fchmodat2"))
        return false;
    out->dir = text_equal(name, "chmod") ? AT_FDCWD : (int)*next++;
    *out->path = '\0';
    if (has_path && !read_path((pid_t)call->pid, *next++, out->path))
        return false;
    out->mode = (mode_t)*next++ & ALLPERMS;
    int flags = text_equal(name, "fchmodat2") ? (int)*next : 0;
    out->follows = !(flags & AT_SYMLINK_NOFOLLOW);
    if ((flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)) ||
        (has_path ? !*out->path && !(flags & AT_EMPTY_PATH) : out->dir < 0))
        return false;
    resolve_own_descriptor(out);
    return true;
}

static void close_origins(struct origins *origins)
{
    fd_close(&origins->root);
    fd_close(&origins->dir);
}

static bool open_origins(pid_t thread, const struct chmod_call *call, struct origins *out)
{
    char link[64];
    snprintf(link, sizeof link, "/proc/%d/root", thread);
    out->root = open(link, O_PATH | O_CLOEXEC);
    if (call->dir == AT_FDCWD || *call->path == '/')
        snprintf(link, sizeof link, "/proc/%d/cwd", thread);
    else
        snprintf(link, sizeof link, "/proc/%d/fd/%d", thread, call->dir);
    out->dir = open(link, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return out->root >= 0 && out->dir >= 0 &&
           readlink(link, out->dir_path, sizeof out->dir_path - 1) > 0;
}

/* No link or ".." may lead out of the task's root into ours. */
static int open_folder(const struct origins *origins, const struct chmod_call *call)
{
    const int flags = O_PATH | O_DIRECTORY | (call->follows ? 0 : O_NOFOLLOW);
    if (!*call->path)
        return fcntl(origins->dir, F_DUPFD_CLOEXEC, 0);
    int folder = fd_open_resolving(origins->dir, call->path, flags, 0,
                                   RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS);
    if (folder >= 0 || errno != EXDEV)
        return folder;
    char whole[2 * PATH_MAX];
    snprintf(whole, sizeof whole, "%s/%s", *call->path == '/' ? "" : origins->dir_path, call->path);
    return fd_open_resolving(origins->root, whole, flags, 0,
                             RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS);
}

/* Returns 0 or an errno. The owner is checked here too, in case we have kept CAP_FOWNER. */
static int change_mode(const struct origins *origins, const struct chmod_call *call, uid_t user)
{
    AUTO_FD int folder = open_folder(origins, call);
    struct stat status;
    if (folder < 0 || fstat(folder, &status) < 0)
        return errno;
    if (status.st_uid != user)
        return EPERM;
    char link[32];
    snprintf(link, sizeof link, OWN_DESCRIPTORS "%d", folder);
    return chmod(link, call->mode) < 0 ? errno : 0;
}

static bool act_as(struct identity user)
{
    setfsgid(user.gid);
    setfsuid(user.uid);
    return (gid_t)setfsgid((gid_t)-1) == user.gid && (uid_t)setfsuid((uid_t)-1) == user.uid;
}

bool review_chmod(const struct launch *launch, int listener, const struct seccomp_notif *call,
                  int *error)
{
    struct chmod_call decoded;
    __attribute__((cleanup(close_origins))) struct origins origins = {.root = -1, .dir = -1};
    if (!decode(call, &decoded) || !open_origins((pid_t)call->pid, &decoded, &origins) ||
        !review_is_waiting(listener, call))
        return false;
    const struct identity ours = {geteuid(), getegid()};
    const struct identity user = launch->plan->target.own_uid ? launch->identity : ours;
    int result = act_as(user) ? change_mode(&origins, &decoded, user.uid) : ENOTDIR;
    act_as(ours);
    *error = -result;
    return result != ENOTDIR;
}
