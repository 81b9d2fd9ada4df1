#include "backends/linux/child/mount_namespace.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/memory.h"

/* The kernel's interface, which is newer than the headers that we build with. */
#define GET_MOUNT_NAMESPACE_ID _IOR(0xb7, 0x5, uint64_t)
#define LIST_FROM_ROOT UINT64_MAX
enum {
    LISTMOUNT_SYSCALL = 458
};

struct mount_request {
    uint32_t size, spare;
    uint64_t mount, after, namespace;
};

long mount_namespace_count_mounts(uint64_t id)
{
    const struct mount_request request = {sizeof request, 0, LIST_FROM_ROOT, 0, id};
    uint64_t mounts[256];
    long count = syscall(LISTMOUNT_SYSCALL, &request, mounts, COUNT_OF(mounts), 0);
    if (count < 0)
        return errno == ENOENT ? 0 : -1;
    return count > 0 ? count : 1;
}

uint64_t mount_namespace_own_id(void)
{
    AUTO_FD int namespace = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC);
    uint64_t id;
    return namespace < 0 || ioctl(namespace, GET_MOUNT_NAMESPACE_ID, &id) < 0 ? 0 : id;
}
