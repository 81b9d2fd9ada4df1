/* The agent as pid 1 of a virtual machine. All that `boot` does ends up in a shared snapshot. */
#include <errno.h>
#include <fcntl.h>
#include <linux/random.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "backends/guest/protocol/kernel.h"
#include "backends/linux/host.h"
#include "backends/microvm/agent/channel.h"
#include "backends/table.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "compiler/plan/guest.h"

enum {
    MAX_OPEN_FILES = 1024 * 1024
};

static const struct filesystem {
    const char *source, *target, *type;
    unsigned long flags;
} filesystems[] = {
    {"dev", "/dev", "devtmpfs", MS_NOSUID | MS_NOEXEC},
    {"proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC},
    {"sys", "/sys", "sysfs", MS_NOSUID | MS_NODEV | MS_NOEXEC},
    {"cgroup", "/sys/fs/cgroup", "cgroup2", MS_NOSUID | MS_NODEV | MS_NOEXEC},
    {"/dev/vda", GUEST_ROOT, "erofs", MS_RDONLY | MS_NOSUID | MS_NODEV},
};

static const char *const settings[][2] = {
    {"/proc/sys/kernel/kptr_restrict", "2"},
    {"/proc/sys/kernel/dmesg_restrict", "1"},
    /* The machine is barely larger than the task's limit, which is the cgroup's to enforce. */
    {"/proc/sys/vm/overcommit_memory", "1"},
    {"/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids +cpu"},
};

static int load_modules(struct error *err)
{
    for (int number = 0;; number++) {
        char path[32];
        snprintf(path, sizeof path, "/%d.ko", number);
        AUTO_FD int module = open(path, O_RDONLY | O_CLOEXEC);
        if (module < 0 && errno == ENOENT)
            return 0;
        if (module < 0 || syscall(SYS_finit_module, module, "", 0) < 0)
            return error_errno(err, "cannot load the kernel module %s", path);
    }
}

/* pivot_root cannot leave the kernel's first root, and a task's init needs to. */
static int leave_initial_root(struct error *err)
{
    if (mkdir("/next", 0755) < 0 || mount("root", "/next", "tmpfs", 0, "mode=755") < 0 ||
        chdir("/next") < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 ||
        path_make_dirs(AT_FDCWD, "/var/tmp", 0755) < 0 || mkdir("/run", 0755) < 0 ||
        path_make_dirs(AT_FDCWD, GUEST_FUSE_MOUNT, 0755) < 0)
        return error_errno(err, "cannot make the guest's own root");
    return 0;
}

static int set_kernel_up(struct error *err)
{
    for (const struct filesystem *each = filesystems; each < filesystems + COUNT_OF(filesystems);
         each++)
        if (path_make_dirs(AT_FDCWD, each->target, 0755) < 0 ||
            mount(each->source, each->target, each->type, each->flags, NULL) < 0)
            return error_errno(err, "cannot mount the guest's %s", each->type);
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (file_write_small(AT_FDCWD, settings[i][0], settings[i][1]) < 0)
            return error_errno(err, "cannot set %s", settings[i][0]);
    /* A kernel that cannot load modules lacks the file. */
    if (file_write_small(AT_FDCWD, "/proc/sys/kernel/modules_disabled", "1") < 0 && errno != ENOENT)
        return error_errno(err, "cannot turn off the loading of modules");
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, MAX_OPEN_FILES}) < 0)
        return error_errno(err, "cannot raise the limit on open files");
    return 0;
}

static int boot(char *const *arguments, struct guest_channel *out, struct error *err)
{
    if (load_modules(err) < 0 || leave_initial_root(err) < 0 || set_kernel_up(err) < 0)
        return -1;
    return channel_open(arguments[0], out, err);
}

static int reseed(const struct resume_info *resume_info)
{
    struct {
        int bits, size;
        uint8_t bytes[sizeof resume_info->entropy];
    } seed = {8 * sizeof seed.bytes, sizeof seed.bytes};
    memcpy(seed.bytes, resume_info->entropy, sizeof seed.bytes);
    AUTO_FD int pool = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    return pool < 0 || ioctl(pool, RNDADDENTROPY, &seed) < 0 ? -1 : ioctl(pool, RNDRESEEDCRNG);
}

static int wake(struct arena *arena, const struct resume_info *resume_info,
                struct backend_host **host, struct ledger *ledger, struct error *err)
{
    const struct timespec now = {resume_info->seconds, resume_info->nanoseconds};
    if (clock_settime(CLOCK_REALTIME, &now) < 0)
        return error_errno(err, "cannot set the guest's clock");
    if (reseed(resume_info) < 0)
        return error_errno(err, "cannot reseed the guest's randomness");
    struct plan_target target = {0};
    if (namespace_backend.probe(arena, &target, host, err) < 0)
        return -1;
    /* The FUSE mount shows the task's files under this uid, which the relay has in the jail. */
    (*host)->uids = (struct uid_range){INNER_ID, 1};
    return ledger_create(AT_FDCWD, "/run/ledger", ledger, err);
}

/*
 * With the task's uid, kill(-1) reaches only the task's processes. They go first, so that none acts
 * on an error from the share. MNT_FORCE ends the FUSE connection even though the mount is in use.
 * glibc's setresuid would wait for our other threads, which may be waiting for the share.
 */
static void abandon(void)
{
    if (syscall(SYS_setresuid, INNER_ID, INNER_ID, 0) == 0)
        kill(-1, SIGKILL);
    if (syscall(SYS_setresuid, 0, 0, 0) == 0)
        umount2(GUEST_FUSE_MOUNT, MNT_FORCE);
}

const struct guest_kernel linux_kernel = {
    .name = "linux",
    .boot = boot,
    .wake = wake,
    .shares_files = true,
    .backend = &namespace_backend,
    .abandon = abandon,
};
