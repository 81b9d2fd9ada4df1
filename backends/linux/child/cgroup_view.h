/*
 * What a task finds in /sys/fs/cgroup, where runtimes look for their limits.
 *
 * Each hierarchy shows the task's own group, read-only. Where the task has none, generated files
 * state the limits instead. Runtimes find those through /proc/self/mountinfo, and the JVM reads no
 * v1 limit unless cpu, cpuacct and cpuset are all listed there. So the caller's group is mounted in
 * that place, and is then covered by the generated files: it is listed, but cannot be reached.
 *
 * A mount does not keep a group from being removed.
 */
#pragma once

#include "backends/backend.h"

/* Every name is relative to /sys/fs/cgroup, which is itself ".". */
struct cgroup_view_entry {
    const char *name, *source;
};

typedef LIST(struct cgroup_view_entry) cgroup_view_entries;

struct cgroup_view {
    string_list folders;
    cgroup_view_entries files;   /* `source` is the text */
    cgroup_view_entries links;   /* to a controller that shares the hierarchy */
    cgroup_view_entries covered; /* the caller's groups */
    cgroup_view_entries own;     /* the task's groups */
    string_list host_paths;      /* for a task without mounts, which reads these in place */
};

/* Fills the empty folder `target` beneath `root`. Sets errno. */
int cgroup_view_mount(const struct cgroup_view *view, int root, const char *target);
