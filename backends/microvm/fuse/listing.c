/*
 * Lists a shared folder. It is read whole at first: a guest often steps back a little, and after a
 * seek some file systems skip entries if others were removed meanwhile.
 */
#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "backends/microvm/fuse/request.h"
#include "base/fs/path.h"

enum {
    CHUNK = 32 * 1024
};

static int load(struct nodes *nodes, struct handle *handle, uint64_t offset)
{
    handle_drop_listing(nodes, handle);
    if (lseek(handle->fd, (off_t)offset, SEEK_SET) < 0)
        return -1;
    char chunk[CHUNK];
    ssize_t got = 0;
    while ((got = getdents64(handle->fd, chunk, sizeof chunk)) > 0 &&
           nodes->listing_bytes + (size_t)got <= nodes->caps.listing_bytes) {
        buffer_append(&handle->listing, chunk, (size_t)got);
        nodes->listing_bytes += (size_t)got;
    }
    if (got == 0)
        return 0;
    int reason = got < 0 ? errno : ENOMEM;
    handle_drop_listing(nodes, handle);
    return fuse_server_refuse(reason);
}

/* A record is shorter than the struct, so it is copied out. */
static struct dirent64 record_at(const struct handle *handle, size_t at)
{
    struct dirent64 record = {0};
    size_t left = handle->listing.length - at;
    memcpy(&record, handle->listing.data + at, left < sizeof record ? left : sizeof record);
    record.d_name[sizeof record.d_name - 1] = '\0';
    return record;
}

static int move_to(struct nodes *nodes, struct handle *handle, uint64_t offset)
{
    while (offset != 0 && handle->listing_offset != offset &&
           handle->listing_at < handle->listing.length) {
        const struct dirent64 record = record_at(handle, handle->listing_at);
        handle->listing_offset = (uint64_t)record.d_off;
        handle->listing_at += record.d_reclen;
    }
    if (offset != 0 && handle->listing_offset == offset && handle->listing.length > 0)
        return 0;
    handle->listing_offset = offset;
    return load(nodes, handle, offset);
}

/* Returns whether it fitted. An entry that cannot be described is listed all the same. */
static bool append_record(const struct fuse_server_request *request, const struct dirent64 *record,
                          size_t end)
{
    static const char padding[sizeof(uint64_t)];
    const char *name = record->d_name;
    struct fuse_dirent head = {inode_for_guest(request->node->volume, record->d_ino),
                               (uint64_t)record->d_off, (uint32_t)strlen(name), record->d_type};
    struct fuse_entry_out entry = {0};
    size_t entry_size = request->opcode == FUSE_READDIRPLUS ? sizeof entry : 0;
    size_t size = FUSE_DIRENT_SIZE(&head);
    if (request->reply->length + entry_size + size > end)
        return false;
    if (entry_size && !path_is_dot_or_dot_dot(name) &&
        find_entry(request, request->handle->fd, name, NULL, &entry) == 0)
        head.ino = entry.attr.ino;
    fuse_server_reply(request, &entry, entry_size);
    fuse_server_reply(request, &head, FUSE_NAME_OFFSET);
    fuse_server_reply(request, name, head.namelen);
    fuse_server_reply(request, padding, size - FUSE_NAME_OFFSET - head.namelen);
    return true;
}

int fuse_server_list(const struct fuse_server_request *request)
{
    struct handle *handle = request->handle;
    if (request->read.size > FUSE_DATA_CAP)
        return fuse_server_refuse(EINVAL);
    if (move_to(request->nodes, handle, request->read.offset) < 0)
        return -1;
    size_t end = request->reply->length + request->read.size;
    for (size_t at = handle->listing_at; at < handle->listing.length;) {
        const struct dirent64 record = record_at(handle, at);
        if (!append_record(request, &record, end))
            break;
        at += record.d_reclen;
    }
    return 0;
}
