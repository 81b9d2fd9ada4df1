#include "programs/unpack/extract.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"
#include "programs/unpack/beneath.h"
#include "programs/unpack/members.h"
#include "programs/unpack/progress.h"
#include "runtime/files/unpack_protocol.h"

#define WHITEOUT ".wh."
#define OPAQUE ".wh..wh..opq"

/* Where a member goes: clean paths without links, and the folder once it is open. */
struct place {
    const char *parent, *path, *name;
    int dir;
};

static int refuse_write(struct error *err)
{
    error_errno(err, "cannot write it");
    if (err->errnum == ENOSPC)
        error_remedy(err, "the 'disk' or 'files' limit is reached, or the disk is full");
    return -1;
}

static int check_caps(const struct extraction *extraction, uint64_t more_bytes, struct error *err)
{
    if (more_bytes > extraction->max_bytes - extraction->bytes)
        return error_set(err, "the archive expands past %s of %" PRIu64 " bytes",
                         extraction->max_bytes < UNPACK_MAX_BYTES ? "the task's 'disk' limit"
                                                                  : "the cap",
                         extraction->max_bytes);
    if (extraction->files > extraction->max_files)
        return error_set(err, "the archive expands past %s of %" PRIu64 " files",
                         extraction->max_files < UNPACK_MAX_MEMBERS ? "the task's 'files' limit"
                                                                    : "the cap",
                         extraction->max_files);
    return 0;
}

int extract_check_shape(const char *path, bool is_dir, struct error *err)
{
    unsigned depth = is_dir;
    for (const char *at = path; *at; at++)
        depth += *at == '/';
    if (depth > UNPACK_MAX_DEPTH)
        return error_set(err, "it nests deeper than the cap of %d folders", UNPACK_MAX_DEPTH);
    if (strlen(path) > UNPACK_MAX_PATH_LENGTH)
        return error_set(err, "its path is longer than the cap of %d bytes",
                         UNPACK_MAX_PATH_LENGTH);
    return 0;
}

static int locate(const struct extraction *extraction, struct arena *arena, const char *spelled,
                  bool is_dir, bool follows_links, struct place *out, struct error *err)
{
    *out = (struct place){"", "", "", -1};
    bool has_drive = isalpha((unsigned char)*spelled) && text_starts_with(spelled + 1, ":/");
    if (!extraction->is_image && (*spelled == '/' || has_drive))
        return error_set(err, "an absolute path leaves the folder");
    const char *path = path_clean_relative(arena, spelled + strspn(spelled, "/"));
    if (!path)
        return error_set(err, "a path with '..' may leave the folder");
    if (extract_check_shape(path, is_dir, err) < 0)
        return -1;
    out->name = path_basename(path);
    out->parent = out->name == path ? "" : path_parent(arena, path);
    if (follows_links) {
        AUTO_BUFFER struct buffer resolved = {0};
        if (beneath_resolve(extraction->root, out->parent, extraction->is_image, &resolved) < 0)
            return errno == EXDEV ? error_set(err, "a link on its path leaves the folder")
                                  : error_errno(err, "cannot follow its path");
        out->parent = arena_strdup(arena, buffer_text(&resolved));
    }
    out->path = path_join(arena, out->parent, out->name);
    return extract_check_shape(out->path, is_dir, err);
}

/*
 * Nothing is set-id. A task that appears as root owns its image's files but has no capabilities, so
 * there the owner gets the access that root would have anyway.
 */
static mode_t mode_for(const struct extraction *extraction, const struct member *member)
{
    mode_t given = archive_entry_perm(member->entry);
    if (member->type == AE_IFDIR)
        return (given & (extraction->is_image ? ACCESSPERMS | S_ISVTX : ACCESSPERMS)) | 0700;
    return (given & ACCESSPERMS) | (extraction->is_image ? 0600 : 0400);
}

static struct timespec modified_at(struct archive_entry *entry)
{
    if (!archive_entry_mtime_is_set(entry))
        return (struct timespec){.tv_nsec = UTIME_NOW};
    return (struct timespec){archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)};
}

static int set_time(int fd, struct timespec modified)
{
    return futimens(fd, (struct timespec[]){modified, modified});
}

