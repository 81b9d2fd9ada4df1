/*
 * A position in a tree of any depth, which holds one descriptor. It follows no link, enters no
 * mount and never rises above its root. Failures return -1, set errno and do not move it.
 */
#pragma once

#include <stddef.h>
#include <sys/stat.h>

#include "base/fs/member.h"

/* What a cursor does about a folder whose mode shuts out its owner. */
enum cursor_unlocking {
    UNLOCK_NEVER,
    UNLOCK_WHILE_INSIDE, /* for reading; it restores the mode when it leaves */
    UNLOCK_FOR_GOOD      /* for writing too; the caller sets the mode afterwards */
};

/* A zeroed one is closed. */
struct dir_cursor {
    int fd; /* O_PATH */
    size_t depth;

    enum cursor_unlocking unlocking;
    struct cursor_level *levels;
    size_t capacity;
};

int cursor_open(struct dir_cursor *cursor, int root, enum cursor_unlocking unlocking);
void cursor_close(struct dir_cursor *cursor);
/* EXDEV for a mount point. */
int cursor_enter(struct dir_cursor *cursor, const char *name);
/* ESTALE if the folder has been moved, or is the root. */
int cursor_leave(struct dir_cursor *cursor);

/* fchmod and futimens that take an O_PATH descriptor too. Do not give chmod that of a link. */
int path_fd_chmod(int fd, mode_t mode);
int path_fd_set_modified(int fd, struct timespec modified);
