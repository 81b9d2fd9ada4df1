#include "backends/microvm/fuse/nodes.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include "base/fs/fd.h"

static int compare_numbers(uint64_t left, uint64_t right)
{
    return (left > right) - (left < right);
}

/* Nodes and handles both begin with their id. */
static int compare_ids(const void *left, const void *right)
{
    return compare_numbers(*(const uint64_t *)left, *(const uint64_t *)right);
}

static int compare_inodes(const void *left_node, const void *right_node)
{
    const struct fuse_node *left = left_node;
    const struct fuse_node *right = right_node;
    if (left->volume != right->volume)
        return compare_numbers(left->volume->number, right->volume->number);
    return left->inode != right->inode ? compare_numbers(left->inode, right->inode)
                                       : compare_numbers(left->type, right->type);
}

static int compare_names(const void *left_name, const void *right_name)
{
    const struct name *left = left_name;
    const struct name *right = right_name;
    return left->dir != right->dir ? compare_numbers(left->dir->id, right->dir->id)
                                   : strcmp(left->text, right->text);
}

static void *find(const void *key, void *const *tree, comparison_fn_t compare)
{
    void **found = tfind(key, tree, compare);
    return found ? *found : NULL;
}

static void insert(const void *item, void **tree, comparison_fn_t compare)
{
    if (!tsearch(item, tree, compare))
        abort();
}

static const struct volume *volume_of(struct nodes *nodes, int fd, const struct statx *status)
{
    LIST_EACH (known, nodes->volumes)
        if (volume_holds(status, *known))
            return *known;
    struct statfs filesystem;
    struct volume *volume = arena_alloc(&nodes->arena, sizeof *volume);
    volume->mount = status->stx_mnt_id;
    volume->device = makedev(status->stx_dev_major, status->stx_dev_minor);
    volume->number = nodes->volumes.count;
    volume->is_overlay = fstatfs(fd, &filesystem) < 0 || filesystem.f_type == OVERLAYFS_SUPER_MAGIC;
    LIST_EACH (mount, nodes->private_mounts)
        volume->is_private |= *mount == volume->mount;
    LIST_PUSH(&nodes->arena, nodes->volumes, volume);
    return volume;
}

/* In an overlay, a write through one hard link of the lower layer separates it from the others. */
static bool may_part(const struct volume *volume, const struct statx *status)
{
    return volume->is_overlay && !S_ISDIR(status->stx_mode) && status->stx_nlink > 1;
}

bool node_is_private(const struct fuse_node *node, const struct statx *status)
{
    return node->volume->is_private && !may_part(node->volume, status);
}

struct fuse_node *node_find(const struct nodes *nodes, uint64_t id)
{
    return find(&id, &nodes->by_id, compare_ids);
}

static void unpin(struct nodes *nodes, struct fuse_node *node)
{
    nodes->descriptors -= node->pin >= 0;
    fd_close(&node->pin);
}

static void unlist_inode(struct nodes *nodes, struct fuse_node *node)
{
    if (find(node, &nodes->by_inode, compare_inodes) == node)
        tdelete(node, &nodes->by_inode, compare_inodes);
}

static struct name *find_name(const struct nodes *nodes, struct fuse_node *dir, const char *text)
{
    return find(&(struct name){dir, NULL, text}, &nodes->by_name, compare_names);
}

static void add_name(struct nodes *nodes, struct fuse_node *dir, const char *text,
                     struct fuse_node *node)
{
    size_t size = strlen(text) + 1;
    struct name *name = must_alloc(sizeof *name + size);
    *name = (struct name){dir, node, memcpy(name + 1, text, size)};
    insert(name, &nodes->by_name, compare_names);
    LIST_INSERT_HEAD(&node->names, name, siblings);
    dir->children++;
    nodes->name_count++;
    unpin(nodes, node);
}

static void remove_name(struct nodes *nodes, struct name *name)
{
    tdelete(name, &nodes->by_name, compare_names);
    LIST_REMOVE(name, siblings);
    name->dir->children--;
    nodes->name_count--;
    free(name);
}

static bool is_unused(const struct fuse_node *node)
{
    return node->lookups == 0 && node->children == 0 && LIST_EMPTY(&node->handles);
}

/* Frees a node that nothing refers to, and then the folders that only it kept. */
static void collect(struct nodes *nodes, struct fuse_node *first)
{
    AUTO_ARENA struct arena arena = {0};
    LIST(struct fuse_node *) unused = {0};
    if (is_unused(first))
        LIST_PUSH(&arena, unused, first);
    for (size_t i = 0; i < unused.count; i++) {
        struct fuse_node *node = unused.items[i];
        for (struct name *name = LIST_FIRST(&node->names), *next; name; name = next) {
            struct fuse_node *dir = name->dir;
            next = LIST_NEXT(name, siblings);
            remove_name(nodes, name);
            if (is_unused(dir))
                LIST_PUSH(&arena, unused, dir);
        }
        unlist_inode(nodes, node);
        tdelete(node, &nodes->by_id, compare_ids);
        unpin(nodes, node);
        fd_close(&node->entered);
        nodes->node_count--;
        free(node);
    }
}

/* Without a name or a pin, a file's inode number may come back as another's. */
static void pin_if_nameless(struct nodes *nodes, struct fuse_node *node, int *pin)
{
    if (!LIST_EMPTY(&node->names))
        return;
    if (*pin >= 0 && handles_have_room(nodes, 1)) {
        node->pin = fd_take(pin);
        nodes->descriptors++;
    } else {
        unlist_inode(nodes, node);
    }
}

