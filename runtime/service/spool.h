/*
 * The spool: what the service keeps of each task for its tenant to fetch, for a while. It is the
 * folder STATE/spool-1/TENANT/TASK, whose files are made only when they have content. Clients
 * read it while the task runs, so it is filled in place, and not staged like other stores' entries.
 */
#pragma once

#include "base/json.h"
#include "base/memory.h"

#define SPOOL_RESULT "result.json" /* appears whole, and last */
#define SPOOL_DIGEST "digest"      /* of the request, where the client named the task */
#define SPOOL_QUEUED "queued"      /* empty: it was accepted, and may never have begun */
#define SPOOL_SANDBOX "sandbox"    /* the task id of a resumed cell's newest sandbox */
#define SPOOL_ARTIFACTS "artifacts"
extern const char *const spool_streams[2];

const char *spool_path(struct arena *arena, const char *state_dir, const char *tenant,
                       const char *task);
int spool_mark_queued(const char *path, struct error *err);

/* These return a descriptor, or -1 with errno. */
int spool_lock(const char *path); /* the folder, which is not swept while it is open */
int spool_make(const char *path); /* the same, cleared of what an earlier task of that id left */
int spool_create_file(int dir, const char *name);
int spool_open_file(const char *path, const char *name); /* a regular file; no link leads out */

/* Removes what is older or more than `settings`, those of the service, allow. */
void spool_sweep(const char *state_dir, const json_t *settings);
