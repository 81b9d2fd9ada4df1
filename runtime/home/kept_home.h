/*
 * A kept home: a folder of the host's that is a task's $HOME, and outlasts it.
 *
 * Earlier tasks wrote what is in it, so sealcell follows no link there and replaces no file.
 */
#pragma once

#include "backends/backend.h"

/* Both are NULL where the caller has no home. Nothing need exist at the path. */
/* $XDG_DATA_HOME/sealcell/homes, else ~/.local/share/sealcell/homes. */
const char *kept_homes_dir(struct arena *arena);
const char *kept_home_for_agent(struct arena *arena, const char *project, const char *agent);

/* Checks the folder that --home names, and makes it if need be. `project` may be NULL. */
int kept_home_create(struct arena *arena, const char *path, const char *project, struct error *err);

/*
 * Each task's grants are linked into the home, so it serves one task at a time. Sets `lock` to a
 * descriptor that holds the home until it is closed, unless the task has no kept home.
 */
int kept_home_lock(const struct plan *plan, int *lock, struct error *err);
/* Refuses while a task holds it. One that does not exist is fine. */
int kept_home_remove(const char *path, struct error *err);

/*
 * Once the spec has the placeholders: links the plan's grants into the home, and makes the missing
 * files of the policy's `agent` block. It does nothing for a task without a kept home.
 */
int kept_home_prepare(const struct sandbox_spec *spec, struct error *err);
