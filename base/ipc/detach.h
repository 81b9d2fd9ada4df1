/* Forking a process that must outlive its parent, even if a whole process tree or group is killed.
 */
#pragma once

#include <stddef.h>

/*
 * Returns 0 in the new process, 1 in the caller, or -1 with errno. The new process is no child of
 * the caller, has a session of its own, blocks all signals, and holds no descriptor but those in
 * `kept`, which it reorders and which may hold -1. If that fails it exits, which closes them.
 */
int fork_detached(const char *name, int *kept, size_t count);
