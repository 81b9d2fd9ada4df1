#include "backends/linux/disk_image.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/loop.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "backends/linux/child/filesystem.h"
#include "base/disk/ext4.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"

#define LOOP_CONTROL "/dev/loop-control"
#define BALLAST "ballast"

enum {
    BYTES_FOR_EACH_FILE = 8192, /* where there is no limit on files */
    ATTACH_ATTEMPTS = 64,
};

bool disk_image_is_possible(void)
{
    return access(LOOP_CONTROL, R_OK | W_OK) == 0 && ext4_can_format();
}

static int format(int image, const struct limit limits[LIMIT_COUNT], struct error *err)
{
    uint64_t bytes = limits[LIMIT_DISK].value;
    uint64_t files =
        limits[LIMIT_FILES].set ? limits[LIMIT_FILES].value : bytes / BYTES_FOR_EACH_FILE;
    return ext4_format(image, (struct ext4_capacity){bytes, files}, err);
}

/* Returns the device, open. Another program may take a free one before we do. */
static int attach(struct arena *arena, int image, const char *image_path, struct ledger *ledger,
                  const char **path, struct error *err)
{
    AUTO_FD int control = open(LOOP_CONTROL, O_RDWR | O_CLOEXEC);
    const struct loop_config config = {.fd = (unsigned)image,
                                       .block_size = EXT4_BLOCK,
                                       .info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO};
    for (int attempt = 0; attempt < ATTACH_ATTEMPTS; attempt++) {
        int number = control < 0 ? -1 : ioctl(control, LOOP_CTL_GET_FREE);
        if (number < 0)
            break;
        *path = arena_printf(arena, "/dev/loop%d", number);
        if (ledger_add(ledger,
                       json_pack("{s:s, s:s, s:s}", "kind", "loop_device", "name", *path, "image",
                                 image_path),
                       err) < 0)
            return -1;
        AUTO_FD int device = open(*path, O_RDWR | O_CLOEXEC);
        if (device >= 0 && ioctl(device, LOOP_CONFIGURE, &config) == 0)
            return fd_take(&device);
        if (errno != EBUSY && errno != ENXIO)
            break;
    }
    return error_errno(err, "cannot attach a loop device");
}

int disk_image_create(const char *dir, const struct limit limits[LIMIT_COUNT],
                      struct ledger *ledger, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    const char *image_path = path_join(&arena, dir, "disk.img");
    const char *device_path = NULL;
    AUTO_FD int image = open(image_path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (image < 0)
        return error_errno(err, "cannot create %s", image_path);
    AUTO_FD int device = format(image, limits, err) < 0
                             ? -1
                             : attach(&arena, image, image_path, ledger, &device_path, err);
    if (device < 0)
        return error_context(err, "making the task's disk");
    const char *const options[] = {"source",
                                   device_path,
                                   "noinit_itable",
                                   NULL,
                                   "nobarrier",
                                   NULL,
                                   "no_prefetch_block_bitmaps",
                                   NULL,
                                   NULL};
    int root = filesystem_create("ext4", options, MOUNT_ATTR_NODEV);
    return root < 0 ? error_errno(err, "cannot mount the task's disk") : root;
}

static int take_spare_blocks(int file, uint64_t limit)
{
    struct statfs usage;
    if (fstatfs(file, &usage) < 0)
        return -1;
    uint64_t available = usage.f_bavail * EXT4_BLOCK;
    return available > limit ? fallocate(file, 0, 0, (off_t)(available - limit)) : 0;
}

int disk_image_trim(int root, const struct limit limits[LIMIT_COUNT], struct error *err)
{
    AUTO_FD int ballast =
        mkdirat(root, BALLAST, 0700) < 0 ? -1 : openat(root, BALLAST, O_RDONLY | O_CLOEXEC);
    AUTO_FD int file =
        ballast < 0 ? -1 : openat(ballast, "blocks", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 ||
        (limits[LIMIT_FILES].set && ext4_use_up_inodes(ballast, limits[LIMIT_FILES].value) < 0) ||
        take_spare_blocks(file, limits[LIMIT_DISK].value) < 0)
        return error_errno(err, "cannot limit the task's disk");
    return 0;
}

/* Through sysfs: opening the device would keep it attached. The folder's name is the sandbox's id.
 */
int disk_image_is_attached(const char *device, const char *image)
{
    AUTO_ARENA struct arena arena = {0};
    char backing[PATH_MAX];
    const char *file =
        arena_printf(&arena, "/sys/block/%s/loop/backing_file", path_basename(device));
    if (file_read_small(AT_FDCWD, file, backing, sizeof backing) < 0)
        return (errno == ENOENT || errno == ENODEV) && access("/sys/block", F_OK) == 0 ? 0 : -1;
    return strstr(backing, path_basename(path_parent(&arena, image))) != NULL;
}
