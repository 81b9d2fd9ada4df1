/*
 * Reading a task's tree, as a rule once its processes are dead. The walk goes by descriptor,
 * follows no link and enters no mount.
 */
#pragma once

#include <sys/stat.h>

#include "base/json.h"
#include "base/secret_scan.h"

enum {
    MAX_WALKED_DEPTH = 256,
    MAX_WALKED_PATH_LENGTH = 4095,
    MAX_WALKED_ENTRIES = 2000000,
    MAX_LISTED_SKIPS = 1000,
    MAX_LISTED_BYTES = 256 * 1024,
    FILE_CHUNK = 128 * 1024
};

struct walk_entry {
    int dir;
    const char *name, *path;
    struct stat status;
};

enum {
    WALK_ON,
    WALK_INSIDE
};

struct walker {
    /* Returns WALK_INSIDE to enter a folder, WALK_ON, or -1 with `err` set. */
    int (*visit)(void *context, const struct walk_entry *entry, struct error *err);
    /* For what lies past the caps on depth and path length, or in a mount. */
    void (*skip)(void *context, const char *path, const char *reason);
    void *context;
    bool goes_on; /* what cannot be read is skipped too: "unreadable", "changing" or "too_many" */
    bool is_live; /* a task may be using the tree, so no mode is changed to read it */
    /* May be NULL. If it returns true, the entry's status is not read from the file system. */
    bool (*knows_status)(void *context, const char *path, struct stat *out);
};

/* Depth first, with names in byte order: the order of path_compare. */
int walk_tree(int root, const struct walker *walker, struct error *err);
/* Opens a regular file to read, whatever its mode. Returns -1 and sets errno. */
int walk_open_file(const struct walk_entry *entry);

/* What was left out, and why. A zeroed one is empty. */
struct skips {
    /* The list goes into the audit log, so a name that holds a secret is left out. */
    const struct secret_scan *secret_scan;
    json_t *listed;
    uint64_t bytes, unlisted;
};

/* `key` is "path" or "pattern". Past the caps on the list, paths are only counted. */
void skips_add(struct skips *skips, const char *key, const char *name, const char *reason);
/* Sets PREFIXskipped, and PREFIXskipped_unlisted if there are any. */
void skips_report(const struct skips *skips, const char *prefix, json_t *object);
