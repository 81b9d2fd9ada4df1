#include "backends/linux/child/privileges.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/fs/fd.h"

static int write_map(int process_dir, const char *file, unsigned inner, unsigned outer)
{
    char line[32];
    snprintf(line, sizeof line, "%u %u 1", inner, outer);
    return file_write_small(process_dir, file, line);
}

int identity_write_maps(pid_t process, struct identity inner, struct identity outer,
                        bool deny_setgroups)
{
    char path[32] = "/proc/self";
    if (process != 0)
        snprintf(path, sizeof path, "/proc/%d", process);
    AUTO_FD int dir = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return identity_write_maps_at(dir, inner, outer, deny_setgroups);
}

int identity_write_maps_at(int dir, struct identity inner, struct identity outer,
                           bool deny_setgroups)
{
    if (dir < 0 || (deny_setgroups && file_write_small(dir, "setgroups", "deny") < 0) ||
        write_map(dir, "uid_map", inner.uid, outer.uid) < 0)
        return -1;
    return write_map(dir, "gid_map", inner.gid, outer.gid);
}
