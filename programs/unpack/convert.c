#include "programs/unpack/convert.h"

#include <inttypes.h>
#include <string.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "programs/unpack/extract.h"
#include "programs/unpack/members.h"
#include "runtime/cell/protocol/executor.h"
#include "runtime/files/unpack_protocol.h"

struct converting {
    int destination;
    struct buffer unsent;
    uint64_t files, bytes, skipped;
};

static int flush_frames(struct converting *conversion, struct error *err)
{
    struct buffer *unsent = &conversion->unsent;
    if (fd_write_all(conversion->destination, unsent->data, unsent->length) < 0)
        return error_errno(err, "cannot pass it on");
    buffer_set_length(unsent, 0);
    return 0;
}

static int send_frame(struct converting *conversion, struct reply frame, struct error *err)
{
    reply_encode(&frame, &conversion->unsent);
    return conversion->unsent.length < MAX_DATA_SIZE ? 0 : flush_frames(conversion, err);
}

static int send_content(struct converting *conversion, const struct member *member, uint64_t size,
                        struct error *err)
{
    static char piece[MAX_DATA_SIZE];
    for (uint64_t left = size; left > 0;) {
        ssize_t got = archive_read_data(member->archive, piece, sizeof piece);
        if (got < 0)
            return error_set(err, "it is truncated or corrupt: %.300s",
                             library_message(member->archive));
        if ((uint64_t)got > left)
            return error_set(err, "it is corrupt: it holds more than its stated size");
        /* The library leaves out the hole that a sparse file ends with. */
        if (got == 0)
            memset(piece, 0, (size_t)(got = (ssize_t)(left < sizeof piece ? left : sizeof piece)));
        left -= (uint64_t)got;
        const struct reply frame = {REPLY_DATA, .bytes = piece, .length = (size_t)got};
        if (send_frame(conversion, frame, err) < 0)
            return -1;
    }
    return 0;
}

static int clean_path(struct arena *arena, const char *spelled, bool is_dir, const char **out,
                      struct error *err)
{
    if (!(*out = path_clean_relative(arena, spelled)))
        return error_set(err, "%s",
                         *spelled == '/' ? "an absolute path leaves the folder"
                                         : "a path with '..' may leave the folder");
    return **out || is_dir ? extract_check_shape(*out, is_dir, err)
                           : error_set(err, "it has no name");
}

static int describe_member(struct arena *arena, const struct member *member, struct dir_entry *out,
                           struct error *err)
{
    struct archive_entry *entry = member->entry;
    const char *original = archive_entry_hardlink(entry);
    *out = (struct dir_entry){
        .type = ENTRY_OTHER,
        .mode = archive_entry_perm(entry) & ACCESSPERMS,
        .modified = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)}};
    if (clean_path(arena, member->name, member->type == AE_IFDIR, &out->name, err) < 0)
        return -1;
    if (member->type == AE_IFDIR) {
        out->type = ENTRY_DIR;
    } else if (original) {
        out->type = ENTRY_HARD_LINK;
        if (clean_path(arena, original, false, &out->target, err) < 0)
            return error_context(err, "its target '%.300s'", original);
    } else if (member->type == AE_IFLNK) {
        out->type = ENTRY_LINK;
        out->target = archive_entry_symlink(entry);
        if (!out->target || !*out->target || strlen(out->target) > UNPACK_MAX_PATH_LENGTH)
            return error_set(err, "its target is empty or too long");
    } else if (member->type == AE_IFREG) {
        out->type = ENTRY_FILE;
        out->size = (uint64_t)archive_entry_size(entry);
    } else if (member->type == AE_IFCHR || member->type == AE_IFBLK) {
        return error_set(err, "it is a device");
    }
    return 0;
}

static int convert_member(void *context, const struct member *member, struct error *err)
{
    struct converting *conversion = context;
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer header = {0};
    struct dir_entry entry;
    if (describe_member(&arena, member, &entry, err) < 0)
        return -1;
    conversion->skipped += entry.type == ENTRY_OTHER;
    if (entry.type == ENTRY_OTHER || !*entry.name)
        return 0;
    if (entry.size > UNPACK_MAX_BYTES - conversion->bytes)
        return error_set(err, "the archive expands past the cap of %" PRIu64 " GiB",
                         UNPACK_MAX_BYTES >> 30);
    conversion->files++;
    conversion->bytes += entry.size;
    member_encode(&entry, &header);
    const struct reply frame = {REPLY_DATA, .stream = MEMBER_HEADER, .bytes = header.data,
                                .length = header.length};
    return send_frame(conversion, frame, err) < 0
               ? -1
               : send_content(conversion, member, entry.size, err);
}

int convert_archive(int source, int destination, json_t *reply, struct error *err)
{
    AUTO_STREAM struct unpack_stream *stream = stream_open_pipe(source);
    struct converting conversion = {destination};
    if (stream->packing == PACKING_ZIP)
        return error_set(err, "a zip archive cannot be read as a stream; send a tar");
    int result = members_visit(stream, false, convert_member, &conversion, err);
    if (result == 0) {
        reply_encode(&(struct reply){REPLY_DONE}, &conversion.unsent);
        result = flush_frames(&conversion, err);
    }
    buffer_free(&conversion.unsent);
    if (result < 0)
        return -1;
    return json_object_update_new(
        reply, json_pack("{s:I, s:I, s:I}", "files", (json_int_t)conversion.files, "bytes",
                         (json_int_t)conversion.bytes, "skipped", (json_int_t)conversion.skipped));
}
