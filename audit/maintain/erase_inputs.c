#include "audit/maintain/erase_inputs.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/format/export_lines.h"
#include "base/fs/fd.h"
#include "base/text.h"

static int read_archive_header(struct store *store, struct erase_source *source, struct error *err)
{
    AUTO_EXPORT_LINES struct export_lines lines = {.source.fd = source->fd};
    AUTO_KEY_CHAIN struct key_chain keys = {0};
    int more = export_lines_next(&lines, true, err);
    if (more < 0)
        return -1;
    if (more == 0 || !segment_is_header(lines.line, lines.length))
        return error_set(err, "it is not an archive");
    if (segment_read(lines.line, lines.length, &keys, &source->segment, err) < 0)
        return -1;
    if (source->segment.end == 0)
        return error_set(err, "it is an export, not an archive; delete it and export again");
    struct merkle_tree tree;
    struct hash last;
    char root[SHA256_HEX_SIZE] = "";
    if (store_tree_at(store, source->segment.end, &tree, &last, err) == 0)
        segment_format_root(&tree, root);
    if (!text_equal(root, source->segment.root))
        return error_coded(err, ERROR_INVALID_USAGE, "it is not an archive of this log");
    return lseek(source->fd, 0, SEEK_SET) < 0 ? error_errno(err, "cannot read it") : 0;
}

static int open_archive(struct erase_plan *plan, struct store *store, const char *given,
                        struct error *err)
{
    AUTO_FREE char *path = realpath(given, NULL);
    struct stat status;
    AUTO_FD int fd = path ? open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) : -1;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_errno(err, "cannot read it");
    if (!S_ISREG(status.st_mode))
        return error_set(err, "it is not a regular file");
    if (status.st_nlink > 1)
        return error_set(err, "it has other hard links, which would keep the text; remove them");
    LIST_EACH (archive, plan->archives)
        if (text_equal(archive->path, path))
            return 0;
    LIST_PUSH(&plan->arena, plan->archives, {arena_strdup(&plan->arena, path), fd_take(&fd)});
    return read_archive_header(store, &plan->archives.items[plan->archives.count - 1], err);
}

static int oldest_first(const void *left, const void *right)
{
    const struct erase_source *first = left, *second = right;
    return (first->segment.end > second->segment.end) - (first->segment.end < second->segment.end);
}

int erase_open_archives(struct erase_plan *plan, struct store *store, struct error *err)
{
    LIST_EACH (path, plan->request->archives) {
        if (open_archive(plan, store, *path, err) < 0) {
            error_context(err, "--archive %s", *path);
            return error_classify(err, ERROR_INVALID_USAGE);
        }
    }
    if (plan->archives.count > 1)
        qsort(plan->archives.items, plan->archives.count, sizeof *plan->archives.items,
              oldest_first);
    return 0;
}
