/*
 * The protocol between a supervisor and its cell's executor, over the task's stdin and stdout.
 *
 * The executor sends HELLO, and then takes one job at a time. RUN is answered by any number of
 * OUTPUTs and then ENDED; READ by CONTENT; WRITE by DONE; LIST by LISTING. Any of them may be
 * answered by FAILED instead. SIGNAL has no answer, and may come at any time.
 *
 * The executor shares a sandbox with the commands, so the supervisor treats its replies as
 * untrusted.
 */
#pragma once

#include <limits.h>

#include "base/ipc/wire.h"
#include "runtime/files/input.h"

#define EXECUTOR_PROGRAM "sealcell-executor"
#define EXECUTOR_ARGUMENT "cell"

enum {
    MAX_CELL_FILE_SIZE = 16 * 1024 * 1024,
    MAX_LISTED_FILES = 10000,
    MAX_OUTPUT_PIECE_SIZE = 64 * 1024,
    MAX_REPLY_SIZE = MAX_CELL_FILE_SIZE + 1024,
    MAX_JOB_SIZE = 128 * 1024 * 1024
};

enum job_kind {
    JOB_RUN,
    JOB_SIGNAL,
    JOB_READ,
    JOB_WRITE,
    JOB_LIST
};

struct executor_job {
    enum job_kind kind;
    const char *path;              /* relative to the workspace; a RUN starts there */
    LIST(struct input_file) files; /* for a WRITE, or to write before a RUN */
    string_list words;
    const char *input;
    size_t input_length;
    uint64_t output_limit; /* the rest is only counted */
    bool output_kills;
    int signal; /* for the command's session */
};

enum reply_kind {
    REPLY_HELLO,
    REPLY_OUTPUT,
    REPLY_ENDED,
    REPLY_CONTENT,
    REPLY_DONE,
    REPLY_LISTING,
    REPLY_FAILED
};

enum failed_step {
    STEP_FILE,
    STEP_SPAWN,
    STEP_CWD,
    STEP_EXEC
};

enum entry_type {
    ENTRY_FILE,
    ENTRY_DIR,
    ENTRY_LINK,
    ENTRY_OTHER
};

struct dir_entry {
    const char *name;
    enum entry_type type;
    uint64_t size;
};

struct reply {
    enum reply_kind kind;
    int stream; /* of an OUTPUT: 0 for stdout, 1 for stderr */
    const char *bytes;
    size_t length;

    int status; /* as from wait(2) */
    uint64_t output_bytes, cpu_time_ms;

    LIST(struct dir_entry) entries;
    bool is_truncated;

    enum failed_step step;
    int errnum;  /* also EXDEV: it leads out of the workspace; ENODEV: it is no regular file */
    size_t file; /* which of the job's */
};

/* These append a frame. */
void job_encode(const struct executor_job *job, struct buffer *out);
void reply_encode(const struct reply *reply, struct buffer *out);

/*
 * These read the frame that the bytes start with into the arena, and return its size. They return
 * 0 if it is not all there yet, and -1 if it is malformed or over its cap.
 */
ssize_t job_decode(struct arena *arena, const char *bytes, size_t length, struct executor_job *out);
ssize_t reply_decode(struct arena *arena, const char *bytes, size_t length, struct reply *out);

/* Reads once, to the end of `inbox`. Returns as read(2) does. */
ssize_t frames_read(int fd, struct buffer *inbox);
/* Removes the first `length` bytes. */
void frames_consume(struct buffer *inbox, size_t length);
