/*
 * Firecracker gives each of its threads a seccomp filter. A debug build, or one for glibc, silently
 * has none, so the kernel is asked.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Fails unless each thread of our child `pid` has more filters than it inherited from us. */
int firecracker_check_filters(pid_t pid, struct error *err);
