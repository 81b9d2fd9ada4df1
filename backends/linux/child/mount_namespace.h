/* Asking the kernel whether a mount namespace still exists, which Linux 6.11 made possible. */
#pragma once

#include <stdint.h>

/* An id that is not used again until the next boot, or 0 where the kernel has none. */
uint64_t mount_namespace_own_id(void);
/* How many mounts it has; 0 once it is gone; -1 and errno if the kernel will not say. */
long mount_namespace_count_mounts(uint64_t id);
