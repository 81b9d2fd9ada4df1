/*
 * Reading a file for a sync, and deciding whether its change time can be trusted from then on.
 *
 * It cannot if the file changed in the current tick of the clock, since a second change would get
 * the same time. Nor can it while the file is open for writing: a write may be under way, and a
 * shared mapping sets the time only at the first write to each page. The kernel refuses a read
 * lease on just those files. On a tmpfs, even a later mapping may set no time.
 */
#pragma once

#include "backends/microvm/sync/index.h"
#include "backends/microvm/sync/record.h"

enum sync_writers {
    WRITERS_NONE,      /* nothing else uses the tree */
    WRITERS_SET_TIMES, /* whoever opens a file and changes it also changes its time */
    WRITERS_UNSEEN
};

enum sync_writers sync_writers_of(int root, bool is_idle);
/* Settles the stamps of files that nobody has open, after a wait of up to one tick. */
void sync_settle_all(struct sync_index *index);

/*
 * Opens a regular file and stamps it. ENOENT if the name is now of another type. Failures return
 * -1 and set errno.
 */
int sync_content_open(int dir, const char *name, enum sync_writers writers,
                      struct sync_stamp *stamp);
/* Writes the records from SYNC_FILE to SYNC_FILE_END, and adds to `bytes`. */
int sync_content_send(struct sync_writer *writer, int fd, const char *name,
                      const struct sync_stamp *stamp, uint64_t *bytes);
