/*
 * A task's records that are not yet in the log, in a file whose room is reserved before the task
 * starts. If the log cannot take them, or the supervisor dies, recovery commits them from here.
 *
 * The file is journals/TENANT:TASK in the state folder. Each line is a SHA-256 in hex, a space, and
 * the {"v": 1, "record": ...} that it is of. It is written again from its start once the log has
 * every record, so a line may be torn, or may be in the log already.
 */
#pragma once

#include <sys/types.h>

#include "base/json.h"

#define JOURNALS_DIR "journals"

struct journal_file {
    int dir, fd;
    off_t used;
};

#define JOURNAL_FILE_NONE ((struct journal_file){.dir = -1, .fd = -1})
void journal_file_close(struct journal_file *file);

/*
 * Makes the file ahead of its task, without a name, so that a crash leaves nothing. Where that
 * fails, journal_file_create makes the file itself, and reports what is wrong.
 */
void journal_file_prepare(struct journal_file *file, const char *state_dir);
int journal_file_create(struct journal_file *file, const char *state_dir, const char *name,
                        off_t room, struct error *err);
/*
 * Returns -1 with errno. Where a record outgrows both the room and the disk, its largest members
 * give way to `omitted`, which has the digest of each.
 */
int journal_file_append(struct journal_file *file, json_t *record);
void journal_file_rewind(struct journal_file *file);
void journal_file_sync(const struct journal_file *file); /* as far as the disk allows */

/* A new array of the whole records, in order. It is empty where there is no file. */
int journal_file_read(const char *state_dir, const char *name, json_t **out, struct error *err);
int journal_file_remove(const char *state_dir, const char *name, struct error *err);
