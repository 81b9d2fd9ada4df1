/*
 * The descriptors and deadlines of a cell's supervisor, behind one descriptor that the task's
 * watchdog polls. Watches and timers live in their owners, and a zeroed one is stopped. A callback
 * may stop or free any of them.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/queue.h>

enum {
    LOOP_BATCH_SIZE = 32
};

typedef void loop_callback(void *owner);

struct loop_watch {
    struct loop *loop; /* NULL while it is stopped */
    int fd;
    uint32_t events;
    loop_callback *on_ready;
    void *owner;
};

struct loop_timer {
    struct loop *loop; /* NULL while it is stopped */
    TAILQ_ENTRY(loop_timer) in_loop;
    uint64_t deadline;
    loop_callback *on_due;
    void *owner;
};

struct loop {
    int epoll;
    int failure; /* the errno of a descriptor that could not be watched, which ends the cell */
    TAILQ_HEAD(, loop_timer) timers;
    struct epoll_event ready[LOOP_BATCH_SIZE];
    int ready_count;
};

int loop_open(struct loop *loop); /* sets errno */
uint64_t loop_next_deadline(const struct loop *loop);
/* Runs the callbacks that are due, for as long as `*is_over` is false. It never waits. */
void loop_run(struct loop *loop, const bool *is_over);

/*
 * Starts a watch, or changes it. It is level-triggered, and an error or a hang-up always counts as
 * ready. A descriptor has one watch at most, which must be stopped before it is closed.
 */
void loop_watch(struct loop *loop, struct loop_watch *watch, int fd, uint32_t events,
                loop_callback *on_ready, void *owner);
void loop_unwatch(struct loop_watch *watch);

/* It fires once, when clock_now_ms() reaches the deadline. NO_DEADLINE stops it. */
void loop_set_timer(struct loop *loop, struct loop_timer *timer, uint64_t deadline,
                    loop_callback *on_due, void *owner);
void loop_stop_timer(struct loop_timer *timer);
void loop_postpone_timers(struct loop *loop, uint64_t delay_ms);
