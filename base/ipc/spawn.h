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
};

/* The child has default signals, and a process group of its own if `detached`. Returns its pid. */
pid_t spawn_start(const struct spawn *spawn, bool detached, struct error *err);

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
