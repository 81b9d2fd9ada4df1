/*
 * A network namespace is the slowest thing that a task needs, and it does not depend on the plan.
 * So root has one made on another CPU while the plan is built. The thread makes only syscalls.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>

struct early_network {
    pthread_t maker;
    bool was_ordered;
};

void early_network_start(struct early_network *network);
/* Its descriptor, once. -1 if there is none: the task is then cloned with one of its own. */
int early_network_take(struct early_network *network);
