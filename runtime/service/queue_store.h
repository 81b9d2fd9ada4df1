/*
 * The requests of queued tasks that a client was told are accepted, kept so that they outlast the
 * service. Each is the file STATE/queue-1/SERVICE/TENANT:TASK: a line of JSON, and the client's
 * request after it. The line is {assignment, described, queued_at}, as the frontend gave it.
 *
 * Services may share a state folder, so each has a folder of its own here, which its server process
 * pins. A service that starts moves the entries of every unpinned folder into its own.
 *
 * An entry goes when its task has ended or been refused. One that a crash leaves behind cannot run
 * twice, since the log refuses an id that it has.
 */
#pragma once

#include "base/fs/dir_store.h"
#include "runtime/service/config.h"

struct queue_store {
    struct temp_dir own;
    string_list adopted; /* TENANT:TASK, in the order that they were queued */
    string_list notes;   /* for the operator, of the entries that were not adopted */
    string_list left;    /* the paths of those that were too recent to drop */
};

#define QUEUE_STORE_NONE ((struct queue_store){TEMP_DIR_NONE})

/* Call it after recovery, so that the log has every task that began. */
int queue_store_open(struct queue_store *queue, struct arena *arena, const char *state_dir,
                     const struct service_config *config, struct error *err);
/* Sends the frontend an ASSIGNMENT for each adopted entry: the tenant on a line, then the entry. */
int queue_store_restore(const struct queue_store *queue, int control, struct error *err);
/* Drops the entries that were left and have grown old since, and returns their names. */
string_list queue_store_sweep(const struct queue_store *queue, struct arena *arena,
                              const struct service_config *config);
/* Leaves the entries to the next service. A child of the server must call it too. */
void queue_store_unpin(struct queue_store *queue);
void queue_store_remove_if_empty(const struct queue_store *queue);

/* For workers; `dir` is the path of the service's own folder. Each change is synced. */
int queue_store_add(const char *dir, const char *name, const json_t *header, const char *request,
                    size_t length, struct error *err);
/* Returns whether there was such an entry, or -1. */
int queue_store_remove(const char *dir, const char *name, struct error *err);
/* Removes an entry that a crash left behind, from whichever service's folder has it. */
int queue_store_forget(const char *state_dir, const char *name, struct error *err);
