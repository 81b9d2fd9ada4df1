/*
 * Finds the files that the policy would have hidden, had they been in the project at the start.
 *
 * They cannot be hidden when they appear. A task must be able to use a .env that it makes, and
 * neither inotify nor an ordinary user's fanotify says who made a file. So they are reported.
 */
#pragma once

#include "runtime/files/path_filter.h"
#include "runtime/project/guard/tree.h"

enum {
    MAX_NEW_SECRETS = 10000
};

struct new_secrets {
    /* The caller sets these three. The lists are those of struct project. */
    const char *project;
    string_list hidden, let_in;

    string_list found; /* relative to the project, each once, in the order of their discovery */

    struct git_trees git; /* never read, since the task can write git's index */
    struct path_filter filter;
    json_t *found_set;
    LIST(struct inode_identity) hidden_inodes;
    struct buffer folder, path; /* of the last call, since a folder's entries come together */
    bool folder_matches;        /* it, or one above it, has a secret's name */
};

/* `dir` is open on the project. */
void new_secrets_begin(struct new_secrets *secrets, const struct policy *policy, int dir);
/* Considers an entry that is not a folder, and that may be gone already. `folder` is absolute. */
void new_secrets_consider(struct new_secrets *secrets, const char *folder, const char *name);
/* A zeroed one is fine. */
void new_secrets_free(struct new_secrets *secrets);
