/* A task's output and result on their way to the frontend, through the spool. */
#pragma once

#include "runtime/service/worker.h"
#include "runtime/task/task.h"

struct delivery {
    const struct worker *worker;
    const char *path; /* in the spool */
    int dir, lock;    /* both are that path, and stay open until the worker exits */
    int streams[2];
    bool was_announced[2];
    struct task_watcher watcher;
};

/* Directs the request's output and artifacts to the spool. */
void delivery_begin(struct delivery *delivery, const struct worker *worker,
                    struct request *request);
void delivery_finish(struct delivery *delivery, const struct task *task);
/*
 * For a task id that has been used: points the frontend to the spool, if the request was the same.
 */
bool delivery_repeat(const struct worker *worker, const char *task);
