/*
 * A cell's file calls. The executor does the work, with the task's own rights.
 *
 *   arguments.c  their arguments, caps and errors
 *   describe.c   list and stat
 *   download.c   read and pack
 *   change.c     how a change is recorded; mkdir, move and delete
 *   upload.c     write and unpack
 *   watch.c      watching a folder
 */
#pragma once

#include "runtime/cell/session.h"
#include "runtime/ipc/call.h"

enum {
    MAX_UNPACKS = 4 /* each has a process on the host */
};

extern const struct call_kind read_call, pack_call, write_call, unpack_call;

/* A path in the workspace becomes clean and relative. Any other is left for the executor. */
int file_take_path(struct cell_call *call, const char *key, const char **out, struct error *err);
/* The same, but it must not be missing or empty. */
int file_require_path(struct cell_call *call, const char *key, const char **out, struct error *err);
/* The text "true" or "false", as a query gives it; false if it is missing. */
int file_take_switch(const struct cell_call *call, const char *key, bool *out, struct error *err);
/* Adds the flags that the switch `details` calls for. */
int file_take_details(const struct cell_call *call, unsigned *flags, struct error *err);
int file_check_transfers(const struct cell *cell, struct error *err);

/* For the syscalls that a cell can be opened without. `names` ends in NULL. */
bool file_allows_syscall(const struct cell *cell, const char *name);
int file_require_syscalls(const struct cell *cell, const char *const *names, struct error *err);

json_t *file_describe_entry(const struct dir_entry *entry);
/* Describes a file job's FAILED. Returns false for any other reply. */
bool file_describe_failure(const struct cell *cell, const char *verb, const char *path,
                           const struct reply *reply, struct error *err);
/* For a job_listener: refuses the call with that failure, or else returns -1. */
int file_refuse_failure(struct cell_call *call, const char *verb, const char *path,
                        const struct reply *reply);
