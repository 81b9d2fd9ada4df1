#include "programs/unpack/bundle.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"
#include "programs/unpack/members.h"

enum {
    MAX_HOPS = 8
};

/* `docker save` stores a repeated layer as a link to "../ID/layer.tar". */
static const char *link_destination(struct arena *arena, const char *path, const char *target)
{
    const char *dir = path_parent(arena, path);
    for (; text_starts_with(target, "../"); target += strlen("../"))
        dir = path_parent(arena, dir);
    return path_clean_relative(arena, path_join(arena, dir, target));
}

static int note_member(void *context, const struct member *member, struct error *err)
{
    static const char *const system_dirs[] = {"bin", "etc", "lib", "usr"};
    struct bundle *bundle = context;
    AUTO_ARENA struct arena arena = {0};
    const char *path = path_clean_relative(&arena, member->name);
    (void)err;
    for (size_t i = 0; i < COUNT_OF(system_dirs); i++)
        bundle->is_root_filesystem |= !path || path_is_within(path, system_dirs[i]);
    if (!path || bundle->is_root_filesystem)
        return 1;
    const char *original = archive_entry_hardlink(member->entry);
    const char *target = archive_entry_symlink(member->entry);
    json_t *place = NULL;
    if (original || target)
        place = json_string(original ? path_clean_relative(&arena, original)
                                     : link_destination(&arena, path, target));
    else if (member->type == AE_IFREG)
        place = json_pack("[I, I]", (json_int_t)archive_filter_bytes(member->archive, 0),
                          (json_int_t)archive_entry_size(member->entry));
    json_object_set_new_nocheck(bundle->members, path, place);
    return 0;
}

static int expand(struct extent file, int scratch, struct error *err)
{
    AUTO_STREAM struct unpack_stream *stream = stream_open(file);
    AUTO_FD int copy = openat(scratch, "expanded", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (copy < 0 || unlinkat(scratch, "expanded", 0) < 0)
        return error_errno(err, "cannot expand the archive");
    const void *bytes;
    for (ssize_t got; (got = stream_read(stream, &bytes)) > 0;)
        if (fd_write_all(copy, bytes, (size_t)got) < 0)
            return error_errno(err, "cannot expand the archive");
    return stream_finish(stream, err) < 0 ? -1 : fd_take(&copy);
}

int bundle_open_tar(struct extent file, int scratch, struct bundle *out, struct error *err)
{
    AUTO_STREAM struct unpack_stream *stream = stream_open(file);
    *out = (struct bundle){file.fd, json_object()};
    if (stream->packing == PACKING_ZIP)
        return error_set(err, "an image cannot be a zip archive");
    if (members_visit(stream, false, note_member, out, err) < 0)
        return -1;
    out->is_root_filesystem |= !bundle_has(out, "oci-layout") &&
                               !bundle_has(out, "manifest.json") &&
                               !bundle_has(out, "repositories");
    if (!out->is_root_filesystem && stream->packing != PACKING_NONE)
        out->fd = expand(file, scratch, err);
    return out->fd < 0 ? -1 : 0;
}

bool bundle_has(const struct bundle *bundle, const char *path)
{
    struct stat status;
    return bundle->members ? json_object_get(bundle->members, path) != NULL
                           : fstatat(bundle->fd, path, &status, 0) == 0;
}

static int find_in_dir(int dir, const char *path, struct extent *out, struct error *err)
{
    struct stat status;
    AUTO_FD int file = openat(dir, path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (file < 0 || fstat(file, &status) < 0)
        return error_errno(err, "cannot read '%.300s'", path);
    if (!S_ISREG(status.st_mode))
        return error_set(err, "'%.300s' is not a regular file", path);
    *out = (struct extent){fd_take(&file), 0, (uint64_t)status.st_size};
    return 0;
}

int bundle_find(const struct bundle *bundle, const char *path, struct extent *out,
                struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    const char *clean = path_clean_relative(&arena, path);
    *out = (struct extent){.fd = bundle->fd};
    if (!clean)
        return error_set(err, "'%.300s' lies outside the image", path);
    if (!bundle->members)
        return find_in_dir(bundle->fd, clean, out, err);
    const json_t *place = json_object_get(bundle->members, clean);
    for (int hops = 0; json_is_string(place) && hops < MAX_HOPS; hops++)
        place = json_object_get(bundle->members, json_string_value(place));
    if (!json_is_array(place))
        return error_set(err, "'%.300s' is missing", path);
    out->offset = (uint64_t)json_integer_value(json_array_get(place, 0));
    out->size = (uint64_t)json_integer_value(json_array_get(place, 1));
    return 0;
}

void bundle_release(const struct bundle *bundle, struct extent *extent)
{
    if (extent->fd != bundle->fd)
        fd_close(&extent->fd);
}
