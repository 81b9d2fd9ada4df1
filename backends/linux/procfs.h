/* What /proc says about processes and mounts. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/json.h"
#include "base/memory.h"

struct process_info {
    pid_t pid, parent;
    char name[16];
    char state;
    uint64_t start_time; /* with the pid and boot id, it names one process for ever */
    uint64_t threads, cpu_time_ms, resident_bytes;
};

typedef LIST(struct process_info) process_list;

/* These return -1 and set errno, which is ESRCH where the process is gone. */
int procfs_read_process(pid_t pid, struct process_info *out);
int procfs_open_process(pid_t pid, uint64_t start_time); /* returns a pidfd */

/* The same, but a zombie counts as gone, since we cannot make its parent reap it. */
int procfs_open_living_process(pid_t pid, uint64_t start_time);

/* Everything beneath a process. Those that fork or exit meanwhile may be missed. */
process_list procfs_descendants(struct arena *arena, pid_t ancestor);
/* {pid, name, state, waiting_on} */
json_t *procfs_describe(const struct process_info *process);

struct mount_entry {
    const char *root, *point, *type, *options;
};

typedef LIST(struct mount_entry) mount_list;

int procfs_mounts(struct arena *arena, mount_list *out, struct error *err);
