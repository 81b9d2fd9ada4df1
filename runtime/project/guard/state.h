/*
 * What is known while a project is guarded. It is also kept in a file of JSON lines in the state
 * folder: first the tree as it was surveyed, then a note for each thing that happened. Whoever
 * holds that file's lock does the guarding, so recovery can finish what a killed watcher began.
 */
#pragma once

#include "runtime/project/guard/tree.h"

struct guard_state {
    struct guarded_tree tree;
    const char *state_dir, *name; /* the task's name among the ledgers */
    int file;
    json_t *report; /* see guard_finish */
    bool is_swept;
    LIST(struct moved_open_file) still_open; /* see aside.h */
};

/* Makes the file and locks it. The caller has set the first three members. */
int guard_state_create(struct guard_state *state, struct error *err);
/* Waits for the lock, and reads the file. Returns 1, or 0 if there is nothing to guard. */
int guard_state_load(struct guard_state *state, struct error *err);
/* Once the task's end is in the log. A task without a project has nothing to remove. */
int guard_state_remove(const char *state_dir, const char *name, struct error *err);
void guard_state_free(struct guard_state *state);

/* These take the reference to their JSON. A note that cannot be written still takes effect. */
void guard_note_moved(struct guard_state *state, json_t *moved);
void guard_note_dropped(struct guard_state *state, const char *path, const char *key);
void guard_note_new_secret(struct guard_state *state, const char *relative_path);
/* Whether the mount on a known path may be gone. */
void guard_note_cover(struct guard_state *state, const char *path, bool is_lost);
void guard_note_swept(struct guard_state *state);

/* Where the task's planted files go. */
const char *guard_state_aside_dir(struct arena *arena, const struct guard_state *state);
/* The path as a `project { allow }` line would name it, unescaped; or null where none can. */
json_t *guard_state_allowing(const struct guard_state *state, const char *path);
