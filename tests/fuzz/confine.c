#include "tests/fuzz/confine.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "tests/fuzz/fuzz.h"

static void enter_user_namespace(struct arena *arena)
{
    const char *uids = arena_printf(arena, "0 %u 1", geteuid());
    const char *gids = arena_printf(arena, "0 %u 1", getegid());
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0 ||
        file_write_small(AT_FDCWD, "/proc/self/setgroups", "deny") < 0 ||
        file_write_small(AT_FDCWD, "/proc/self/uid_map", uids) < 0 ||
        file_write_small(AT_FDCWD, "/proc/self/gid_map", gids) < 0) {
        perror("this fuzzer needs root or user namespaces");
        exit(EXIT_FAILURE);
    }
}

const char *confine_to_scratch(void)
{
    AUTO_ARENA struct arena arena = {0};
    const char *scratch = scratch_dir();
    const char *work = path_parent(&arena, getenv("SEALCELL_FUZZ_FOLDER"));
    if (unshare(CLONE_NEWNS) < 0)
        enter_user_namespace(&arena);
    struct mount_attr shut = {MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV, .propagation = MS_PRIVATE};
    struct mount_attr writable = {.attr_clr = MOUNT_ATTR_RDONLY};
    REQUIRE(mount_setattr(AT_FDCWD, "/", AT_RECURSIVE, &shut, sizeof shut) == 0);
    REQUIRE(mount(work, work, NULL, MS_BIND, NULL) == 0);
    REQUIRE(mount_setattr(AT_FDCWD, work, 0, &writable, sizeof writable) == 0);
    REQUIRE(mount("scratch", scratch, "tmpfs", MS_NODEV, "size=1m,nr_inodes=1000") == 0);
    struct __user_cap_header_struct self = {_LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    REQUIRE(syscall(SYS_capset, &self, none) == 0);
    return scratch;
}
