/*
 * The files that a guest knows, and those it has open. A node is found again by walking its name
 * down from the root, one step at a time and through no link, so it costs no descriptor. Whatever
 * the table says, a walk cannot leave the root. Failures are -1 or NULL, with errno.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/memory.h"

enum {
    ROOT_NODE = 1,
    MAX_ENTERED = 32,
};

/* One device, as seen through one mount. */
struct volume {
    uint64_t mount, device;
    uint64_t number;
    bool is_private; /* only the guest changes it, so the guest may remember what it saw */
    bool is_overlay;
};

struct fuse_node {
    uint64_t id; /* never used twice */
    const struct volume *volume;
    uint64_t inode;
    mode_t type;
    uint64_t lookups; /* how often the guest was told of it, less what it has forgotten */
    size_t children;
    int pin;     /* for the root and for a node without a name; else -1 */
    int entered; /* for a folder that may be someone's working directory; else -1 */
    struct statx_timestamp changed_when_opened;
    LIST_HEAD(, name) names;
    LIST_HEAD(, handle) handles;
};

struct name {
    struct fuse_node *dir, *node;
    const char *text;
    LIST_ENTRY(name) siblings;
};

struct handle {
    uint64_t id;
    int fd;
    struct fuse_node *node;
    LIST_ENTRY(handle) siblings;
    /* A folder's records from getdents64; the one at `listing_at` follows `listing_offset`. */
    struct buffer listing;
    size_t listing_at;
    uint64_t listing_offset;
};

struct node_caps {
    size_t entries;     /* nodes, and names */
    size_t descriptors; /* handles and pins together */
    size_t listing_bytes;
};

struct nodes {
    struct node_caps caps;
    size_t node_count, name_count, descriptors, listing_bytes;
    uint64_t last_id;
    uint64_t entered[MAX_ENTERED]; /* ids, in a ring */
    size_t entered_count;
    void *by_id, *by_inode, *by_name, *handles; /* trees of tsearch(3) */
    struct arena arena;
    LIST(struct volume *) volumes;
    LIST(uint64_t) private_mounts;
};

/* `private_paths` ends with NULL, and names mounts beneath the root. The caller keeps `root`. */
int nodes_init(struct nodes *nodes, int root, const char *const *private_paths,
               struct node_caps caps);
void nodes_free(struct nodes *nodes);

int status_of(int fd, struct statx *status);
bool volume_holds(const struct statx *status, const struct volume *volume);
bool node_is_still(const struct fuse_node *node, const struct statx *status);
bool node_is_private(const struct fuse_node *node, const struct statx *status);

struct fuse_node *node_find(const struct nodes *nodes, uint64_t id);
/* A new O_PATH descriptor. ESTALE, which makes a guest look again, if the host has replaced it. */
int node_reach(const struct fuse_node *node, struct statx *status);
/* The same; but an open file is reached even when its name no longer leads to it. */
int node_reach_even_if_moved(const struct fuse_node *node, struct statx *status);

/* Keeps the folder reachable even if an ancestor's mode later denies search. `fd` may be taken. */
void node_enter(struct nodes *nodes, struct fuse_node *dir, int *fd);

bool nodes_have_room(const struct nodes *nodes);
/*
 * Counts one lookup of the file behind `fd`, which is `name` in `dir`. Without a name it is
 * pinned. `linked`, unless NULL, is the node that the name was just made for.
 */
struct fuse_node *node_learn(struct nodes *nodes, struct fuse_node *dir, const char *name, int fd,
                             struct fuse_node *linked, struct statx *status);
void node_forget(struct nodes *nodes, struct fuse_node *node, uint64_t lookups);
/* After a name was removed. `pin` is the file from before that, or -1; it may be taken. */
void node_unname(struct nodes *nodes, struct fuse_node *dir, const char *name, int *pin);
/* After a rename. Unless the two were exchanged, `pin` is the replaced file, as above. */
void node_rename(struct nodes *nodes, struct fuse_node *const dirs[2], const char *const names[2],
                 bool is_exchange, int *pin);

bool handles_have_room(const struct nodes *nodes, size_t count);
struct handle *handle_add(struct nodes *nodes, struct fuse_node *node, int fd); /* takes `fd` */
struct handle *handle_find(const struct nodes *nodes, uint64_t id);
void handle_drop_listing(struct nodes *nodes, struct handle *handle);
void handle_close(struct nodes *nodes, struct handle *handle);
