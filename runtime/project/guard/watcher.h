/*
 * The watcher: a process beside the task, which sweeps whatever inotify announces, and once more
 * when the task is dead. It outlives a killed supervisor, and goes on until the task has died too.
 *
 *   From the watcher                            From the supervisor
 *   ASSIGNMENT  the index of a cover that the   READY or REFUSAL: whether it was mounted again
 *               host dropped
 *   WHOLE       the path of a new secret
 *   REFUSAL     the task must end
 *   ANSWER      the report; its last message    CLOSE, which asks for it: the task is dead
 *                                               READY, after it: the watcher may exit
 */
#pragma once

#include "runtime/project/guard/guard.h"
#include "runtime/project/guard/scan.h"
#include "runtime/project/guard/state.h"

struct watcher_setup {
    struct guard_state *state;
    struct tree_watch *watch;
    struct new_secrets *secrets;
    int channel;
    int copies;       /* the task's copies of git's settings, or -1 */
    int death_notice; /* readable once the task is dead */
    struct guard_heir heir;
};

_Noreturn void watcher_main(struct watcher_setup setup);
