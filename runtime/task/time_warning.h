/* Tells the person at a task's terminal that the wall limit is about to end it. */
#pragma once

#include "runtime/streams/streams.h"

struct time_warning {
    uint64_t deadline;
    uint64_t lead_ms; /* how long before the deadline the next one is due; 0 if none is */
};

/* A task without a terminal or a wall limit gets none. */
struct time_warning time_warning_plan(const struct streams *streams, const struct limit *wall,
                                      uint64_t started_at);
/* Shows one if it is due. Returns when to call again at the latest, or NO_DEADLINE. */
uint64_t time_warning_give(struct time_warning *warning, struct streams *streams);
