/* How far each task has come, for a reader of the log. Its memory is bounded. */
#pragma once

#include "audit/store/sql.h"
#include "base/buffer.h"
#include "base/lifecycle.h"

struct task_progress {
    uint64_t records;
    enum task_state state;
    bool weakened;
    uint64_t last_seq;
    int64_t not_before; /* a time that had passed before its next record was stamped */
};

/* A zeroed one is closed. */
struct task_table {
    struct recent_task *recent; /* a task's records come close together, so most stop here */
    struct sql rest;            /* a temporary database, which spills to disk as it grows */
};

int task_table_open(struct task_table *table, struct error *err);
void task_table_close(struct task_table *table);

/* The caller may change it until the next call. A task with no records counts as absent. */
struct task_progress *task_table_find(struct task_table *table, const char *tenant,
                                      const char *task, struct error *err);
int task_table_count(struct task_table *table, uint64_t *out, struct error *err);

/* Visits the tasks that are weakened or were begun and not destroyed, the newest first. */
typedef void task_visitor(void *context, const char *tenant, const char *task,
                          const struct task_progress *progress);
int task_table_each_notable(struct task_table *table, task_visitor *visit, void *context,
                            struct error *err);
