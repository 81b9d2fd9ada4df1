/* Walking an input folder in a fixed order, and the digest of what is in it. */
#pragma once

#include <sys/stat.h>

#include "base/digest.h"
#include "base/fs/walk.h"
#include "base/json.h"
#include "base/memory.h"
#include "runtime/files/path_filter.h"

/* What an input leaves out. */
struct input_rules {
    const string_list *denied;   /* paths of the host */
    const struct policy *policy; /* for its `deny workspace` rules; or NULL */
};

struct file_id {
    dev_t device;
    ino_t inode;
};

struct input_entry {
    int dir; /* the one that holds it */
    const char *name;
    struct stat status;
    int destination; /* whatever the visitor gave input_walk_members */
};

struct input_totals {
    struct digest digest;
    uint64_t files, bytes, skipped;
};

/* A later name of a file, and the first name that the walk met. */
struct hard_link {
    const char *path, *first_path;
};
typedef LIST(struct hard_link) hard_link_list;

struct linked_file {
    const char *path, *sha256;
    uint64_t size;
};

struct input_walk {
    /*
     * Returns -1 with errno to stop. For a folder, it calls input_walk_members itself. It never
     * sees what inputs leave out: sockets, pipes, devices and withheld paths.
     */
    int (*visit)(struct input_walk *walk, struct input_entry *entry);
    int interrupt;

    struct arena arena;
    const string_list *denied_paths;
    string_list denied_inside;   /* from the root, since the host may replace one during the walk */
    LIST(struct file_id) denied; /* for their other names */
    struct git_trees git;
    struct path_filter filter;
    int root;
    json_t *linked_withheld; /* see path_filter_survey; NULL until a file has several names */
    withheld_list withheld;
    struct walk tree;
    const char *path; /* of the current entry, for the digest and for messages */
    char *chunk;
    bool has_vanished; /* the current entry was deleted under the walk, which goes on without it */
    LIST(struct linked_file) linked_files;
    json_t *linked_by_id; /* positions in linked_files */
    hard_link_list hard_links;
    struct input_totals totals;
};

void input_walk_begin(struct input_walk *walk, struct input_rules rules);
/* Appends what it has withheld to a list in another arena. */
void input_walk_report(const struct input_walk *walk, struct arena *arena, withheld_list *out);
void input_walk_free(struct input_walk *walk);

/* These return -1 with errno: ECANCELED if interrupted, ELOOP past the depth cap. */

/* Visits what is in a folder of the host. */
int input_walk_host_dir(struct input_walk *walk, const char *path, int destination);
/* The same for a tree that stands alone, such as an unpacked archive. The caller keeps `dir`. */
int input_walk_tree(struct input_walk *walk, int dir, int destination);
/* Visits what is in `dir`, which is the current entry, opened for reading. Closes `dir`. */
int input_walk_members(struct input_walk *walk, int dir, int destination);
/* Opens a file or folder, and checks that it has not been replaced by something else. */
int input_walk_open(struct input_walk *walk, struct input_entry *entry);
/*
 * Reads a file to its end for its digest, and returns its size. Writes the same bytes, with the
 * same holes, to `copy` unless that is -1.
 */
int64_t input_walk_read(struct input_walk *walk, int file, const struct stat *status, int copy,
                        char sha256[SHA256_HEX_SIZE]);
/* Adds a link to the digest, and returns its text, which lasts until the next read; or NULL. */
const char *input_walk_add_link(struct input_walk *walk, const struct input_entry *entry,
                                char sha256[SHA256_HEX_SIZE]);

void input_walk_add_file(struct input_walk *walk, const struct stat *status, const char *sha256,
                         uint64_t size);
/* Adds the entry if it is another name of a file added before, and returns that file's path. */
const char *input_walk_add_if_hard_link(struct input_walk *walk, const struct stat *status);
/* Adds the entry at `path`. `mode` gives its kind; a folder has no `sha256`. */
void input_walk_add(struct input_walk *walk, mode_t mode, const char *sha256);
json_t *input_walk_summary(struct input_walk *walk); /* {sha256, files, bytes, skipped} */
