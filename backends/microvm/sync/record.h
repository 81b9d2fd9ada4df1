/*
 * The stream of a sync. It is a series of batches, each a 32-bit length and that many bytes of
 * whole records. The end mark is the last record of its batch.
 *
 * Records carry no paths. The receiver has two cursors, each in one folder and at first in the
 * root, and a record names a member of the target cursor's folder. So depth costs nothing.
 */
#pragma once

#include <sys/types.h>
#include <time.h>

#include "base/ipc/wire.h"

enum {
    SYNC_MAX_BATCH = 256 * 1024,
    SYNC_MAX_DATA = 120 * 1024, /* in one record */
    SYNC_SCAN_STEP = 1024
};

enum sync_cursor_id {
    SYNC_TARGET,
    SYNC_SOURCE, /* where SYNC_MOVE and SYNC_LINK find `other` */
    SYNC_CURSOR_COUNT
};

enum sync_record_kind {
    SYNC_END,   /* `number` is 0, or the errno that stopped the sender */
    SYNC_ENTER, /* moves `cursor` into `name` */
    SYNC_LEAVE, /* moves `cursor` up */

    /* These replace whatever has the name, but SYNC_FOLDER keeps a folder. */
    SYNC_FOLDER,
    SYNC_SYMLINK, /* to `other` */
    SYNC_NODE,    /* a pipe or a socket */
    SYNC_MOVE,
    SYNC_LINK,
    SYNC_FILE,     /* begins a file, of which `number` bytes are not holes */
    SYNC_DATA,     /* at the offset `number` */
    SYNC_FILE_END, /* `number` is the size */

    SYNC_MOUNT_POINT, /* an empty file or folder, if the name is free */
    SYNC_ATTRIBUTES,
    SYNC_ROOT_ATTRIBUTES,
    SYNC_REMOVE, /* with all that is in it */
    SYNC_KEEP,   /* a run of these, in byte order, lists the members that SYNC_PRUNE spares */
    SYNC_PRUNE,

    SYNC_SCANNED, /* the sender has looked at SYNC_SCAN_STEP more entries, and is still at work */
    SYNC_RECORD_KIND_COUNT
};

struct sync_record {
    enum sync_record_kind kind;
    enum sync_cursor_id cursor;
    const char *name, *other;
    mode_t mode;
    struct timespec modified;
    int64_t number;
    const void *data;
    size_t length;
};

/* Set `fd`, and zero the rest. After a failure, which sets `errnum`, records are dropped. */
struct sync_writer {
    int fd, errnum;
    struct buffer batch;
};

/* SYNC_END sends the last batch, and frees the writer. */
void sync_write(struct sync_writer *writer, struct sync_record record);

/* Set `fd`, and zero the rest. */
struct sync_reader {
    int fd;
    struct buffer batch;
    struct wire wire;
    struct arena arena;
};

void sync_reader_free(struct sync_reader *reader);
/* The record lasts until the next call. Its names are single names, and neither "." nor "..". */
int sync_read(struct sync_reader *reader, struct sync_record *record, struct error *err);
static inline bool sync_reader_is_between_batches(const struct sync_reader *reader)
{
    return reader->wire.left == 0;
}
