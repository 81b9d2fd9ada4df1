#include "backends/guest/protocol/sync_protocol.h"

#include <sys/param.h>

#include "base/text.h"
#include "compiler/plan/guest.h"

/* Far below what an emulated machine on a busy host manages. */
enum {
    SLOWEST_BYTES_PER_MS = 1024,
    SLOWEST_MS_PER_ENTRY = 2
};

/* For a guess at the number of files, where only `disk` limits it. */
enum {
    BYTES_PER_FILE = 4096
};

const char *const own_folder_paths[OWN_FOLDER_COUNT] = {
    [OWN_WORKSPACE] = ROOTFS_WORKSPACE, [OWN_TMP] = ROOTFS_TMP, [OWN_SHM] = ROOTFS_SHM};

unsigned sync_folders(const struct plan *plan)
{
    unsigned folders = 0;
    LIST_EACH (dir, plan->guest_disk.dirs)
        for (enum own_folder folder = 0; folder < OWN_FOLDER_COUNT; folder++)
            folders |= (unsigned)text_equal(*dir, own_folder_paths[folder]) << folder;
    return folders;
}

uint64_t sync_earned_ms(uint64_t entries, uint64_t bytes)
{
    return entries * SLOWEST_MS_PER_ENTRY + bytes / SLOWEST_BYTES_PER_MS;
}

uint64_t sync_timeout_ms(const struct plan *plan)
{
    if (sync_folders(plan) == 0)
        return 0;
    uint64_t files = plan_guest_disk_capacity(plan, LIMIT_FILES);
    uint64_t bytes = plan_guest_disk_capacity(plan, LIMIT_DISK);
    bytes = bytes ? bytes : MAX_GUEST_DISK_BYTES;
    uint64_t earned_ms = sync_earned_ms(files ? files : bytes / BYTES_PER_FILE, bytes);
    return MIN(SYNC_PATIENCE_MS + earned_ms, SYNC_LONGEST_MS);
}
