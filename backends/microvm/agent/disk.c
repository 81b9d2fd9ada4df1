#include "backends/microvm/agent/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/disk/ext4.h"
#include "base/fs/fd.h"
#include "compiler/plan/guest.h"

#define DEVICE "vdb"
#define SETTINGS "/sys/fs/ext4/" DEVICE "/"
#define BALLAST GUEST_DISK "/ballast"
#define SHM GUEST_DISK "/shm"

/* Nothing here outlives the machine, so no write needs to be ordered or hurried. */
#define OPTIONS "nobarrier,noinit_itable,no_prefetch_block_bitmaps,noauto_da_alloc,errors=panic"

enum {
    NEARLY_FULL = 2 * 1024 * 1024
};

static struct {
    const struct plan *plan;
    int root; /* opened before the first write, so that syncfs reports every failed one */
    /* What is in use that is not the task's: ext4's own, the ballast and the lower layer. */
    uint64_t uncounted_bytes, uncounted_files;
    bool has_failed;
} disk;

static uint64_t used_bytes(const struct statfs *usage)
{
    return (usage->f_blocks - usage->f_bfree) * EXT4_BLOCK;
}

static int make_places(bool is_limited)
{
    static const char *const places[] = {GUEST_DISK ROOTFS_WORKSPACE, GUEST_DISK ROOTFS_TMP, SHM};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (mkdir(places[i], 0700) < 0)
            return -1;
    /* As on the host's kernel, shared memory is on the disk only so as to share its limits. */
    if (!is_limited && mount("shm", SHM, "tmpfs", MS_NOSUID | MS_NODEV, "mode=700") < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (chown(places[i], INNER_ID, INNER_ID) < 0)
            return -1;
    return mkdir(BALLAST, 0700);
}

int guest_disk_mount(const struct plan *plan, struct error *err)
{
    const struct limit *limits = plan->limits;
    /* An image without a limit is as large as the host's disk, and must give freed blocks back. */
    const char *options = limits[LIMIT_DISK].set ? OPTIONS : OPTIONS ",discard";
    if (mkdir(GUEST_DISK, 0755) < 0 ||
        mount("/dev/" DEVICE, GUEST_DISK, "ext4", MS_NOSUID | MS_NODEV, options) < 0) {
        error_errno(err, "cannot mount the guest's disk");
        if (err->errnum == ENODEV)
            error_remedy(err, "its kernel lacks ext4; run 'sealcell guest build' again");
        return error_classify(err, ERROR_BACKEND_UNAVAILABLE);
    }
    struct statfs usage;
    disk.root = open(GUEST_DISK, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (disk.root < 0 || make_places(limits[LIMIT_DISK].set || limits[LIMIT_FILES].set) < 0 ||
        fstatfs(disk.root, &usage) < 0)
        return error_errno(err, "cannot make the task's folders on the guest's disk");
    disk.uncounted_bytes = used_bytes(&usage) + plan->guest_disk.exempt_bytes;
    disk.uncounted_files = usage.f_files - usage.f_ffree + plan->guest_disk.exempt_files;
    disk.plan = plan;
    return 0;
}

static uint64_t left_of(uint64_t limit, uint64_t uncounted, uint64_t used)
{
    return limit + uncounted - MIN(used, limit + uncounted);
}

static int limit_files(uint64_t limit)
{
    struct statfs before, after;
    AUTO_FD int ballast = open(BALLAST, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (ballast < 0 || fstatfs(disk.root, &before) < 0)
        return -1;
    uint64_t left = left_of(limit, disk.uncounted_files, before.f_files - before.f_ffree);
    if (ext4_use_up_inodes(ballast, left) < 0 || fstatfs(disk.root, &after) < 0)
        return -1;
    disk.uncounted_bytes += used_bytes(&after) - used_bytes(&before);
    return 0;
}

/* ext4 gives its reserved blocks to no file's data, not even root's. */
static int limit_bytes(uint64_t limit)
{
    struct statfs usage;
    if (fstatfs(disk.root, &usage) < 0)
        return -1;
    uint64_t left = howmany(left_of(limit, disk.uncounted_bytes, used_bytes(&usage)), EXT4_BLOCK);
    if (left >= usage.f_bavail)
        return 0;
    char reserved[24];
    snprintf(reserved, sizeof reserved, "%" PRIu64, (uint64_t)usage.f_bfree - left);
    return file_write_small(AT_FDCWD, SETTINGS "reserved_clusters", reserved);
}

int guest_disk_limit(struct error *err)
{
    const struct limit *limits = disk.plan->limits;
    if ((limits[LIMIT_FILES].set && limit_files(limits[LIMIT_FILES].value) < 0) ||
        (limits[LIMIT_DISK].set && limit_bytes(limits[LIMIT_DISK].value) < 0))
        return error_errno(err, "cannot limit the guest's disk");
    return 0;
}

void guest_disk_measure(struct sandbox_report *report)
{
    struct statfs usage;
    if (!disk.plan || fstatfs(disk.root, &usage) < 0)
        return;
    const struct limit *limits = disk.plan->limits;
    uint64_t used = used_bytes(&usage);
    report->disk_bytes = (int64_t)(used - MIN(used, disk.uncounted_bytes));
    /* ext4 refuses a write a little before it is full. */
    report->reached[LIMIT_DISK] =
        limits[LIMIT_DISK].set &&
        usage.f_bavail * EXT4_BLOCK <= MIN(limits[LIMIT_DISK].value / 64, NEARLY_FULL);
    report->reached[LIMIT_FILES] = limits[LIMIT_FILES].set && usage.f_ffree == 0;
}

/*
 * syncfs would write out all that is cached, for nothing. ext4 warns of each failed write, so only
 * a disk with warnings is asked.
 */
int guest_disk_check(struct error *err)
{
    char warnings[24] = "";
    if (!disk.plan)
        return 0;
    file_read_small(AT_FDCWD, SETTINGS "warning_count", warnings, sizeof warnings);
    if (!disk.has_failed && *warnings != '0')
        disk.has_failed = syncfs(disk.root) < 0;
    if (!disk.has_failed)
        return 0;
    error_set(err, "the host could not store a write to the guest's disk");
    return error_remedy(err, "make room in the task root");
}
