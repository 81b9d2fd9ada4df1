/* A cell's file operations. No path or link leads out of the workspace, and nothing blocks. */
#pragma once

#include "runtime/cell/protocol/executor.h"

struct workspace_root {
    int dir;
    char path[PATH_MAX];
};

/* Each returns -1 and sets errno, as `struct reply` describes it. */
int workspace_open(struct workspace_root *root); /* the current folder */
int workspace_read(const struct workspace_root *root, const char *path, struct buffer *out);
/* Makes missing folders. A failure leaves the old content. */
int workspace_write(const struct workspace_root *root, const struct input_file *file);
int workspace_list(const struct workspace_root *root, struct arena *arena, const char *path,
                   struct reply *out);
