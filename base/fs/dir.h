/*
 * Listing a directory. "." and ".." are left out, and a read error is never mistaken for the end.
 * Failures return -1 and set errno.
 */
#pragma once

#include <dirent.h>

#include "base/memory.h"

/* A directory that is read one entry at a time, in no particular order. A zeroed one is closed. */
struct dir_reader {
    DIR *stream;
    int fd;             /* for the *at() calls; the reader owns it */
    const char *name;   /* of the current entry, until the next call */
    unsigned char type; /* its DT_ constant; some file systems say only DT_UNKNOWN */
};

/* Closes a reader when it leaves its scope. errno is kept. */
#define AUTO_DIR __attribute__((cleanup(dir_close)))
void dir_close(struct dir_reader *reader);

/* Opens `path` as openat(2) would, so it follows links. */
int dir_open(struct dir_reader *reader, int parent, const char *path);
/* Takes over `fd`, and closes it on failure. It may be the -1 of a failed open. */
int dir_adopt(struct dir_reader *reader, int fd);
/* Moves to the next entry. Returns 1, 0 at the end, or -1. */
int dir_next(struct dir_reader *reader);

/* Sets `names` to all the names in `path`, in byte order. After a failure it is empty. */
int dir_list(struct arena *arena, int parent, const char *path, string_list *names);
