/*
 * Whether to believe git's index when it says that a file with a secret's name is tracked.
 *
 * A task can write the index, and could list a hidden file there for the next task to read. So an
 * entry counts only if no task has worked above the file or could write that index, or the entry
 * counted when the last one began, or it names the file's present content, which a task could not
 * have known. STATE/project-tracked has a file for each project, with the paths that counted.
 */
#pragma once

#include "runtime/files/git_trees.h"
#include "runtime/project/project.h"

struct tracked_secrets {
    struct arena *arena;
    const struct project *project;
    int store;
    const char *state_dir;
    struct buffer believed; /* absolute paths, each with a NUL before and after it */
};

#define AUTO_TRACKED_SECRETS __attribute__((cleanup(tracked_secrets_free)))
/* From now on, `git` asks `tracked` about each entry. */
int tracked_secrets_begin(struct tracked_secrets *tracked, struct arena *arena,
                          const struct project *project, const char *state_dir,
                          struct git_trees *git, struct error *err);
/* Call it before the task starts. */
int tracked_secrets_save(const struct tracked_secrets *tracked, struct error *err);
void tracked_secrets_free(struct tracked_secrets *tracked);

/* A note is an empty record that later tasks find. One that cannot be looked up counts as there. */
int tracked_secrets_note(const struct tracked_secrets *tracked, const char *key, struct error *err);
bool tracked_secrets_has_note(const struct tracked_secrets *tracked, const char *key);
/* A path in the state folder that is free for whoever holds the project's lock. */
const char *tracked_secrets_scratch(const struct tracked_secrets *tracked);

/* The name that git would give the content of a file in `project`. The size chooses the hash. */
int git_blob_id(int project, const char *path, unsigned char *id, size_t id_size);
