/* Moves aside each guarded file that is neither the user's nor harmless. */
#pragma once

#include "runtime/project/guard/scan.h"
#include "runtime/project/guard/state.h"

enum replacement_verdict {
    REPLACED_BY_USER,
    REPLACED_BY_ANYONE,
    REPLACEMENT_UNDECIDED /* until the task is dead */
};

struct sweep {
    struct guard_state *state;
    struct tree_watch *watch; /* NULL once the task is dead */
    /* Another file has a covered file's path. `fd` is open on it, or -1. */
    enum replacement_verdict (*on_replaced)(void *context, struct known_path *known, int fd);
    void *context;
    /* Gets the paths of harmless files, which can change or depend on others. May be NULL. */
    json_t *to_judge_again;
    struct new_secrets *secrets; /* may be NULL */

    bool has_moved;
    string_list new_dirs;
};

/* One entry with what lies beneath it, or with NULL the whole tree. */
int sweep_path(struct sweep *sweep, const char *path, struct error *err);
/* The whole tree, once the task is dead. It leaves no empty guarded folder of the task's. */
int sweep_last(struct sweep *sweep, struct error *err);

/* Takes back into each of the user's repositories what is harmless in the task's copy of its
 * settings. */
void sweep_carry_settings_back(struct guard_state *state, int copies);
