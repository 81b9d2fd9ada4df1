#include "runtime/image/import.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/fs/fd.h"
#include "runtime/files/unpack.h"

struct imported_file {
    const char *path;
    int interrupt;
};

static int open_source(const char *path, struct error *err)
{
    struct stat status;
    AUTO_FD int source = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (source < 0 || fstat(source, &status) < 0)
        return error_errno(err, "cannot open it");
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return error_set(err, "it is neither a file nor a folder; save it to a file first");
    return fd_take(&source);
}

static json_t *unpack_file(void *context, const struct image_staging *staging, struct error *err)
{
    const struct imported_file *file = context;
    AUTO_FD int source = open_source(file->path, err);
    const struct unpacking unpacking = {.source = source,
                                        .destination = staging->root,
                                        .image = staging->name,
                                        .interrupt = file->interrupt};
    return source < 0 ? NULL : unpack_run(&unpacking, err);
}

int image_import(const char *state_dir, const char *name, const char *path, int interrupt,
                 json_t **entry, struct error *err)
{
    struct imported_file file = {.path = path, .interrupt = interrupt};
    const struct image_source source = {.action = "import", .fill = unpack_file, .context = &file};
    if (image_add(state_dir, name, &source, entry, err) == 0)
        return 0;
    error_context(err, "cannot import %s", path);
    return error_classify(err, ERROR_INVALID_IMAGE);
}
