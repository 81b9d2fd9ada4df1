/* A task's cgroups: one in each hierarchy that it needs. */
#pragma once

#include "backends/backend.h"
#include "backends/linux/cgroup_layout.h"
#include "backends/linux/child/cgroup_join.h"

void cgroup_init(struct cgroup *cgroup);
int cgroup_create(struct cgroup *cgroup, const struct cgroup_layout *layout,
                  const struct plan *plan, const char *sandbox_id, struct ledger *ledger,
                  struct error *err);
void cgroup_close(struct cgroup *cgroup);

int cgroup_freeze(const struct cgroup *cgroup, bool frozen); /* needs a v2 group */
/* Exiting takes CPU time too, and a small CPU limit would stretch it past any deadline. */
void cgroup_lift_cpu_share(const struct cgroup *cgroup);

/* An eventfd for the v1 out-of-memory event, at which a task ends. v2 kills the group itself. */
int cgroup_watch_memory(const struct cgroup *cgroup, int *event, struct error *err);
int64_t cgroup_cpu_time_ms(const struct cgroup *cgroup);
/* Anonymous memory and mapped files, now. Files that are only cached do not count. */
int64_t cgroup_resident_bytes(const struct cgroup *cgroup);
bool cgroup_memory_is_full(const struct cgroup *cgroup, uint64_t limit);
/*
 * Killing a process frees no file in a tmpfs. So a cell's cgroup gets a little less than `limit`,
 * and the rest only once it is that full, which lets a command start and delete something.
 */
void cgroup_adjust_memory_reserve(const struct cgroup *cgroup, uint64_t limit);
int64_t cgroup_oom_kills(const struct cgroup *cgroup);
bool cgroup_ran_out_of_memory(const struct cgroup *cgroup);
void cgroup_report(const struct cgroup *cgroup, struct sandbox_report *report);
