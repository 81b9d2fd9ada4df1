/* The first data that the relay sends. A guest restored from a snapshot resumes when it arrives. */
#pragma once

#include <stdint.h>

struct resume_info {
    uint8_t entropy[64];
    int64_t seconds, nanoseconds; /* the host's CLOCK_REALTIME */
};
