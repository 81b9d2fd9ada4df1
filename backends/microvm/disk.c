/*
 * The image is sparse. If the task root fills up beneath it, the task ends as crashed and its files
 * are not synced. The guest counts hard links to one file once, but a sync can fail when names
 * exceed the `files` limit by GUEST_SPARE_LINKS.
 */
#include "backends/microvm/disk.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/statfs.h>

#include "backends/guest/jail.h"
#include "base/disk/ext4.h"
#include "base/fs/fd.h"
#include "base/fs/tree.h"

int microvm_create(struct backend_host *host, const struct sandbox_spec *spec,
                   struct ledger *ledger, struct sandbox **out, struct error *err)
{
    AUTO_FD int lower = spec->lower ? open(spec->lower, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    struct tree_size size = {0};
    if (lower >= 0)
        tree_measure(lower, UINT64_MAX, &size);
    struct plan *plan = arena_alloc(host->arena, sizeof *plan);
    *plan = *spec->plan;
    plan->guest_disk.exempt_bytes = size.bytes;
    plan->guest_disk.exempt_files = size.files;
    struct sandbox_spec sized = *spec;
    sized.plan = plan;
    return guest_create(host, &sized, ledger, out, err);
}

/* What has been put into the task's folders, without a lower layer. */
static int measure_filled(const struct sandbox *sandbox, struct tree_size *size)
{
    const struct plan *jail = sandbox->launch.plan;
    if (jail->disk == DISK_HOST_DIR) {
        tree_measure(sandbox->workspace, UINT64_MAX, size);
        if (sandbox->tmp >= 0)
            tree_measure(sandbox->tmp, UINT64_MAX, size);
        size->bytes -= MIN(size->bytes, jail->guest_disk.exempt_bytes);
        size->files -= MIN(size->files, jail->guest_disk.exempt_files);
        return 0;
    }
    struct statfs usage;
    if (fstatfs(sandbox->workspace, &usage) < 0)
        return -1;
    uint64_t used = (usage.f_blocks - usage.f_bfree) * (uint64_t)usage.f_bsize;
    uint64_t files = jail->limits[LIMIT_FILES].value;
    size->bytes = used - MIN(used, sandbox->rootfs.disk_used);
    size->files = files - MIN(files, usage.f_ffree);
    return 0;
}

/* The jail's disk is larger than the task's limits, so it has not refused what passes them. */
static int refuse_excess(struct sandbox *sandbox, struct error *err)
{
    const struct limit *limits = sandbox->launch.plan->guest_limits;
    struct workspace workspace;
    struct tree_size size = {0};
    if (sandbox->launch.plan->project || (!limits[LIMIT_DISK].set && !limits[LIMIT_FILES].set))
        return 0;
    if (linux_open_workspace(sandbox, &workspace, err) < 0)
        return -1;
    if (measure_filled(sandbox, &size) < 0)
        return error_errno(err, "cannot measure the task's files");
    if ((limits[LIMIT_DISK].set && size.bytes >= limits[LIMIT_DISK].value + EXT4_BLOCK) ||
        (limits[LIMIT_FILES].set && size.files > limits[LIMIT_FILES].value))
        return error_coded(err, ERROR_INVALID_INPUT,
                           "the input or checkpoint is more than the task's 'disk' or 'files' "
                           "limit");
    return 0;
}

int microvm_finish_preparing(struct sandbox *sandbox, struct error *err)
{
    return refuse_excess(sandbox, err) < 0 ? -1 : guest_finish_preparing(sandbox, err);
}
