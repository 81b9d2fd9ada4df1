/*
 * Creating a network namespace is a task's slowest step, and does not depend on the plan. So when
 * we are root, a thread creates one on another CPU while the plan is built. That thread makes only
 * syscalls.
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
