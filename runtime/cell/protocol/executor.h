/*
 * The protocol between a supervisor and its cell's executor, over the task's stdin and stdout.
 *
 * The executor sends HELLO, and then works on any number of jobs at once. Each frame names its job
 * by an id that the supervisor chose and never uses again. A job's first frame says what it is:
 *
 *   RUN    STARTED, any DATA, then ENDED. EXITED comes between if the end must wait.
 *   READ   CONTENT for a small file; otherwise one member, then DONE
 *   PACK   the members of a folder, in the order of path_compare, then DONE
 *   LIST   LISTING, whose names are paths from the folder
 *   STAT   LISTING, of one entry
 *   WRITE  takes DATA into a temporary file, which gets its name at DATA_END; then DONE
 *   UNPACK the same for a folder. Its DATA holds the frames of members, as a PACK sends them.
 *   MKDIR, MOVE and DELETE   DONE
 *   WATCH  DATA of WATCH_EVENTS, each with whole events. It sends an empty DATA of WATCH_MARK once
 * it is in place, and another for each SYNC, after the events of all that came before that.
 *
 * A member is a DATA of MEMBER_HEADER with an encoded entry, and then for a file DATA of
 * MEMBER_CONTENT with exactly its size. Long work sends an empty CREDIT after each step.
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

#include <errno.h>
#include <limits.h>
#include <time.h>

#include "base/ipc/wire.h"
#include "base/slice.h"
#include "runtime/files/input.h"

#define EXECUTOR_PROGRAM "sealcell-executor"
#define EXECUTOR_ARGUMENT "cell"

enum {
    MAX_CELL_FILE_SIZE = 16 * 1024 * 1024, /* of one that comes inside a request */
    MAX_CONTENT_SIZE = 256 * 1024,
    MAX_HEADER_SIZE = 2 * PATH_MAX + 256, /* of a member */
    MAX_LISTED_FILES = 10000,
    MAX_LISTED_DEPTH = 256,
    MAX_WATCHED_DIRS = 32768,     /* in all of a cell's watches */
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
    JOB_STAT,
    JOB_PACK,
    JOB_UNPACK,
    JOB_MKDIR,
    JOB_MOVE,
    JOB_DELETE,
    JOB_WATCH,

    /* For any job. */
    JOB_DATA,
    JOB_DATA_END,
    JOB_CREDIT,
    JOB_CANCEL,

    /* For a RUN. */
    JOB_SIGNAL,
    JOB_RESIZE,

    /* For a WRITE or an UNPACK: it removes what it has taken, and fails with ECANCELED. */
    JOB_DISCARD,

    /* For a WATCH. */
    JOB_SYNC,

    JOB_KIND_COUNT
};

enum file_flag {
    FILE_FOLLOWS_LINK = 1, /* STAT */
    FILE_IS_RECURSIVE = 2, /* DELETE and WATCH */
    FILE_MAY_REREAD = 32,  /* READ and PACK: the policy allows pread64 */
    FILE_MAY_COPY = 64,    /* MOVE: it allows symlinkat and utimensat */
    FILE_MAY_LINK = 8,     /* WRITE, MOVE and RUN: it allows linkat */
    /* For WRITE. */
    FILE_HAS_MODE = 4,
    FILE_MAKES_DIRS_FIRST = 16, /* no file can move from one folder to another */
    FILE_IS_CONDITIONAL = 256,  /* it replaces only a file with `old_size` and `old_checksum` */
    /* For LIST, STAT and WATCH. */
    FILE_WANTS_DETAILS = 128
};

enum watch_stream {
    WATCH_EVENTS,
    WATCH_MARK
};

enum member_stream {
    MEMBER_CONTENT,
    MEMBER_HEADER
};

/* A file job may fail with these too. ENODEV means that it is no regular file. */
enum {
    ERRNO_CHANGED = ESTALE, /* while it was read */
    ERRNO_OUTDATED = EBADE, /* a conditional WRITE found other content, or no file */
    ERRNO_IN_PROC = EREMOTE,
    ERRNO_LOST_EVENTS = ENOBUFS,
    ERRNO_TOO_MANY_DIRS = ETOOMANYREFS, /* past MAX_WATCHED_DIRS */
    ERRNO_NO_INOTIFY = EUSERS           /* a limit of the kernel's is reached */
};

