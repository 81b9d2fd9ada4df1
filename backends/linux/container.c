/*
 * The ledger has the id of the topmost cgroup that its supervisor could see. If recovery sees
 * another, it asks the kernel for that id with open_by_handle_at. A stale handle shows that the
 * whole container is gone, with every process and cgroup beneath it.
 *
 * While the container exists, the task is left to it, and only its credentials are revoked. If the
 * kernel will not say, the task is quarantined. So is one whose keeper or proxy was in another pid
 * namespace.
 */
#include "backends/linux/container.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "backends/linux/procfs.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"

enum {
    FILEID_KERNFS = 0xfe
};

#define HOSTS_PID_NAMESPACE 0xeffffffcU

/* A cgroup's inode number is its id, which the kernel never gives out again. */
struct cgroup_id {
    uint64_t hierarchy, group;
};

static const char *find_top(struct arena *arena, const char *group, struct cgroup_id *id)
{
    const char *top = NULL;
    for (const char *path = group; path[0] == '/' && path[1];) {
        struct statfs filesystem = {0};
        struct stat status;
        path = path_parent(arena, path);
        if (statfs(path, &filesystem) < 0 && errno == ENOENT)
            continue;
        if (filesystem.f_type == 0)
            return NULL;
        if (filesystem.f_type != CGROUP_SUPER_MAGIC && filesystem.f_type != CGROUP2_SUPER_MAGIC)
            break;
        if (stat(path, &status) < 0)
            return NULL;
        top = path;
        *id = (struct cgroup_id){status.st_dev, status.st_ino};
    }
    errno = ENODEV;
    return top;
}

const char *container_id(struct arena *arena, const char *group)
{
    struct cgroup_id id;
    return find_top(arena, group, &id)
               ? arena_printf(arena, "%" PRIu64 ":%" PRIu64, id.hierarchy, id.group)
               : NULL;
}

/* A file handle can open any cgroup, visible here or not. That needs CAP_DAC_READ_SEARCH. */
static bool can_open_by_id(int mount, uint64_t group)
{
    AUTO_FREE struct file_handle *handle = must_alloc(sizeof *handle + sizeof group);
    *handle = (struct file_handle){sizeof group, FILEID_KERNFS};
    memcpy(handle->f_handle, &group, sizeof group);
    AUTO_FD int found = open_by_handle_at(mount, handle, O_PATH | O_CLOEXEC);
    return found >= 0;
}

static enum container container_of_group(const char *group, const char *recorded)
{
    AUTO_ARENA struct arena arena = {0};
    struct cgroup_id ours;
    const char *top = find_top(&arena, group, &ours);
    /* `verify` reports a hierarchy that is not mounted. */
    if (!top)
        return errno == ENODEV ? CONTAINER_THIS : CONTAINER_UNKNOWN;
    char *end;
    struct cgroup_id theirs = {strtoull(recorded, &end, 10)};
    theirs.group = strtoull(end + (*end == ':'), NULL, 10);
    if (theirs.hierarchy != ours.hierarchy)
        return CONTAINER_UNKNOWN;
    if (theirs.group == ours.group)
        return CONTAINER_THIS;
    AUTO_FD int mount = open(top, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* A file system without handles would report every handle as stale. */
    if (mount < 0 || !can_open_by_id(mount, ours.group))
        return CONTAINER_UNKNOWN;
    if (can_open_by_id(mount, theirs.group))
        return CONTAINER_RUNNING;
    return errno == ESTALE ? CONTAINER_ENDED : CONTAINER_UNKNOWN;
}

enum container container_of(const struct ledger *ledger)
{
    enum container found = CONTAINER_THIS;
    bool is_first = true;
    for (size_t i = 0; !ledger->was_made_here && i < json_array_size(ledger->resources); i++) {
        const json_t *entry = json_array_get(ledger->resources, i);
        const char *name = json_get_string(entry, "name");
        const char *recorded = json_get_string(entry, "container");
        if (!name || !recorded)
            continue;
        enum container verdict = container_of_group(name, recorded);
        /* A runtime removes a container's groups one by one. */
        if (verdict == CONTAINER_RUNNING)
            return verdict;
        found = is_first || verdict == found ? verdict : CONTAINER_UNKNOWN;
        is_first = false;
    }
    return found;
}

/* A namespace's number is given out again once it ends, so its first process helps to name it. */
static json_t *name_pid_namespace(void)
{
    struct stat namespace = {.st_ino = HOSTS_PID_NAMESPACE};
    struct process_info first = {0};
    /* A kernel may have no such namespaces, and /proc may hide other users' processes. */
    if ((stat("/proc/self/ns/pid", &namespace) < 0 && errno != ENOENT) ||
        (namespace.st_ino != HOSTS_PID_NAMESPACE && procfs_read_process(1, &first) < 0 &&
         errno != ESRCH && errno != EPERM))
        return NULL;
    return json_sprintf("%ju:%" PRIu64, (uintmax_t) namespace.st_ino, first.start_time);
}

json_t *container_name_process(pid_t pid)
{
    struct process_info process;
    json_t *namespace = procfs_read_process(pid, &process) < 0 ? NULL : name_pid_namespace();
    if (!namespace)
        return NULL;
    return json_pack("{s:i, s:I, s:o}", "pid", pid, "start_time", (json_int_t)process.start_time,
                     "pid_namespace", namespace);
}

int container_open_process(const json_t *named)
{
    const json_t *theirs = json_object_get(named, "pid_namespace");
    AUTO_JSON *ours = name_pid_namespace();
    if (!ours)
        return -1;
    errno = EXDEV;
    if (theirs && !json_equal(theirs, ours))
        return -1;
    return procfs_open_living_process((pid_t)json_get_integer(named, "pid"),
                                      (uint64_t)json_get_integer(named, "start_time"));
}
