/* Something that talks to the task's command from inside the watchdog's loop: a cell does. */
#pragma once

#include <poll.h>

#include "runtime/state/outcome.h"

struct task;

enum {
    DRIVER_POLL_COUNT = 1
};

struct task_driver {
    /* It may take the task's stdin and stdout out of `task->streams`. */
    void (*begin)(struct task_driver *driver, struct task *task);
    /* Fills every entry. Returns when `move` must be called even if none is ready. */
    uint64_t (*want)(struct task_driver *driver, struct pollfd entries[DRIVER_POLL_COUNT]);
    /* Returns why the task must end, or REASON_NONE. It may describe that in `task->outcome`. */
    enum reason (*move)(struct task_driver *driver, const struct pollfd entries[DRIVER_POLL_COUNT]);
    /* Records were added to the journal, whose commits are the driver's to begin. */
    void (*commit)(struct task_driver *driver);
    /* The task is ending, so `want` and `move` are over. This may be called again. */
    void (*stop)(struct task_driver *driver);
    /* Has the last word on `task->outcome`. */
    void (*conclude)(struct task_driver *driver);
};
