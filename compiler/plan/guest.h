/*
 * The plan of a task that has its own kernel is applied in two halves. The host's half is the jail,
 * which confines the relay and the monitor. The guest's half is applied by the agent, and confines
 * the task itself.
 */
#pragma once

#include "base/disk/ext4.h"
#include "base/fs/path.h"
#include "compiler/plan/plan.h"

/* In the jail, which has the host's system folders, a /proc, and the usual devices. */
#define JAIL_TASK "/task"   /* the task's root, with empty /proc and /dev/pts */
#define JAIL_SCRATCH "/tmp" /* the monitor's own, a tmpfs of 16 MiB */
#define JAIL_RELAY "/monitor/sealcell-relay"
/* A folder on the task's disk, where the relay makes the image of a guest's own disk. */
#define JAIL_IMAGE_DIR "/monitor/image"

/*
 * For a guest with a disk, the relay starts with this descriptor of the workspace. It lies beneath
 * the mounts of `readonly workspace`, so the relay closes it before the task starts.
 */
enum {
    JAIL_WORKSPACE_FD = 254
};

/* In a virtual machine. */
#define GUEST_ROOT "/guest/root"        /* the target's image */
#define GUEST_FUSE_MOUNT "/guest/share" /* JAIL_TASK, served by the relay */
#define GUEST_DISK "/guest/disk"        /* its own disk */

struct guest_fact {
    const char *name, *value;
};

/* What a guest's kernel offers. The backend's probe fills it. */
struct plan_guest {
    int landlock_abi;
    bool seccomp_listener;
    bool traces_syscalls; /* a tracer stands in for that listener */
    bool has_cgroups;     /* v2, for memory and pids */
    bool has_disk;        /* of its own, for the task's own places */
    /* For `policy compile`. The last three stand in for Landlock and the guest's cgroups. */
    const char *boundary, *files, *memory, *pids;
    const char *why_emulated; /* NULL unless the processor is emulated */
    /* For the audit record: the monitor's version, digests of the kernel and the root. */
    LIST(struct guest_fact) facts;
    /* Why no guest can be started here, or NULL. The plan then serves only to record that. */
    const struct error *failure;

    /* The host's own, which the task's target no longer shows. */
    int host_landlock_abi;
    bool host_has_core_handler;
};

/* A host path that a monitor needs, and where it finds it. RIGHT_DEVICE marks a device. */
struct monitor_path {
    const char *source, *target;
    unsigned rights;
};

struct monitor_needs {
    LIST(struct monitor_path) paths;
    const char *syscalls; /* the inside of a `syscalls` block, for relay and monitor */
    bool mounts;          /* it makes namespaces and mounts, which Landlock would forbid */
    /* The jail's limits, where the task has such a limit. */
    uint64_t memory, pids;
};

/*
 * The host's half. Its wall time is longer by `head_start_ms`, for the guest to boot. Returns NULL
 * with the reasons in `diags`.
 */
const struct plan *plan_jail(const struct plan *plan, const struct monitor_needs *needs,
                             uint64_t head_start_ms, struct diagnostics *diags);
/* A jail that holds no task. */
const struct plan *plan_monitor_job(struct arena *arena, const struct plan_target *target,
                                    const struct monitor_needs *needs, uint64_t timeout_ms,
                                    struct diagnostics *diags);
/*
 * The guest's half. It has no policy, grants or enforcement notes. The jail limits CPU time and CPU
 * share. Whatever the jail has mounted (grants, input and writable folders) becomes a MOUNT_BIND
 * with `is_from_policy` set: from beneath GUEST_FUSE_MOUNT, or for an own place of a guest that has
 * a disk, from beneath GUEST_DISK.
 */
const struct plan *plan_inside_guest(const struct plan *plan);
/* The guest's facts as an object; NULL where there is no guest. */
json_t *plan_guest_json(const struct plan *plan);

/* Where the agent has one of `guest_disk.dirs`. */
static inline const char *plan_guest_disk_dir(struct arena *arena, const char *dir)
{
    return path_join(arena, GUEST_DISK, path_basename(dir));
}

#define MAX_GUEST_DISK_BYTES (UINT64_C(1) << 40)
#define MAX_GUEST_DISK_FILES (UINT64_C(1) << 28)

/* What the guest's disk must hold, for LIMIT_DISK or LIMIT_FILES; 0 without that limit. */
static inline uint64_t plan_guest_disk_capacity(const struct plan *plan, enum limit_id id)
{
    const struct plan_guest_disk *disk = &plan->guest_disk;
    uint64_t most = id == LIMIT_DISK ? MAX_GUEST_DISK_BYTES : MAX_GUEST_DISK_FILES;
    uint64_t sum =
        plan->limits[id].value + (id == LIMIT_DISK ? disk->exempt_bytes : disk->exempt_files);
    return !plan->limits[id].set ? 0 : sum < most ? sum : most;
}

/* A hard link takes no inode in the guest, but it does on a tmpfs of the host's. */
enum {
    GUEST_SPARE_LINKS = 65536
};

/* How many names the host expects on the guest's disk; 0 if nothing limits them. */
static inline uint64_t plan_guest_disk_names(const struct plan *plan)
{
    const struct ext4_capacity capacity = {plan_guest_disk_capacity(plan, LIMIT_DISK),
                                           plan_guest_disk_capacity(plan, LIMIT_FILES)};
    return capacity.bytes || capacity.files ? ext4_count_inodes(capacity) + GUEST_SPARE_LINKS : 0;
}
