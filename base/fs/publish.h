/*
 * Writing a file so that readers see all of it or none of it. The content goes to a temporary file
 * in the same folder, which is then renamed. A link at either name is never followed.
 *
 * The functions return -1 and set errno.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/memory.h"

struct publish_options {
    /*
     * The temporary file's name, without a folder. Up to 16 final X's become random digits. A name
     * without them is for a writer that holds a lock: it replaces what a killed writer left.
     *
     * With NULL, the file is created under its final name, which must be free, and is removed on
     * failure. That suits a folder that is itself renamed later, and a secret, of which a crash
     * must leave no stray copy.
     */
    const char *temp_name;
    mode_t mode;        /* before the umask; 0 stands for 0600 */
    bool no_replace;    /* an existing file stays, and the commit fails with EEXIST */
    bool sync_file;     /* the content is on disk before the file gets its name */
    bool sync_dir;      /* the name is on disk before the commit returns */
    bool start_unnamed; /* uses O_TMPFILE where it exists, so that a kill leaves nothing */
};

struct pending_file {
    int fd; /* open for reading and writing, from publish_begin to publish_commit */

    struct arena arena;
    struct publish_options options;
    int dir;
    const char *path;
    const char *current_path; /* what publish_abort removes; may be NULL */
};

#define PENDING_FILE_NONE ((struct pending_file){.fd = -1})
#define AUTO_PENDING_FILE __attribute__((cleanup(publish_abort)))
/* Frees `file`, and removes it unless it was committed. errno is kept. */
void publish_abort(struct pending_file *file);

/* `path` is relative to `dir`, which must stay open as long as `file`. */
int publish_begin(struct pending_file *file, int dir, const char *path,
                  struct publish_options options);
int publish_commit(struct pending_file *file);
/* Commits it under another path from the same `dir`, on the same file system. */
int publish_commit_as(struct pending_file *file, const char *path);
/* Begins, writes and commits. */
int publish_bytes(int dir, const char *path, const void *bytes, size_t length,
                  struct publish_options options);

/* fsync, for a file or a folder that is not open. */
int file_sync(int dir, const char *path);
