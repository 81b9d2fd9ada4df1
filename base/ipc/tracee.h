/* A child that calls PTRACE_TRACEME makes its parent its tracer, unasked. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

/*
 * Lets such a child go on, untraced, from the stop that `status` reports. It still gets its signal,
 * unless that is the trap which follows an exec. False if we are not its tracer.
 */
static inline bool release_tracee(pid_t child, int status)
{
    long signal = WSTOPSIG(status) == SIGTRAP ? 0 : WSTOPSIG(status);
    return ptrace(PTRACE_DETACH, child, NULL, signal) == 0;
}
