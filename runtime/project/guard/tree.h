/*
 * The folders that are guarded, and what the user had in them before the task. Paths are absolute.
 * The task may be changing the folders, so no link in them is ever followed.
 */
#pragma once

#include <sys/stat.h>

#include "base/json.h"
#include "base/memory.h"

enum known_kind {
    KNOWN_READONLY,   /* a mount keeps the task from it, so whatever it holds is the user's */
    KNOWN_CONFIG,     /* a repository's settings, of which the task has a copy */
    KNOWN_TEXT,       /* harmless while its text stays the same */
    KNOWN_DIR,        /* a guarded folder with a path in it that the task may write */
    KNOWN_REPOSITORY, /* a git folder */
    KNOWN_LEFT        /* a file that was renamed, since it could not be moved out */
};

/* Inode numbers are soon used again, so the time of birth is part of it. */
struct inode_identity {
    int64_t number, birth;
};

/* What has happened to a read-only file's name since it was last covered. */
struct replacement {
    bool has_begun, was_removed, was_created;
    unsigned arrivals, writers;
    uint32_t cookie; /* of the rename that took the file away */
};

struct known_path {
    const char *path;
    enum known_kind kind;
    struct inode_identity identity;
    const char *text; /* of KNOWN_CONFIG and KNOWN_TEXT */
    size_t cover;     /* its index among the project's covers, if it has one */
    struct replacement replacement;
    bool has_copy; /* a KNOWN_CONFIG that the policy lets the task change */
};

struct guarded_root {
    const char *path;
    int dir;
};

struct guarded_tree {
    struct arena arena;
    LIST(struct guarded_root) roots; /* the project, then the git folders outside it */
    string_list allowed;             /* the policy's patterns */
    /*
     * What git's settings name, and what a guarded link leads to. They need not exist. With a final
     * slash, a path is not guarded itself, but no link may appear on the way into it.
     */
    string_list named;
    /* Relative paths, which git looks up in each work tree. After "../", one counts anywhere. */
    string_list named_in_checkouts;
    LIST(struct known_path) known;
};

void guarded_tree_free(struct guarded_tree *tree);
int guarded_tree_add_root(struct guarded_tree *tree, const char *path, struct error *err);
/* The root that holds the path, or NULL. */
const struct guarded_root *guarded_tree_root_of(const struct guarded_tree *tree, const char *path);
/* Relative to the project if it lies there, else as it is. */
const char *guarded_tree_shown(const struct guarded_tree *tree, const char *path);
/* A pattern holds all that is beneath a match, except for what is in a repository there. */
bool guarded_tree_allows(const struct guarded_tree *tree, const char *path);
/* Returns -1 with errno, which is ELOOP if there is a link on the way. */
int guarded_tree_open(const struct guarded_tree *tree, const char *path, int flags);
/* Whether the folder holds a .git. */
bool guarded_tree_has_checkout(const struct guarded_tree *tree, const char *folder);
struct known_path *guarded_tree_find(const struct guarded_tree *tree, const char *path,
                                     enum known_kind kind);

json_t *guarded_tree_to_json(const struct guarded_tree *tree);
/* A root that is gone is left out, unless it is the project: then err->errnum says so. */
int guarded_tree_from_json(struct guarded_tree *tree, const json_t *saved, struct error *err);

/* Returns -1 with errno. */
int inode_identify(int dir, const char *name, struct inode_identity *out);
bool inode_is_same(struct inode_identity left, struct inode_identity right);

/*
 * Reads a regular file of at most MAX_GIT_CONFIG_SIZE, opened with `flags` too. `status` may be
 * NULL. Returns -1 for anything else.
 */
int read_regular_file(int dir, const char *name, int flags, struct buffer *out,
                      struct stat *status);
/* Whether any process may still write to the open file. False where the kernel cannot tell. */
bool file_has_writer(int fd);