void node_unname(struct nodes *nodes, struct fuse_node *dir, const char *name, int *pin)
{
    struct name *known = find_name(nodes, dir, name);
    if (!known)
        return;
    struct fuse_node *node = known->node;
    remove_name(nodes, known);
    pin_if_nameless(nodes, node, pin);
}

void node_rename(struct nodes *nodes, struct fuse_node *const dirs[2], const char *const names[2],
                 bool is_exchange, int *pin)
{
    struct fuse_node *moved[2] = {NULL, NULL};
    for (int side = 0; side < (is_exchange ? 2 : 1); side++) {
        struct name *name = find_name(nodes, dirs[side], names[side]);
        if (name) {
            moved[side] = name->node;
            remove_name(nodes, name);
        }
    }
    node_unname(nodes, dirs[1], names[1], pin);
    for (int side = 0; side < 2; side++)
        if (moved[side])
            add_name(nodes, dirs[!side], names[!side], moved[side]);
}

bool nodes_have_room(const struct nodes *nodes)
{
    errno = ENFILE;
    return nodes->node_count < nodes->caps.entries && nodes->name_count < nodes->caps.entries;
}

static struct fuse_node *find_or_add(struct nodes *nodes, int fd, const struct statx *status)
{
    const struct fuse_node key = {.volume = volume_of(nodes, fd, status),
                                  .inode = status->stx_ino,
                                  .type = status->stx_mode & S_IFMT,
                                  .pin = -1,
                                  .entered = -1};
    bool is_listed = !S_ISDIR(key.type) && !may_part(key.volume, status);
    struct fuse_node *node = is_listed ? find(&key, &nodes->by_inode, compare_inodes) : NULL;
    if (node)
        return node;
    node = must_alloc(sizeof *node);
    *node = key;
    node->id = ++nodes->last_id;
    insert(node, &nodes->by_id, compare_ids);
    if (is_listed)
        insert(node, &nodes->by_inode, compare_inodes);
    nodes->node_count++;
    return node;
}

struct fuse_node *node_learn(struct nodes *nodes, struct fuse_node *dir, const char *name, int fd,
                             struct fuse_node *linked, struct statx *status)
{
    if (status_of(fd, status) < 0)
        return NULL;
    const struct name *known = name ? find_name(nodes, dir, name) : NULL;
    if (known && node_is_still(known->node, status)) {
        known->node->lookups++;
        return known->node;
    }
    if (!nodes_have_room(nodes))
        return NULL;
    AUTO_FD int pin = name ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (known)
        node_unname(nodes, dir, name, &pin);
    struct fuse_node *node =
        linked && node_is_still(linked, status) ? linked : find_or_add(nodes, fd, status);
    node->lookups++;
    if (name)
        add_name(nodes, dir, name, node);
    else if (node->pin < 0)
        pin_if_nameless(nodes, node, &pin);
    return node;
}

void node_forget(struct nodes *nodes, struct fuse_node *node, uint64_t lookups)
{
    if (node->id == ROOT_NODE)
        return;
    node->lookups -= lookups < node->lookups ? lookups : node->lookups;
    collect(nodes, node);
}

bool handles_have_room(const struct nodes *nodes, size_t count)
{
    errno = ENFILE;
    return nodes->descriptors + count <= nodes->caps.descriptors;
}

struct handle *handle_add(struct nodes *nodes, struct fuse_node *node, int fd)
{
    struct handle *handle = must_alloc(sizeof *handle);
    *handle = (struct handle){++nodes->last_id, fd, node};
    insert(handle, &nodes->handles, compare_ids);
    LIST_INSERT_HEAD(&node->handles, handle, siblings);
    nodes->descriptors++;
    return handle;
}

struct handle *handle_find(const struct nodes *nodes, uint64_t id)
{
    return find(&id, &nodes->handles, compare_ids);
}

void handle_drop_listing(struct nodes *nodes, struct handle *handle)
{
    nodes->listing_bytes -= handle->listing.length;
    buffer_free(&handle->listing);
    handle->listing_at = 0;
}

static void free_handle(void *item)
{
    struct handle *handle = item;
    fd_close(&handle->fd);
    buffer_free(&handle->listing);
    free(handle);
}

void handle_close(struct nodes *nodes, struct handle *handle)
{
    struct fuse_node *node = handle->node;
    handle_drop_listing(nodes, handle);
    tdelete(handle, &nodes->handles, compare_ids);
    LIST_REMOVE(handle, siblings);
    free_handle(handle);
    nodes->descriptors--;
    collect(nodes, node);
}

int nodes_init(struct nodes *nodes, int root, const char *const *private_paths,
               struct node_caps caps)
{
    *nodes = (struct nodes){.caps = caps};
    struct statx status;
    for (const char *const *path = private_paths; *path; path++)
        if (statx(root, *path, AT_SYMLINK_NOFOLLOW, STATX_MNT_ID, &status) == 0)
            LIST_PUSH(&nodes->arena, nodes->private_mounts, status.stx_mnt_id);
    const struct fuse_node *top = node_learn(nodes, NULL, NULL, root, NULL, &status);
    return top && top->pin >= 0 ? 0 : -1;
}

static void free_node(void *item)
{
    struct fuse_node *node = item;
    fd_close(&node->pin);
    fd_close(&node->entered);
    free(node);
}

static void keep(void *item)
{
    (void)item;
}

void nodes_free(struct nodes *nodes)
{
    tdestroy(nodes->handles, free_handle);
    tdestroy(nodes->by_name, free);
    tdestroy(nodes->by_inode, keep);
    tdestroy(nodes->by_id, free_node);
    arena_free(&nodes->arena);
    *nodes = (struct nodes){0};
}
