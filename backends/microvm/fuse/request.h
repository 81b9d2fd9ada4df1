/*
 * Answers FUSE requests, as a function from bytes to bytes. The guest is untrusted. What it may do
 * to a file is for the host's kernel to say: every operation runs with this process's own rights.
 */
#pragma once

#include <linux/fuse.h>

#include "backends/guest/protocol/fuse_wire.h"
#include "backends/microvm/fuse/nodes.h"

/* Replaces `reply`, which stays empty for a request that takes none. The umask should be 0. */
void fuse_server_answer(struct nodes *nodes, const void *bytes, size_t length,
                        struct buffer *reply);

/* A request whose sizes, names, node and handle have been checked. */
struct fuse_server_request {
    struct nodes *nodes;
    uint32_t opcode;
    struct fuse_node *node;
    struct handle *handle;
    union {
        uint64_t handle_id;
        struct fuse_init_in init;
        struct fuse_forget_in forget;
        struct fuse_batch_forget_in batch;
        struct fuse_getattr_in getattr;
        struct fuse_setattr_in setattr;
        struct fuse_access_in access;
        struct fuse_mknod_in mknod;
        struct fuse_mkdir_in mkdir;
        struct fuse_rename2_in rename;
        struct fuse_link_in link;
        struct fuse_open_in open;
        struct fuse_create_in create;
        struct fuse_read_in read;
        struct fuse_write_in write;
        struct fuse_release_in release;
        struct fuse_fsync_in fsync;
        struct fuse_fallocate_in fallocate;
        struct fuse_lseek_in lseek;
        struct fuse_copy_file_range_in copy;
    };
    const char *names[2];
    const char *rest; /* what follows the names, unchecked */
    size_t rest_length;
    struct buffer *reply;
};

/* Each appends its answer to the reply and returns 0, or returns -1 with errno. */
typedef int fuse_server_operation(const struct fuse_server_request *request);
fuse_server_operation fuse_server_getattr, fuse_server_setattr, fuse_server_access,
    fuse_server_readlink, fuse_server_statfs;
fuse_server_operation fuse_server_lookup, fuse_server_mknod, fuse_server_mkdir, fuse_server_symlink,
    fuse_server_link, fuse_server_remove, fuse_server_rename;
fuse_server_operation fuse_server_open, fuse_server_create, fuse_server_read, fuse_server_write,
    fuse_server_fsync, fuse_server_fallocate, fuse_server_lseek, fuse_server_copy,
    fuse_server_release;
fuse_server_operation fuse_server_list;

int fuse_server_refuse(int errnum);
int fuse_server_reply(const struct fuse_server_request *request, const void *answer, size_t size);
int fuse_server_reach(const struct fuse_node *node);

/* For the calls that take no O_PATH descriptor. It leads to that very file, even to a link. */
struct fd_path {
    char text[32];
};
struct fd_path path_of_fd(int fd);

mode_t mode_without_setid(uint32_t mode);
uint64_t inode_for_guest(const struct volume *volume, uint64_t inode);
struct fuse_entry_out describe_entry(const struct fuse_node *node, const struct statx *status);
/* How long the guest may remember that a name is missing from the folder. */
uint64_t absence_seconds(const struct fuse_node *dir);
/* Counts a lookup of `name` in the request's node, which is open as `dir`. */
int find_entry(const struct fuse_server_request *request, int dir, const char *name,
               struct fuse_node *linked, struct fuse_entry_out *out);
