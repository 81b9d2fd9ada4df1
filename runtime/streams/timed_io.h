/*
 * Reads and writes that give up after a short time, with EINTR or a short count. The caller's
 * streams are shared with other programs, so they cannot be made non-blocking, and a stalled one
 * must not stop the watchdog. These use SIGALRM.
 */
#pragma once

#include <sys/types.h>

int timed_io_prepare(void);
ssize_t timed_read(int fd, void *bytes, size_t length);
ssize_t timed_write(int fd, const void *bytes, size_t length);
