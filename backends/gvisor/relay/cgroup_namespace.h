/*
 * Recent releases of runsc start their kernel and file server in new cgroup namespaces. The jail's
 * filter refuses those, since a monitor could mount its cgroup in one. So a tracer takes the flag
 * out of runsc's calls before the filter sees them. It follows threads, but not child processes.
 */
#pragma once

/*
 * Forks, and returns 0 in the child, which must execute runsc next. The caller stays as its tracer,
 * and exits when it does.
 */
int trace_to_omit_cgroup_namespaces(void);
