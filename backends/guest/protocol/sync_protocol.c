#include "backends/guest/protocol/sync_protocol.h"

#include <sys/param.h>

#include "base/text.h"
#include "compiler/plan/guest.h"

/* Far below what an emulated machine on a busy host manages. */
enum {
    SLOWEST_BYTES_PER_MS = 1024,
    SLOWEST_MS_PER_ENTRY = 2,
    FEWEST_SCANNED_PER_CPU_MS = 4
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

static uint64_t max_bytes(const struct plan *plan)
{
    uint64_t bytes = plan_guest_disk_capacity(plan, LIMIT_DISK);
    return bytes ? bytes : MAX_GUEST_DISK_BYTES;
}

static uint64_t max_files(const struct plan *plan)
{
    uint64_t files = plan_guest_disk_capacity(plan, LIMIT_FILES);
    return files ? files : max_bytes(plan) / BYTES_PER_FILE;
}

uint64_t sync_scan_cpu_ms(const struct plan *plan, uint64_t entries)
{
    return MIN(entries, max_files(plan)) / FEWEST_SCANNED_PER_CPU_MS;
}

uint64_t sync_timeout_ms(const struct plan *plan)
{
    if (sync_folders(plan) == 0)
        return 0;
    uint64_t earned_ms = sync_earned_ms(max_files(plan), max_bytes(plan));
    return MIN(SYNC_PATIENCE_MS + earned_ms, SYNC_LONGEST_MS);
}
