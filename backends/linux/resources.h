/* The ledger's resources, as `destroy` and `verify` read them. */
#pragma once

#include "backends/ledger.h"
#include "backends/linux/container.h"
#include "backends/linux/procfs.h"

struct resource {
    const char *kind, *name;
    const json_t *entry;
};

/* What has ended since the task began. Each later value implies that more resources are gone. */
enum ending {
    ENDED_NOTHING,
    ENDED_CONTAINER,
    ENDED_BOOT
};

struct resources {
    LIST(struct resource) list;
    enum ending ended;
    enum container container;
};

struct resources resources_of(struct arena *arena, const struct ledger *ledger);
bool resource_is(const struct resource *resource, const char *kind);

typedef LIST(pid_t) pid_list;
int resource_cgroup_members(struct arena *arena, const struct resource *resource, pid_list *out);
/* As mount_namespace_count_mounts. */
long resource_count_mounts(const struct resource *resource);
/* As disk_image_is_attached. */
int resource_holds_image(const struct resource *resource);
/* The entries of the host's /dev/shm that the task's uid owns; none once another task has it. */
int resource_shared_memory(struct arena *arena, const struct resource *resource, string_list *out);

/* Whether `verify` would find everything gone, leaving aside the uid's reservation. */
bool resources_are_gone(struct ledger *ledger, const struct resources *resources);
