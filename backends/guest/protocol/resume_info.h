/* The first thing that the relay sends, so a guest that was restored wakes up on it. */
#pragma once

#include <stdint.h>

struct resume_info {
    uint8_t entropy[64];
    int64_t seconds, nanoseconds; /* the host's CLOCK_REALTIME */
};
