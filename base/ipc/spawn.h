/* Starting programs on the host: sealcell's own helpers, and commands that the operator names. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/memory.h"

enum {
    MAX_SPAWNED_FDS = 7
};

struct spawn {
    string_list argv;      /* the program is looked up in PATH */
    string_list variables; /* NAME=value */
    bool inherits_environment;
    const char *dir; /* to start in, or "/" if it is gone; NULL for the current one */
    /* fds[n] becomes descriptor n. Up to 2, a missing one or -1 is /dev/null; no other is kept. */
    int fds[MAX_SPAWNED_FDS];
    int fd_count;
    bool dies_with_parent;
};

/* The child has default signals, and a process group of its own if `detached`. Returns its pid. */
pid_t spawn_start(const struct spawn *spawn, bool detached, struct error *err);

/* A child to wait for. */
struct spawn_watch {
    pid_t pid;
    bool kills_group; /* it leads a process group, which is killed however the wait ends */
    /* If set, called whenever *output is readable. It may close that, or fail to end the wait. */
    int (*read_output)(void *context, struct error *err);
    const int *output;
    void *context;
};

/*
 * Waits for a child to end, and kills it after `timeout_ms` (or NO_DEADLINE) or once `interrupt`
 * (or -1) is readable. It always reaps the child, and sets its wait status. Returns 0 if the child
 * ended by itself, whatever that status. The message leaves the child's name to the caller.
 */
int spawn_wait(const struct spawn_watch *watch, uint64_t timeout_ms, int interrupt, int *status,
               struct error *err);
/* Fails for any wait status but a clean exit, with a message like those of spawn_wait. */
int spawn_check_status(int status, struct error *err);

struct spawn_output {
    char *bytes;
    size_t capacity, length;
    bool was_killed; /* so it may have done more than it printed */
};

/*
 * Runs it to its end, killing it at the deadline or once `interrupt` (or -1) is readable. Anything
 * but exit status 0 is an error. `output`, unless NULL, takes stdout; more than fits is an error.
 */
int spawn_run(struct spawn spawn, uint64_t timeout_ms, int interrupt, struct spawn_output *output,
              struct error *err);

/* Finds a helper relative to this program: in the build tree, or as installed. */
const char *spawn_find_helper(struct arena *arena, const char *name, struct error *err);
/* For a helper that has failed: if it lacks a shared library, replaces the error and returns -1. */
int spawn_check_libraries(const char *helper, struct error *err);
