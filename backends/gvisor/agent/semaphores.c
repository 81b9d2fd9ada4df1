/*
 * sem_open maps a temporary file, links it to the semaphore's name, and removes the temporary name.
 * gVisor takes two links to a host's file for two files when it matches a futex, so the process
 * that made a semaphore and one that opens it by name would never wake each other. A rename keeps
 * them one.
 */
#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "backends/gvisor/agent/init.h"
#include "base/fs/fd.h"
#include "base/text.h"

static const char *name_in_shm(const char *path)
{
    if (!text_starts_with(path, ROOTFS_SHM "/"))
        return NULL;
    const char *name = path + strlen(ROOTFS_SHM "/");
    return strchr(name, '/') ? NULL : name;
}

/* As glibc makes them, or musl. */
static bool is_temporary_name(const char *name)
{
    return (text_starts_with(name, "sem.") && strlen(name) == strlen("sem.XXXXXX")) ||
           text_starts_with(name, "tmp-");
}

/* Nothing takes the name between the check and the rename, since every link waits for the tracer.
 */
bool semaphore_rename_into_place(const char *from_path, const char *to_path)
{
    const char *from = name_in_shm(from_path), *to = name_in_shm(to_path);
    if (!from || !to || !is_temporary_name(from))
        return false;
    struct stat status;
    AUTO_FD int shm = open(ROOTFS_SHM, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return shm >= 0 && fstatat(shm, from, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISREG(status.st_mode) && status.st_size == sizeof(sem_t) &&
           fstatat(shm, to, &status, AT_SYMLINK_NOFOLLOW) < 0 && errno == ENOENT &&
           renameat(shm, from, shm, to) == 0;
}
