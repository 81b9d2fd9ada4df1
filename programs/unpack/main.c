/*
 * sealcell-unpack: the only program of ours that parses archives. See unpack_protocol.h.
 *
 * It has no capabilities, and can write only its destination. Its hostile input is the archive or
 * image.
 */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "programs/unpack/confine.h"
#include "programs/unpack/convert.h"
#include "programs/unpack/layout.h"
#include "programs/unpack/members.h"
#include "programs/unpack/progress.h"
#include "runtime/files/unpack_protocol.h"

/* An archive that changes while it is read may be half of one version and half of another. */
static int unpack_archive(const struct stat *source, struct extraction *extraction, json_t *reply,
                          struct error *err)
{
    AUTO_STREAM struct unpack_stream *stream =
        stream_open((struct extent){UNPACK_SOURCE_FD, 0, (uint64_t)source->st_size});
    struct stat now;
    progress_step("unpacking");
    if (extract_archive(extraction, stream, err) < 0)
        return -1;
    if (fstat(UNPACK_SOURCE_FD, &now) < 0 || now.st_ctim.tv_sec != source->st_ctim.tv_sec ||
        now.st_ctim.tv_nsec != source->st_ctim.tv_nsec)
        return error_set(err, "the archive changed while it was read");
    return json_object_set_new(reply, "sha256", json_string(stream->packed_sha256));
}

static int unpack_image(const struct stat *source, const char *name, struct extraction *extraction,
                        json_t *reply, struct error *err)
{
    struct bundle bundle = {UNPACK_SOURCE_FD};
    const struct extent file = {UNPACK_SOURCE_FD, 0, (uint64_t)source->st_size};
    progress_step("reading");
    if (!S_ISDIR(source->st_mode) && bundle_open_tar(file, extraction->root, &bundle, err) < 0)
        return -1;
    return bundle.is_root_filesystem ? unpack_archive(source, extraction, reply, err)
                                     : layout_unpack(&bundle, name, extraction, reply, err);
}

static int convert(const json_t *request, json_t *reply, struct error *err)
{
    members_prepare();
    if (confine_to_pipes((pid_t)json_get_integer(request, "parent"), err) < 0)
        return -1;
    return convert_archive(UNPACK_SOURCE_FD, UNPACK_DESTINATION_FD, reply, err);
}

static int carry_out(const json_t *request, json_t *reply, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    const char *image = json_get_string(request, "image");
    struct extraction extraction = {&arena, UNPACK_DESTINATION_FD, image != NULL,
                                    (uint64_t)json_get_integer(request, "most_bytes"),
                                    (uint64_t)json_get_integer(request, "most_files")};
    struct stat source;
    if (!request || fstat(UNPACK_SOURCE_FD, &source) < 0)
        return error_set(err, "only sealcell runs this program");
    umask(022);
    members_prepare();
    if (confine_self((pid_t)json_get_integer(request, "parent"), S_ISDIR(source.st_mode), err) <
            0 ||
        (image ? unpack_image(&source, image, &extraction, reply, err)
               : unpack_archive(&source, &extraction, reply, err)) < 0 ||
        extract_finish(&extraction, err) < 0)
        return -1;
    return json_object_update_new(
        reply, json_pack("{s:I, s:I, s:I}", "files", (json_int_t)extraction.files, "bytes",
                         (json_int_t)extraction.bytes, "skipped", (json_int_t)extraction.skipped));
}

int main(int argc, char **argv)
{
    json_set_alloc_funcs(must_alloc, free);
    AUTO_JSON *request = argc == 2 ? json_loads(argv[1], 0, NULL) : NULL;
    AUTO_JSON *reply = json_object();
    AUTO_BUFFER struct buffer text = {0};
    struct error err;
    bool is_for_cell = json_is_true(json_object_get(request, "for_cell"));
    if ((is_for_cell ? convert : carry_out)(request, reply, &err) < 0)
        json_object_set_new(reply, "error", json_message(err.message));
    progress_clear();
    json_append_canonical(&text, reply);
    return fd_write_all(STDOUT_FILENO, text.data, text.length) < 0;
}
