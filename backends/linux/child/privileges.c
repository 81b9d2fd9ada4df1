#include "backends/linux/child/privileges.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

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
    if (dir < 0 || (deny_setgroups && file_write_small(dir, "setgroups", "deny") < 0) ||
        write_map(dir, "uid_map", inner.uid, outer.uid) < 0)
        return -1;
    return write_map(dir, "gid_map", inner.gid, outer.gid);
}

int identity_assume(struct identity identity)
{
    if (syscall(SYS_setgroups, 0, NULL) < 0 ||
        setresgid(identity.gid, identity.gid, identity.gid) < 0)
        return -1;
    return setresuid(identity.uid, identity.uid, identity.uid);
}

int identity_assume_keeping_capabilities(struct identity identity)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    if (syscall(SYS_capget, &header, sets) < 0 || prctl(PR_SET_KEEPCAPS, 1) < 0 ||
        identity_assume(identity) < 0)
        return -1;
    return (int)syscall(SYS_capset, &header, sets);
}

/* With no_new_privs set, no exec can bring one back. */
int identity_drop_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return -1;
    return (int)syscall(SYS_capset, &header, none);
}
