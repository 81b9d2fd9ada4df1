/* One message and its descriptors over a Unix socket. Nothing here allocates. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#define MAX_PASSED_FDS 2

/* Sends the entries of `fds` up to the first -1. `fds` may be NULL. Returns -1 with errno. */
int send_with_fds(int socket, const void *bytes, size_t length, const int fds[MAX_PASSED_FDS],
                  int flags);
/* Never blocks. Returns the length, 0 at the end, or -1 with errno. Missing descriptors are -1. */
ssize_t receive_with_fds(int socket, void *bytes, size_t size, int fds[MAX_PASSED_FDS]);
