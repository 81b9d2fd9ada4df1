#include "runtime/cell/loop.h"

#include <errno.h>
#include <stddef.h>
#include <sys/param.h>

#include "base/clock.h"

int loop_open(struct loop *loop)
{
    *loop = (struct loop){.epoll = epoll_create1(EPOLL_CLOEXEC)};
    TAILQ_INIT(&loop->timers);
    return loop->epoll < 0 ? -1 : 0;
}

void loop_watch(struct loop *loop, struct loop_watch *watch, int fd, uint32_t events,
                loop_callback *on_ready, void *owner)
{
    if (watch->loop && watch->fd != fd)
        loop_unwatch(watch);
    struct epoll_event event = {events, {.ptr = watch}};
    if ((!watch->loop || watch->events != events) &&
        epoll_ctl(loop->epoll, watch->loop ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd, &event) < 0)
        loop->failure = errno;
    *watch = (struct loop_watch){loop, fd, events, on_ready, owner};
}

void loop_unwatch(struct loop_watch *watch)
{
    struct loop *loop = watch->loop;
    if (!loop)
        return;
    epoll_ctl(loop->epoll, EPOLL_CTL_DEL, watch->fd, NULL);
    for (int i = 0; i < loop->ready_count; i++)
        if (loop->ready[i].data.ptr == watch)
            loop->ready[i].data.ptr = NULL;
    watch->loop = NULL;
}

void loop_set_timer(struct loop *loop, struct loop_timer *timer, uint64_t deadline,
                    loop_callback *on_due, void *owner)
{
    loop_stop_timer(timer);
    if (deadline == NO_DEADLINE)
        return;
    *timer = (struct loop_timer){loop, .deadline = deadline, .on_due = on_due, .owner = owner};
    TAILQ_INSERT_TAIL(&loop->timers, timer, in_loop);
}

void loop_stop_timer(struct loop_timer *timer)
{
    if (timer->loop)
        TAILQ_REMOVE(&timer->loop->timers, timer, in_loop);
    timer->loop = NULL;
}

void loop_postpone_timers(struct loop *loop, uint64_t delay_ms)
{
    struct loop_timer *timer;
    TAILQ_FOREACH (timer, &loop->timers, in_loop)
        timer->deadline += delay_ms;
}

static struct loop_timer *earliest_timer(const struct loop *loop)
{
    struct loop_timer *timer, *earliest = NULL;
    TAILQ_FOREACH (timer, &loop->timers, in_loop)
        if (!earliest || timer->deadline < earliest->deadline)
            earliest = timer;
    return earliest;
}

uint64_t loop_next_deadline(const struct loop *loop)
{
    const struct loop_timer *timer = earliest_timer(loop);
    return timer ? timer->deadline : NO_DEADLINE;
}

void loop_run(struct loop *loop, const bool *is_over)
{
    int count = epoll_wait(loop->epoll, loop->ready, LOOP_BATCH_SIZE, 0);
    loop->ready_count = MAX(count, 0);
    for (int i = 0; i < loop->ready_count && !*is_over; i++) {
        const struct loop_watch *watch = loop->ready[i].data.ptr;
        if (watch)
            watch->on_ready(watch->owner);
    }
    loop->ready_count = 0;
    /* A batch at most, so that a timer which sets itself again cannot hold the watchdog up. */
    uint64_t now = clock_now_ms();
    for (size_t fired = 0; fired < LOOP_BATCH_SIZE && !*is_over; fired++) {
        struct loop_timer *timer = earliest_timer(loop);
        if (!timer || timer->deadline > now)
            break;
        loop_stop_timer(timer);
        timer->on_due(timer->owner);
    }
}
