/*
 * In gVisor the agent's task process is also the task's init, which saves a costly fork. gVisor has
 * no seccomp listener, pidfd or wchan, so init traces every process of the task. That is how it
 * learns of a denied syscall, and of what a process is waiting on.
 */
#pragma once

#include "backends/gvisor/agent/piped_terminal.h"
#include "backends/gvisor/agent/traced_call.h"
#include "backends/linux/child/launch.h"
#include "backends/linux/procfs.h"

/* What a process was doing when it was last interrupted. */
struct sighting {
    struct process_info process;
    bool is_awaited;
    int syscall; /* or -1 */
    uint64_t first_argument;
};

struct tracer {
    const struct plan *plan;
    pid_t executor;   /* a cell's; else 0 */
    int pids_current; /* the cgroup's file */
    int64_t process_peak;
    json_t *denial_counts;
    struct piped_terminal piped_terminal;
    LIST(struct sighting) sightings;
};

int tracer_attach(pid_t command);
/*
 * For the command to call. Older gVisors fail a stat that has AT_NO_AUTOMOUNT, as those of `ls` do.
 * They lack TCSETSF, TCGETS2 and its kin too. For each that fails, it loads a filter that has the
 * tracer change the call.
 */
int tracer_ask_for_repairs(const struct tracer *tracer);
/* Whether the thread may go on with its call, which this may have changed or skipped. */
bool tracer_repair(struct tracer *tracer, pid_t thread, struct traced_call call);
/*
 * Deals with a stop that wait(2) reported. `out` becomes EVENT_STOPPED if a signal has stopped the
 * process, or EVENT_SYSCALL if it broke a kill rule; that one is never let go on.
 */
void tracer_handle_stop(struct tracer *tracer, pid_t thread, int status, struct sandbox_event *out);
void tracer_count_processes(struct tracer *tracer);

/* Stands in for a link(2) of sem_open's. False, with nothing changed, for any other link. */
bool semaphore_rename_into_place(const char *from_path, const char *to_path);

/* Lists the task's processes in `sightings`, and interrupts those that sleep. */
void tracer_begin_survey(struct tracer *tracer, struct arena *arena);
bool tracer_survey_is_complete(const struct tracer *tracer);
/* A new array of {pid, name, state, waiting_on}. */
json_t *tracer_end_survey(struct tracer *tracer);

struct gvisor_init {
    struct launch launch;
    struct tracer tracer;
    struct command_outcome *outcome;
    pid_t command; /* 0 once it has been reaped */
    int gate;
    int master, terminal; /* or -1 */
};

/* Readies gVisor for the task, and forks its command, which waits at the gate. */
int init_set_up(struct gvisor_init *init, const struct sandbox_spec *spec, struct error *err);

extern const struct backend backend_in_gvisor;
