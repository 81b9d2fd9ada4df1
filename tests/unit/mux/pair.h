#pragma once

#include "backends/guest/mux/mux.h"

/* Both ends of a mux in one process. */
struct pair {
    struct mux near, far;
    size_t messages; /* that either has received */
    unsigned seed;
};

int set_up(void **state);
/* The same with a ring, where `far` is the guest, or the host. */
int set_up_to_guest(void **state);
int set_up_to_host(void **state);
int tear_down(void **state);

size_t below(unsigned *seed, size_t limit);
int turn(struct mux *mux, struct error *err);
void turn_both(struct pair *pair, int times);
