/* Chooses what holds the task's own files, so that a full disk is ENOSPC and not a lack of memory.
 */
#include <sys/resource.h>

#include "compiler/plan/guest.h"
#include "compiler/plan/steps.h"

static const char *rule_text(const struct plan *plan, enum limit_id id)
{
    char text[LIMIT_TEXT_SIZE];
    return arena_printf(plan->arena, "%s %s", limit_kinds[id].name,
                        limit_format(id, plan->limits[id].value, text));
}

static void note(struct plan *plan, enum limit_id id, const char *mechanism)
{
    if (plan->guest_disk.exists)
        mechanism =
            arena_printf(plan->arena, "the guest's ext4 disk; around the monitor, %s", mechanism);
    if (plan->limits[id].set)
        plan_note(plan, plan->limits[id].span, rule_text(plan, id), mechanism);
}

static void sample(struct plan *plan, const char *cause, const char *remedy,
                   struct diagnostics *diags)
{
    for (enum limit_id id = LIMIT_DISK; id <= LIMIT_FILES; id++)
        if (plan->limits[id].set)
            plan->sampled[id] = plan_weaken_limit(
                plan,
                (struct gap){rule_text(plan, id), plan->limits[id].span, cause,
                             "what can be read of its folders is measured by sampling", remedy},
                diags);
    if (plan->limits[LIMIT_DISK].set)
        LIST_PUSH(plan->arena, plan->rlimits,
                  {RLIMIT_FSIZE, "RLIMIT_FSIZE", plan->limits[LIMIT_DISK].value});
}

static bool crowds_memory(const struct limit limits[LIMIT_COUNT])
{
    const struct limit *disk = &limits[LIMIT_DISK], *memory = &limits[LIMIT_MEMORY];
    return disk->set && memory->set && disk->value > memory->value / 4 * 3;
}

/* A user who lowers `memory` under a built-in profile did not ask for that profile's disk limit. */
bool plan_shrink_default_disk(const struct plan_target *target, struct limit limits[LIMIT_COUNT])
{
    const struct source *source = limits[LIMIT_DISK].span.source;
    if (!target->rootfs || target->disk_images || !crowds_memory(limits) || !source ||
        !source->is_built_in)
        return false;
    limits[LIMIT_DISK].value = limits[LIMIT_MEMORY].value / 2;
    return true;
}

void plan_disk(struct plan *plan, struct diagnostics *diags)
{
    const struct limit *disk = &plan->limits[LIMIT_DISK];
    const struct limit *memory = &plan->limits[LIMIT_MEMORY];
    plan->guest_disk.exists = plan->target.guest && plan->target.guest->has_disk;
    if (!disk->set && !plan->limits[LIMIT_FILES].set)
        return;
    if (!plan->target.rootfs) {
        sample(plan, "the task has no file system of its own", "use the namespace backend", diags);
        return;
    }
    /* A tmpfs of no set size could take the monitor's memory, and the files would go with that. */
    if (!disk->set && plan->guest_disk.exists) {
        note(plan, LIMIT_FILES, "sampling of the host's copy");
        return;
    }
    if (crowds_memory(plan->limits) && plan->target.disk_images) {
        plan->disk = DISK_IMAGE;
        note(plan, LIMIT_DISK, "the size of an ext4 image on a loop device");
        note(plan, LIMIT_FILES, "the inodes of that image");
        return;
    }
    bool shrinks = plan_shrink_default_disk(&plan->target, plan->limits);
    bool exceeds_memory = crowds_memory(plan->limits) && disk->value > memory->value;
    if (exceeds_memory && plan->guest_disk.exists) {
        note(plan, LIMIT_DISK, "the size of its image, and sampling of the host's copy");
        note(plan, LIMIT_FILES, "sampling of the host's copy");
        return;
    }
    if (exceeds_memory) {
        sample(plan, "a disk larger than memory needs root, a loop device and mke2fs",
               "lower 'disk' below 'memory'", diags);
        return;
    }
    plan->disk = DISK_TMPFS;
    note(plan, LIMIT_DISK,
         shrinks ? "the size of a tmpfs, charged to memory and cut to half of it"
                 : "the size of a tmpfs, charged to memory");
    note(plan, LIMIT_FILES, "the inodes of a tmpfs");
}
