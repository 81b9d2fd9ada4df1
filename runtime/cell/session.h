/* A live cell, as its supervisor sees it. */
#pragma once

#include "runtime/cell/call.h"
#include "runtime/cell/cell.h"
#include "runtime/cell/job.h"
#include "runtime/cell/port.h"
#include "runtime/cell/record.h"
#include "runtime/cell/save.h"
#include "runtime/task/driver.h"

struct cell {
    struct task_driver driver;
    struct task *task;
    struct loop loop;
    int socket;
    struct loop_watch socket_watch;

    TAILQ_HEAD(, cell_call) calls, ended_calls;
    struct executor_link executor;
    struct cell_records records;
    struct cell_ports ports;
    struct cell_execs *execs;
    struct cell_saves saves;
    struct loop_timer usage_timer;

    struct cell_life {
        struct plan *plan;     /* the task's, once its wall limit has been moved; else NULL */
        uint64_t held_until;   /* it does not end of idleness before then; may be 0 */
        int64_t utc_offset_ms; /* from clock_now_ms */
    } life;

    size_t busy_count; /* of work that goes on without a call, such as a running command */
    struct loop_timer idle_timer;
    struct loop_timer closing_timer; /* while a close waits for file changes */
    enum reason closes_as;
    bool is_draining; /* the service wants it closed once it is idle */
    bool was_drained, was_busy;
    bool has_stopped; /* its calls and jobs are over, and it takes no more */
    bool is_over;     /* it has decided to end */
    enum reason end;
};

/* Ends the cell after this callback. The first reason stands; REASON_EXITED is for a close. */
void cell_end(struct cell *cell, enum reason reason);
/* The same, as crashed. `how` completes "the cell's executor ...". */
void cell_break(struct cell *cell, const char *how);
/* Ends it once the executor has removed its temporary files, for a close or a pause. */
void cell_close(struct cell *cell, enum reason reason);
/* Whether it is up, with no call open and nothing running. */
bool cell_is_idle(const struct cell *cell);

/* life.c. The second returns a new {started_at, ends_at, held_until}. */
void life_begin(struct cell *cell);
json_t *life_describe(const struct cell *cell);
/* Sends READY, which may come again after a change. Sets errno. */
int cell_send_description(struct cell *cell);

/* pause.c. The second returns whether the cell is one that is kept, and so has ended as paused. */
void pause_track_usage(struct cell *cell);
bool pause_instead_of_closing(struct cell *cell, const char *cause);

/* These two keep the commands' `used_ids`, which outlast a pause. */
void pause_load_ids(struct cell *cell);
void pause_mark_id(struct cell *cell, const char *id, bool is_used);

/* For job.c. The first says READY. `why` goes in the records of commands that never began. */
void cell_announce(struct cell *cell);
void cell_stop_work(struct cell *cell, const char *why);

/* For cell.c. Cuts the uploads, and returns whether the executor still works on any change. */
bool file_changes_discard_pending(struct cell *cell);
/* For cell.c, once the calls have ended. */
void file_changes_stop(struct cell *cell);
/* For cell.c. The first ends the streams, which would hold up a drain. The second is as above. */
void file_watches_drain(struct cell *cell);
void file_watches_stop(struct cell *cell);
unsigned file_link_flag(const struct cell *cell);     /* FILE_MAY_LINK or 0 */
json_t *cell_describe_error(const struct error *err); /* {code, message}, and a file's `errno` */
/* Describes a FAILED reply to a file job. `verb` is "read", say. Returns -1. */
int cell_file_error(const char *verb, const char *path, int errnum, struct error *err);
int cell_check_file(const struct input_file *file, struct error *err);
json_t *cell_describe_file(const struct input_file *file); /* {path, size, sha256} */
