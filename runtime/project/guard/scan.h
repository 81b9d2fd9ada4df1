/*
 * Finds the guarded files in a tree, by reading folders alone, and has inotify watch each folder
 * before it is read. A folder that its owner cannot read is opened up until the scan ends, since
 * the task could hide a file in one. Paths beyond PATH_MAX, which no program opens, are left out.
 */
#pragma once

#include "runtime/project/guard/new_secrets.h"
#include "runtime/project/guard/rules.h"

struct watched_path {
    char *path; /* NULL for a watch that has ended */
    bool is_git_dir;
    bool is_ordinary; /* a folder in which only the names of name_may_matter have a role */
};

struct tree_watch {
    int events;
    struct watched_path *paths; /* by watch descriptor */
    size_t capacity;
};

#define TREE_WATCH_NONE ((struct tree_watch){.events = -1})
int tree_watch_open(struct tree_watch *watch, struct error *err);
void tree_watch_close(struct tree_watch *watch);
/* Adds events to the watch on an open file or folder. */
int tree_watch_add(struct tree_watch *watch, int fd, const char *path, uint32_t events,
                   struct error *err);

enum scan_step {
    SCAN_FAILED = -1,
    SCAN_SKIP,
    SCAN_ENTER /* if it is a folder */
};

struct tree_scan {
    struct guarded_tree *tree;
    struct tree_watch *watch; /* may be NULL */
    /* Gets each entry that has a role and that the policy does not allow. */
    enum scan_step (*on_file)(struct tree_scan *scan, const struct guarded_file *file);
    void (*on_git_dir)(struct tree_scan *scan, const char *path); /* may be NULL */
    bool wants_all;                                               /* also entries with no role */
    struct new_secrets *secrets;                                  /* may be NULL */
    void *context;
    struct error *err;

    struct arena arena; /* lasts for one scan */
    LIST(struct unread_folder) unread;
    LIST(struct opened_folder) opened;
    bool has_failed;
};

/* Each goes on after a failure, and returns -1 at its end. What has vanished is no failure. */
int scan_all(struct tree_scan *scan);
/* One entry, with all that lies beneath it. */
int scan_path(struct tree_scan *scan, const char *path);

/* For `on_file`: lets the owner read and change a folder until the scan ends. */
void scan_open_up(struct tree_scan *scan, int dir, const char *path);
