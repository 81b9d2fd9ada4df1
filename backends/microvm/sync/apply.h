/*
 * The changes that a receiver makes, each to one member of a folder. None follows a link. What has
 * the name already is replaced in one step, unless it is a folder. They return -1 and set errno.
 */
#pragma once

#include "backends/microvm/sync/record.h"
#include "backends/microvm/sync/sync.h"
#include "base/fs/publish.h"

struct sync_place {
    int dir;
    int source_dir; /* for SYNC_MOVE and SYNC_LINK */
    const struct sync_receive_options *options;
};

typedef int sync_change(const struct sync_place *place, const struct sync_record *record);

sync_change sync_make_folder, sync_make_symlink, sync_make_node, sync_make_mount_point, sync_move,
    sync_link, sync_set_attributes;
int sync_set_root_attributes(int root, const struct sync_record *record);
int sync_remove(int dir, const char *name);

/* A file that is being received. It gets its name only when it is whole. */
struct incoming_file {
    struct pending_file pending;
    int64_t expected; /* bytes still to come, by the sender's word */
    int64_t end;      /* of the data so far */
};

int sync_file_begin(struct incoming_file *file, int dir, const struct sync_record *record);
int sync_file_write(struct incoming_file *file, const struct sync_record *record);
int sync_file_finish(struct incoming_file *file, const struct sync_receive_options *options,
                     const struct sync_record *record);
