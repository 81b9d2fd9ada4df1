/*
 * Recent releases of runsc make two calls that the jail's filter refuses. A tracer rewrites them
 * before the filter sees them, so the filter stays as strict and still judges the result.
 *
 * - runsc starts its kernel and file server in new cgroup namespaces, in which a monitor could
 *   mount its cgroup. The tracer takes the flag out.
 * - The file server uses openat2 to mount a file and to make a hard link. With a write grant that
 *   is refused, since a filter cannot see whether it makes a setuid file. The tracer turns it into
 *   openat, which older releases use there.
 *
 * gVisor's kernel is never traced, and the file server only where openat2 is refused.
 */
#pragma once

/*
 * Forks, and returns 0 in the child, which must execute runsc next. The caller stays as its tracer,
 * and exits when it does.
 */
int runsc_tracer_start(void);
