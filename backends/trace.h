/* What a traced task used, or tried to use, beyond what some plan gives. It enforces nothing. */
#pragma once

#include "compiler/plan/plan.h"

enum {
    MAX_TRACED_FILES = 256,
    MAX_LEARNED_FILES = 50000,
    TRACED_BYTES_PER_FILE = 1024 /* of path, on average */
};

enum use {
    USE_LOOK, /* stat and its kin */
    USE_READ,
    USE_EXEC,
    USE_WRITE,
    USE_ENTRY, /* making, removing or renaming, which takes the right to write the folder */
};

struct file_need {
    const char *path; /* as a rule would have to spell it */
    enum use use;
    enum own_place place; /* where it is the task's own file */
    int64_t count;
};

struct trace {
    /* The task's own plan; in a learning run, the narrower one that the result will extend. */
    const struct plan *against;
    bool is_learning;

    LIST(struct file_need) files;
    json_t *positions; /* in `files`, by access and path */
    size_t path_bytes;
    int64_t unlisted;     /* accesses past the cap */
    bool is_partial;      /* some process could not be inspected */
    string_list syscalls; /* that the task made, and `against` would deny */
};

enum path_access use_access(enum use use);
enum right use_right(enum use use);
void trace_add_file(struct trace *trace, struct file_need need);
void trace_add_syscall(struct trace *trace, const char *name);
void trace_free(struct trace *trace);
