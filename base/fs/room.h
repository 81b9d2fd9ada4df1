/* Free space, for writers that must not fill a disk which the audit log shares. */
#pragma once

#include <stdint.h>

/* Fails with ENOSPC if the file system of `fd` has less free. One of unknown size passes. */
int fd_check_room(int fd, uint64_t bytes);
