#include "base/privilege/drop.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fs/fd.h"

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

static int map_to_itself(const char *file, unsigned id)
{
    char line[32];
    snprintf(line, sizeof line, "%u %u 1", id, id);
    return file_write_small(AT_FDCWD, file, line);
}

int identity_read_own_files(void)
{
    const struct identity own = {geteuid(), getegid()};
    const uint32_t reading = CAP_TO_MASK(CAP_DAC_READ_SEARCH);
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {
        {.effective = reading, .permitted = reading}};
    if (unshare(CLONE_NEWUSER) < 0 ||
        file_write_small(AT_FDCWD, "/proc/self/setgroups", "deny") < 0 ||
        map_to_itself("/proc/self/uid_map", own.uid) < 0 ||
        map_to_itself("/proc/self/gid_map", own.gid) < 0)
        return -1;
    return (int)syscall(SYS_capset, &header, sets);
}

int identity_drop_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return -1;
    return (int)syscall(SYS_capset, &header, none);
}
