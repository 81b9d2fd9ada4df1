#include "base/disk/ext4.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/ipc/spawn.h"

enum {
    INODE = 256,
    OWN_INODES = 64,
    FEWEST_UNLIMITED_FILES = 256 * 1024,
    OWN_BYTES = 32 * 1024 * 1024,
    FORMAT_TIMEOUT_MS = 60000,
};

static const char *find_mke2fs(void)
{
    static const char *const places[] = {"/usr/sbin/mke2fs", "/sbin/mke2fs", "/usr/bin/mke2fs"};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (access(places[i], X_OK) == 0)
            return places[i];
    return NULL;
}

bool ext4_can_format(void)
{
    return find_mke2fs() != NULL;
}

uint64_t ext4_count_inodes(struct ext4_capacity capacity)
{
    uint64_t plenty = MAX(capacity.bytes / EXT4_BLOCK, FEWEST_UNLIMITED_FILES);
    return (capacity.files ? capacity.files : plenty) + OWN_INODES;
}

uint64_t ext4_image_bytes(struct ext4_capacity capacity)
{
    /* Each group's inodes are rounded up, and many inodes make many groups. */
    uint64_t tables = ext4_count_inodes(capacity) * (INODE + INODE / 16);
    return (capacity.bytes + capacity.bytes / 32 + tables + OWN_BYTES) / EXT4_BLOCK * EXT4_BLOCK;
}

/* The inode tables are left unwritten: a hole reads as the zeros that they need. */
int ext4_format(int image, struct ext4_capacity capacity, struct error *err)
{
    uint64_t size = ext4_image_bytes(capacity);
    if (ftruncate(image, (off_t)size) < 0)
        return error_errno(err, "cannot make an image of %" PRIu64 " bytes", size);
    const char *features = "none,extent,dir_index,filetype,flex_bg,sparse_super2,uninit_bg,"
                           "ext_attr,large_file,huge_file,dir_nlink,extra_isize,64bit";
    const char *settings = "lazy_itable_init=1,nodiscard,num_backup_sb=0";
    char count[32];
    snprintf(count, sizeof count, "-N%" PRIu64, ext4_count_inodes(capacity));
    const char *words[] = {find_mke2fs(), "-qF",    "-m0", "-b4096", "-I256",          count,
                           "-O",          features, "-E",  settings, "/proc/self/fd/3"};
    const struct spawn mke2fs = {
        .argv = {words, COUNT_OF(words)}, .fds = {-1, -1, -1, image}, .fd_count = 4};
    if (words[0])
        return spawn_run(mke2fs, FORMAT_TIMEOUT_MS, -1, NULL, err);
    error_set(err, "mke2fs is missing");
    return error_remedy(err, "install e2fsprogs");
}

int ext4_use_up_inodes(int dir, uint64_t left)
{
    struct statfs usage;
    if (fstatfs(dir, &usage) < 0)
        return -1;
    for (uint64_t spare = usage.f_ffree; spare > left; spare--) {
        char name[24];
        snprintf(name, sizeof name, "%" PRIu64, spare);
        if (mknodat(dir, name, S_IFREG, 0) < 0)
            return -1;
    }
    return 0;
}
