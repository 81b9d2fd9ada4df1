/*
 * The protocol between a supervisor and its cell's executor, over the task's stdin and stdout.
 *
 * The executor sends HELLO, and then works on any number of jobs at once. Each frame names its job
 * by an id that the supervisor chose and never uses again. A job's first frame says what it is:
 *
 *   RUN    STARTED, any DATA, then ENDED
 *   READ   CONTENT
 *   WRITE  DONE
 *   LIST   LISTING
 *
 * Any job may end with FAILED instead. CANCEL ends one with no reply, and both ends drop the frames
 * of a job that they have finished with.
 *
 * DATA moves by credit in both directions: a sender may send only as many bytes as the other
 * end's frames for that job have granted. So each end always reads the shared pipes, and a stream
 * that is stalled delays no other.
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
    MAX_DATA_SIZE = 64 * 1024,    /* of one DATA frame */
    MAX_CREDIT = 4 * 1024 * 1024, /* that the executor may have granted to one job */
    MAX_REPLY_SIZE = MAX_CELL_FILE_SIZE + 1024,
    MAX_JOB_SIZE = 128 * 1024 * 1024
};

enum job_kind {
    /* These start a job. */
    JOB_RUN,
    JOB_READ,
    JOB_WRITE,
    JOB_LIST,

    /* For any job. */
    JOB_DATA,
    JOB_DATA_END,
    JOB_CREDIT,
    JOB_CANCEL,

    /* For a RUN. */
    JOB_SIGNAL,
    JOB_RESIZE,

    JOB_KIND_COUNT
};

struct executor_job {
    enum job_kind kind;
    uint64_t id;
    uint64_t credit;   /* any frame may grant some; a CREDIT does nothing else */
    const char *bytes; /* of a DATA. Like a file's content, they point into the frame. */
    size_t length;

    const char *path;              /* relative to the workspace; a RUN starts there */
    LIST(struct input_file) files; /* for a WRITE, or to write before a RUN */

    string_list words;
    string_list env;       /* NAME=value, to add to the executor's own */
    bool has_input;        /* DATA will follow; otherwise stdin is at its end */
    uint64_t output_limit; /* the rest is only counted */
    bool output_kills;
    uint16_t rows, cols; /* of its terminal; 0 for pipes */

    int signal;        /* for the command's session */
    bool ends_session; /* what is left of that is killed when the command ends */
};

enum reply_kind {
    REPLY_HELLO,
    REPLY_DATA,
    REPLY_CREDIT,
    REPLY_STARTED,
    REPLY_INPUT_CLOSED, /* nothing reads a RUN's stdin any more */

    /* Each of these is its job's last. */
    REPLY_ENDED,
    REPLY_CONTENT,
    REPLY_DONE,
    REPLY_LISTING,
    REPLY_FAILED,

    REPLY_KIND_COUNT,
    REPLY_FIRST_FINAL = REPLY_ENDED
};

enum failed_step {
    STEP_FILE,
    STEP_SPAWN,
    STEP_TERMINAL,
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
    uint64_t id;
    uint64_t credit;
    int stream;        /* of a DATA: 1 for a command's stderr, and otherwise 0 */
    const char *bytes; /* they point into the frame */
    size_t length;

    int pid;    /* as the sandbox sees it */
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
