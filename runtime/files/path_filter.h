/* Applying a policy's `deny workspace` rules to the paths of a tree, as a walk meets them. */
#pragma once

#include "base/fs/walk.h"
#include "compiler/policy/policy.h"
#include "runtime/files/git_trees.h"

enum {
    MAX_INPUT_DEPTH = 256
};

enum withholding {
    GIVEN,
    WITHHELD_DENIED,
    WITHHELD_UNTRACKED,
    WITHHELD_HARD_LINK,   /* another name of a file that is withheld */
    WITHHELD_UNSEARCHABLE /* a project's folder that is closed or too deep, and may hold anything */
};

/* It stands for all that lies beneath it too. */
struct withheld_path {
    const char *path;
    enum withholding reason;
    bool is_tracked;
};
typedef LIST(struct withheld_path) withheld_list;

struct path_filter {
    const struct policy *policy; /* NULL gives everything */
    struct git_trees *git;       /* NULL where `deny untracked` does not apply */
    struct arena arena;
    LIST(struct name_test) tests;
    /* The last folder that `deny untracked` covers, but that was given for something in it. */
    const char *entered;
};

#define AUTO_PATH_FILTER __attribute__((cleanup(path_filter_free)))
void path_filter_begin(struct path_filter *filter, const struct policy *policy,
                       struct git_trees *git);
void path_filter_free(struct path_filter *filter);

/* The walk must be depth first, and must not enter what is withheld. */
enum withholding path_filter_judge(struct path_filter *filter, const struct walk *at);
/* The same, but Vim's or Emacs's copy of a file (.NAME.swp, NAME~, #NAME#) goes with that file. */
enum withholding path_filter_judge_with_copies(struct path_filter *filter, const struct walk *at);
bool name_is_editors_copy(const char *name);
/* The verdict by `deny` alone, for a path whose folder is given. */
bool path_filter_denies(const struct path_filter *filter, const char *path);
/* The same by the patterns alone, for such a path that git does not track. */
bool path_filter_hides_if_untracked(const struct path_filter *filter, const char *path);

/*
 * In a project, installed packages are public, though many hold an .npmrc or a key for their tests.
 * A mount there would keep the task from installing them anew. In .git, such a name is a branch's.
 * An input needs no mounts, so it makes the safer choice, and gives only git's refs.
 */
bool folder_holds_no_secrets(const char *name);
/* Whether any part of the path is such a folder. */
bool path_is_in_public_folder(const char *path);

/*
 * Looks through `dir` by names alone. Returns 1 if it holds something to withhold, 0, or -1 with
 * errno. Unless `linked` is NULL, it gets a path_filter_file_key for each withheld file that has
 * other names.
 */
int path_filter_survey(const struct path_filter *like, int dir, json_t *linked);

#define FILE_KEY_SIZE 72
const char *path_filter_file_key(const struct stat *status, char key[FILE_KEY_SIZE]);
