/* What the probe found on this host. */
#pragma once

#include "backends/linux/cgroup_layout.h"
#include "backends/linux/early_network.h"
#include "backends/linux/identity.h"
#include "backends/linux/procfs.h"
#include "base/fs/boot_id.h"

struct backend_host {
    struct arena *arena;
    struct cgroup_layout cgroups;
    struct uid_range uids; /* empty where tasks have the caller's uid */
    const char *task_root; /* holds the folders of tasks whose disk is not a tmpfs */
    char boot_id[BOOT_ID_SIZE];
    struct early_network network;
    struct guest_host *guest; /* for a backend with a kernel of its own */
};

/* Loads a seccomp filter that allows everything. There is no undoing it, so call it in a child. */
int host_load_empty_filter(unsigned flags);
/* The part of a probe that changes nothing. It needs `host->uids`. */
void host_probe_kernel(const struct backend_host *host, struct plan_target *target);
