/*
 * The git working trees in a folder, each read when it is first asked about. Paths are relative to
 * the folder. No link is followed, and an index that cannot be read tracks nothing.
 */
#pragma once

#include <sys/types.h>

#include "base/json.h"
#include "runtime/files/git_index.h"

struct git_trees {
    int root;
    const char *base; /* the folder's path from `root` */
    uid_t owner;      /* of the folder */
    struct arena arena;
    json_t *known; /* by a folder's path: the position of its tree, or null */
    LIST(struct git_tree *) trees;
    size_t room; /* bytes that indexes may still take */
    /*
     * If set, it is asked before the index in `git_dir`, a path from `root`, is believed to track
     * `path` as the object `id`.
     */
    bool (*confirm)(void *context, const char *git_dir, const char *path, const unsigned char *id,
                    size_t id_size);
    void *context;
};

/* Nothing outside `dir` is read. The caller may close it. */
void git_trees_open(struct git_trees *trees, int dir);
/* For a folder of the host, which may be part of a larger tree or have its .git elsewhere. */
void git_trees_open_on_host(struct git_trees *trees, const char *path);
#define AUTO_GIT_TREES __attribute__((cleanup(git_trees_close)))
void git_trees_close(struct git_trees *trees);

/* Whether the innermost tree above `top` tracks `path`, which is `top` or lies beneath it. */
bool git_trees_track(struct git_trees *trees, const char *top, const char *path);
/* Marks the entries at and beneath `path`, so that git does not miss them. True if there are any.
 */
bool git_trees_mark(struct git_trees *trees, const char *path);
/* Takes the marks off the files that exist, in the innermost tree above `path`. */
void git_trees_unmark_present(struct git_trees *trees, const char *path);
/* Writes the indexes whose marks have changed. */
int git_trees_save(struct git_trees *trees, struct error *err);
