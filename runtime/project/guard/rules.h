/* What the host later runs or obeys, by a file's name and place. */
#pragma once

#include "runtime/project/guard/tree.h"

enum file_role {
    ROLE_NONE,
    ROLE_OBEYED,     /* whatever it holds */
    ROLE_HOOK,       /* or the folder of them */
    ROLE_REMOTE,     /* an older way to give a remote its URL, or the folder of them */
    ROLE_GIT_CONFIG, /* the rest are harmless or not by their text */
    ROLE_GIT_FILE,   /* a .git that is no folder */
    ROLE_COMMON_DIR,
    ROLE_REBASE_TODO,
    ROLE_STRATEGY,
    ROLE_SEQUENCER_OPTIONS,
    ROLE_APPLY_OPTIONS,
    ROLE_GIT_LINK /* in a git folder, where git would write through it */
};

static inline bool role_is_part_of_a_rebase(enum file_role role)
{
    return role == ROLE_REBASE_TODO || role == ROLE_STRATEGY || role == ROLE_SEQUENCER_OPTIONS ||
           role == ROLE_APPLY_OPTIONS;
}

/* What follows for a folder's entries from where it is. A zeroed one is a root's. */
struct folder_place {
    enum file_role role; /* which everything in it has, if any */
    const char *why;
    bool holds_dependencies;
    bool is_git_dir;
    bool keeps_worktrees; /* see name_keeps_worktrees */
    const char *git_dir;  /* the nearest that is or holds this folder, or NULL */
};

struct guarded_file {
    int dir;
    const char *name, *path;
    unsigned char type;
    enum file_role role;
    const char *why; /* for the user: who obeys it */
    const char *git_dir;
};

/* Compares as a file system that ignores case would. `known` is in lower case. */
bool name_is(const char *name, const char *known);
bool dir_is_git_dir(int dir);
/* Some agents check the project out in this subfolder of theirs, so it is an ordinary folder. */
#define AGENT_WORKTREES "worktrees"
bool name_keeps_worktrees(const char *name);
/* False if a file of this name needs no look in an ordinary folder. */
bool name_may_matter(const struct guarded_tree *tree, const char *name);

/* Completes the place of a folder that was opened. `path` must last as long as the place. */
void place_enter(struct folder_place *place, int dir, const char *path);
/* Sets the role of an entry of the folder `folder`, and the reason for it. */
void place_judge(const struct guarded_tree *tree, const struct folder_place *place,
                 const char *folder, struct guarded_file *file);
struct folder_place place_beneath(const struct folder_place *place, const struct guarded_file *dir);