static int create_file(const struct place *place)
{
    return openat(place->dir, place->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

static int write_file(struct extraction *extraction, const struct member *member,
                      const struct place *place, struct error *err)
{
    uint64_t size = (uint64_t)archive_entry_size(member->entry);
    if (check_caps(extraction, size, err) < 0)
        return -1;
    AUTO_FD int file = create_file(place);
    if (file < 0)
        return refuse_write(err);
    const void *bytes;
    size_t length;
    la_int64_t offset;
    int status;
    while ((status = archive_read_data_block(member->archive, &bytes, &length, &offset)) == 0) {
        if ((uint64_t)offset > size || length > size - (uint64_t)offset)
            return error_set(err, "it is corrupt: it holds more than its stated size");
        if (lseek(file, offset, SEEK_SET) < 0 || fd_write_all(file, bytes, length) < 0)
            return refuse_write(err);
    }
    if (status != ARCHIVE_EOF)
        return error_set(err, "it is truncated, corrupt or encrypted: %.300s",
                         library_message(member->archive));
    extraction->bytes += size;
    if (ftruncate(file, (off_t)size) < 0 || fchmod(file, mode_for(extraction, member)) < 0 ||
        set_time(file, modified_at(member->entry)) < 0)
        return refuse_write(err);
    return 0;
}

static int write_dir(struct extraction *extraction, const struct member *member,
                     const struct place *place, struct error *err)
{
    AUTO_FD int dir = beneath_open_dir(place->dir, place->name, &extraction->files);
    if (dir < 0 || fchmod(dir, mode_for(extraction, member)) < 0)
        return refuse_write(err);
    LIST_PUSH(extraction->arena, extraction->dirs,
              {arena_strdup(extraction->arena, place->path), modified_at(member->entry)});
    return 0;
}

static int write_link(const char *target, const struct place *place, struct error *err)
{
    if (!target || !*target)
        return error_set(err, "it is a link to nothing");
    return symlinkat(target, place->dir, place->name) < 0 ? refuse_write(err) : 0;
}

/* Before Linux 5.19, Landlock allows no hard link from one folder to another. */
static int copy_file(struct extraction *extraction, const struct place *from,
                     const struct place *to, struct error *err)
{
    struct stat status;
    AUTO_FD int source = openat(from->dir, from->name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    AUTO_FD int copy = source < 0 ? -1 : create_file(to);
    if (copy < 0 || fstat(source, &status) < 0)
        return refuse_write(err);
    if (check_caps(extraction, (uint64_t)status.st_size, err) < 0)
        return -1;
    extraction->bytes += (uint64_t)status.st_size;
    ssize_t sent;
    while ((sent = sendfile(copy, source, NULL, STREAM_CHUNK)) > 0)
        continue;
    if (sent < 0 || fchmod(copy, status.st_mode & 0777) < 0 || set_time(copy, status.st_mtim) < 0)
        return refuse_write(err);
    return 0;
}

static int write_hard_link(struct extraction *extraction, struct place from, const struct place *to,
                           struct error *err)
{
    char target[UNPACK_MAX_PATH_LENGTH + 1] = "";
    AUTO_FD int dir = from.dir = beneath_open_dir(extraction->root, from.parent, NULL);
    if (dir >= 0 && readlinkat(dir, from.name, target, sizeof target - 1) > 0)
        return write_link(target, to, err);
    if (dir >= 0 && linkat(dir, from.name, to->dir, to->name, 0) == 0)
        return 0;
    if (errno == EXDEV)
        return copy_file(extraction, &from, to, err);
    return error_errno(err, "cannot link it to '%.300s'", from.path);
}

/* A later member replaces an earlier one, but two folders merge. */
static int make_room(const struct extraction *extraction, const struct member *member,
                     const struct place *place)
{
    if (unlinkat(place->dir, place->name, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR)
        return -1;
    if (member->type == AE_IFDIR)
        return 0;
    return extraction->is_image ? beneath_remove(place->dir, place->path, NULL) : -1;
}

/* A whiteout hides only what lower layers made, wherever it comes in its own. */
static int apply_whiteout(const struct extraction *extraction, struct arena *arena,
                          const struct place *place, struct error *err)
{
    const char *hidden = place->name + strlen(WHITEOUT);
    if (!*hidden || path_is_dot_or_dot_dot(hidden))
        return error_set(err, "it is a whiteout that names no file");
    int result = text_equal(place->name, OPAQUE)
                     ? beneath_empty(place->dir, place->parent, extraction->layer)
                     : beneath_remove(place->dir, path_join(arena, place->parent, hidden),
                                      extraction->layer);
    return result < 0 ? error_errno(err, "cannot apply the whiteout") : 0;
}

static void note_in_layer(json_t *layer, const char *path)
{
    AUTO_FREE char *ancestor = must_strdup(path);
    for (char *end = strchr(ancestor, '\0'); layer && end; end = strrchr(ancestor, '/')) {
        *end = '\0';
        json_object_set_new_nocheck(layer, ancestor, json_true());
    }
}

static int write_member(struct extraction *extraction, struct arena *arena,
                        const struct member *member, const struct place *place, struct error *err)
{
    const char *original = archive_entry_hardlink(member->entry);
    struct place from = {0};
    if (original && locate(extraction, arena, original, false, true, &from, err) < 0)
        return error_context(err, "its target '%.300s'", original);
    if (original && text_equal(from.path, place->path))
        return 0;
    if (make_room(extraction, member, place) < 0)
        return refuse_write(err);
    note_in_layer(extraction->layer, place->path);
    if (member->type == AE_IFDIR)
        return write_dir(extraction, member, place, err);
    if (original ? json_object_get(extraction->skipped_paths, from.path) != NULL
                 : member->type != AE_IFREG && member->type != AE_IFLNK) {
        extraction->skipped++;
        return json_object_set_new_nocheck(extraction->skipped_paths, place->path, json_true());
    }
    json_object_del(extraction->skipped_paths, place->path);
    extraction->files++;
    if (original)
        return write_hard_link(extraction, from, place, err);
    if (member->type == AE_IFLNK)
        return write_link(archive_entry_symlink(member->entry), place, err);
    return write_file(extraction, member, place, err);
}

static int extract_member(void *context, const struct member *member, struct error *err)
{
    struct extraction *extraction = context;
    AUTO_ARENA struct arena arena = {0};
    struct place place;
    if (locate(extraction, &arena, member->name, member->type == AE_IFDIR, extraction->is_image,
               &place, err) < 0)
        return -1;
    if (!extraction->is_image && (member->type == AE_IFCHR || member->type == AE_IFBLK))
        return error_set(err, "it is a device");
    if (!*place.name)
        return member->type == AE_IFDIR ? 0 : error_set(err, "it has no name");
    extraction->skipped += member->is_clutter;
    if (member->is_clutter)
        return 0;
    bool is_whiteout = extraction->layer && text_starts_with(place.name, WHITEOUT);
    AUTO_FD int dir = place.dir =
        beneath_open_dir(extraction->root, place.parent, &extraction->files);
    /* Some tools white out the contents of a folder that they have just replaced with a file. */
    if (dir < 0 && errno == ENOTDIR)
        return is_whiteout ? 0 : error_set(err, "its path goes through a link or a file");
    if (dir < 0)
        return refuse_write(err);
    note_in_layer(extraction->layer, place.parent);
    if ((is_whiteout ? apply_whiteout(extraction, &arena, &place, err)
                     : write_member(extraction, &arena, member, &place, err)) < 0)
        return -1;
    return check_caps(extraction, 0, err);
}

static int extract_member_of_zip(void *context, const struct member *member, struct error *err)
{
    const struct extraction *extraction = context;
    struct stat status;
    if (fstat(UNPACK_SOURCE_FD, &status) == 0)
        progress_show((uint64_t)archive_filter_bytes(member->archive, -1),
                      (uint64_t)status.st_size);
    return extraction->is_image ? error_set(err, "an image cannot be a zip archive")
                                : extract_member(context, member, err);
}

int extract_archive(struct extraction *extraction, struct unpack_stream *stream, struct error *err)
{
    AUTO_JSON *skipped = extraction->skipped_paths = json_object();
    return members_visit(stream, extraction->layer != NULL,
                         stream->packing == PACKING_ZIP ? extract_member_of_zip : extract_member,
                         extraction, err);
}

int extract_layer(struct extraction *extraction, struct unpack_stream *stream, struct error *err)
{
    AUTO_JSON *layer = extraction->layer = json_object();
    int result = extract_archive(extraction, stream, err);
    extraction->layer = NULL;
    return result;
}

int extract_make_dir(struct extraction *extraction, const char *path, struct error *err)
{
    AUTO_BUFFER struct buffer resolved = {0};
    if (extract_check_shape(path, true, err) < 0)
        return -1;
    if (beneath_resolve(extraction->root, path, true, &resolved) < 0)
        return error_errno(err, "cannot follow its path");
    if (extract_check_shape(buffer_text(&resolved), true, err) < 0)
        return -1;
    AUTO_FD int dir =
        beneath_open_dir(extraction->root, buffer_text(&resolved), &extraction->files);
    return dir < 0 ? error_errno(err, "cannot make it") : check_caps(extraction, 0, err);
}

int extract_finish(const struct extraction *extraction, struct error *err)
{
    LIST_EACH (dated, extraction->dirs) {
        AUTO_FD int dir = beneath_open_dir(extraction->root, dated->path, NULL);
        if (dir >= 0 && set_time(dir, dated->modified) < 0)
            return error_errno(err, "member '%.300s': cannot set its time", dated->path);
    }
    return 0;
}