struct executor_job {
    enum job_kind kind;
    uint64_t id;
    uint64_t credit;   /* any frame may grant some; a CREDIT does nothing else */
    const char *bytes; /* of a DATA. Like a file's content, they point into the frame. */
    size_t length;

    const char *path; /* from the workspace; a RUN starts there. In a file job, "~" is the home. */
    LIST(struct input_file) files; /* to write before a RUN */

    const char *to; /* of a MOVE */
    unsigned flags; /* of a file job, or for a RUN's files */
    mode_t mode;
    unsigned depth; /* of a LIST; 0 is as 1 */
    uint64_t old_size, old_checksum;

    string_list words;
    string_list env;       /* NAME=value, to add to the executor's own */
    bool has_input;        /* DATA will follow; otherwise stdin is at its end */
    uint64_t output_limit; /* the rest is only counted */
    bool output_kills;
    uint16_t rows, cols; /* of its terminal; 0 for pipes */
    bool raises_signals; /* for that terminal's keys and size, since the kernel does not */

    int signal;        /* for the command's session */
    bool ends_session; /* what is left of that is killed when the command ends */
};

enum reply_kind {
    REPLY_HELLO,
    REPLY_DATA,
    REPLY_CREDIT,
    REPLY_STARTED,
    REPLY_INPUT_CLOSED, /* nothing reads a RUN's stdin any more */
    REPLY_EXITED,       /* a RUN's command has exited, and its last output waits for credit */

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
    ENTRY_OTHER,
    ENTRY_HARD_LINK /* only in an UNPACK; its target is an earlier member */
};

/* What takes more than a stat to find out. */
struct entry_details {
    const char *owner, *group; /* NULL where the sandbox has no name for them */
    uint64_t size;             /* as stat gives it, whatever the type */

    const char *resolved; /* the absolute path that a link leads to; NULL if there is none */
    enum entry_type resolved_type;
    mode_t resolved_mode;
};

struct dir_entry {
    const char *name; /* for a member, its path from the folder */
    enum entry_type type;
    uint64_t size;
    mode_t mode; /* without the type */
    uint32_t uid, gid;
    struct timespec modified;
    const char *target;            /* of a link; otherwise NULL */
    struct entry_details *details; /* NULL unless they were asked for; a member has none */
};

enum file_event_kind {
    EVENT_CREATE,
    EVENT_WRITE,
    EVENT_REMOVE,
    EVENT_RENAME, /* it has the old path; the new one gets an EVENT_CREATE */
    EVENT_CHMOD
};

struct file_event {
    enum file_event_kind kind;
    const char *path; /* from the watched folder, which is "." */
    bool has_entry;
    struct dir_entry entry;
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
    int errnum;
    size_t file;        /* which of a RUN's */
    const char *member; /* where in a folder a file job failed; may be NULL */
    bool is_partial;    /* it had changed something by then */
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

/* A member's header. Decoding requires a clean relative path, and returns false if malformed. */
void member_encode(const struct dir_entry *entry, struct buffer *out);
bool member_decode(struct arena *arena, const char *bytes, size_t length, struct dir_entry *out);

/* A watch's event. Decoding takes it from `rest`, and returns false if it is malformed. */
void file_event_encode(const struct file_event *event, struct buffer *out);
bool file_event_decode(struct arena *arena, struct slice *rest, struct file_event *out);

/* Reads once, to the end of `inbox`. Returns as read(2) does. */
ssize_t frames_read(int fd, struct buffer *inbox);
/* Removes the first `length` bytes. */
void frames_consume(struct buffer *inbox, size_t length);

/*
 * For seeing that bytes have changed. It is fast, and no defence against whoever chose them. How
 * the bytes are split does not matter if each piece but the last is a multiple of 8 bytes.
 */
uint64_t checksum_add(uint64_t sum, const void *bytes, size_t length);
