/* Tells the person at a task's terminal that a time limit is about to end it. */
#pragma once

#include "runtime/streams/streams.h"

struct time_warning {
    enum limit_id id; /* LIMIT_WALL or LIMIT_CPU */
    uint64_t limit_ms;
    uint64_t lead_ms; /* how much is left when the next warning is due; 0 if none is */
};

/* A task without a terminal gets none. */
struct time_warning time_warning_plan(const struct streams *streams, const struct plan *plan,
                                      enum limit_id id);
/* Shows one if it is due. Returns how much more is used before the next, or 0 for no such wait. */
uint64_t time_warning_give(struct time_warning *warning, struct streams *streams, uint64_t used_ms);
