/* A sender's picture of a tree: every name, with what tells whether its file has changed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "backends/microvm/sync/cursor.h"
#include "backends/microvm/sync/record.h"
#include "backends/microvm/sync/sync.h"
#include "base/memory.h"

struct sync_stamp {
    uint64_t device, inode;
    int64_t born_ns; /* tells apart files that had one inode number; 0 if unknown */
    int64_t changed_ns;
    struct timespec modified;
    int64_t size, allocated;
    mode_t mode;
    bool is_settled; /* any later change of the content will change `changed_ns` */
};

/* An empty name means `dir` itself. The stamp is not settled. Returns -1 and sets errno. */
int sync_stamp_read(int dir, const char *name, struct sync_stamp *stamp, bool *is_mount);
/* 0 if both are of one file. */
int sync_stamp_compare_identity(const struct sync_stamp *left, const struct sync_stamp *right);

struct sync_entry {
    const char *name;
    const char *link_text;
    struct sync_stamp stamp;
    struct sync_entry *parent;
    struct sync_entry *members; /* in byte order */
    uint32_t member_count, depth;
    bool is_mount;
    bool is_left_alone; /* a mount, or not wanted: neither it nor anything in it is sent */

    /* These serve the sync that compares two indexes. */
    bool is_absent;              /* an old file that a move has taken or replaced */
    bool is_blocked;             /* the receiver has another kind of entry here, or above */
    bool is_unknown;             /* a folder in which the receiver may have anything */
    bool is_made;                /* a folder that the receiver has by now */
    bool is_touched;             /* a folder whose attributes must be sent at the end */
    bool is_current;             /* a file whose content the receiver has by now */
    struct sync_entry *peer;     /* what has this place in the other index */
    struct sync_entry *original; /* the first of this file's hard links */
    struct sync_entry *holder;   /* of an original: a hard link that is current */
    size_t names_tried;          /* of an original: old names that were considered for a move */
    struct sync_entry *onward;   /* for sync_travel */
};

#define EACH_MEMBER(member, folder)                                                                \
    for (struct sync_entry *member = (folder)->members;                                            \
         member && member < (folder)->members + (folder)->member_count; member++)

typedef LIST(struct sync_entry *) sync_entry_list;

/* A zeroed index has no root, and stands for a receiver that has nothing. */
struct sync_index {
    struct arena arena;
    struct sync_entry *root;
    sync_entry_list folders; /* depth first, each before its members; none left alone */
    sync_entry_list files;   /* the regular ones, by identity; none left alone */
};

void sync_index_free(struct sync_index *index);
struct sync_entry *sync_index_find_member(const struct sync_entry *folder, const char *name);
/* Sorts `files`, and sets each one's `original`. */
void sync_index_sort_files(struct sync_index *index);
/* Where `files` has the first name of this file, or would have it. */
size_t sync_index_find_file(const struct sync_index *index, const struct sync_stamp *stamp);
/* Fails with errno's text, naming the entry by its path. */
int sync_entry_error(const struct sync_entry *entry, const char *verb, struct error *err);

/* Enters `member`, or with NULL leaves the current folder. Returns 0 or -1. */
typedef int sync_step(void *context, struct sync_entry *member);
/* Takes the steps from the folder `*at` to `goal`, as far as they succeed, and updates `*at`. */
int sync_travel(struct sync_entry **at, struct sync_entry *goal, sync_step *step, void *context);

/* Finds an index's folders in the tree that it was made from. Set `root` and `may_unlock`. */
struct sync_locator {
    int root;
    bool may_unlock;
    struct dir_cursor cursor;
    struct sync_entry *at;
};

#define AUTO_SYNC_LOCATOR __attribute__((cleanup(sync_locator_close)))
void sync_locator_close(struct sync_locator *locator);
/* Returns the folder's descriptor, which lasts until the next call; or -1 with errno. */
int sync_locate(struct sync_locator *locator, const struct sync_index *index,
                struct sync_entry *folder);
/* Whether an errno means that an entry was removed or replaced since it was listed. */
bool sync_has_vanished(int errnum);

struct sync_scan {
    int root;
    bool may_unlock;
    struct sync_filter filter;
    struct sync_writer *progress; /* gets SYNC_SCANNED records; may be NULL */
    uint64_t count;
};

/* Fills a zeroed index, which the caller frees even after a failure. The tree may be changing. */
int sync_index_scan(struct sync_index *index, struct sync_scan scan, struct error *err);
