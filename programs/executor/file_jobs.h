/* What the executor's file jobs share. */
#pragma once

#include "base/fs/publish.h"
#include "base/fs/walk.h"
#include "programs/executor/jobs.h"

enum {
    ENTRIES_PER_STEP = 128
};

/* Writes a RUN's files. Returns false if it has failed the job. */
bool job_write_files(struct active_job *job, const struct executor_job *frame);

/* Ends the job: with DONE for a result of 0, and otherwise with errno. */
void job_finish(struct active_job *job, int result);
void job_fail_at(struct active_job *job, int errnum, const char *member, bool is_partial);
/* For a job's `want`, if it always has work. */
bool job_is_always_due(struct active_job *job, struct pollfd entries[JOB_POLL_COUNT]);

/* Of the file's next `size` bytes. It fails with ERRNO_CHANGED if there are fewer. */
int checksum_file(int file, uint64_t size, uint64_t *out);

const char *upload_temp_name(struct active_job *job); /* another each time, in the job's arena */
/* For a new file. `flags` are the job's. */
struct publish_options upload_options(unsigned flags);
/* Grants an upload its first credit, and more as `taken` adds up what it has used. */
void upload_open_window(struct active_job *job);
void upload_acknowledge(struct active_job *job, size_t *taken, size_t length);

/*
 * Removes a tree in steps, from a walk that is at its root, in WALK_ANY_DEPTH. It follows no link
 * and enters no mount. Returns 1 if there is more to do, 0 or -1. `removed` counts the entries.
 */
int remove_some(struct walk *walk, uint64_t *removed);
