#include "audit/maintain/erase_archive.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/format/export_lines.h"
#include "audit/maintain/archive.h"
#include "audit/maintain/carried.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"

enum {
    WRITE_CHUNK = 256 * 1024
};

struct archive_rewrite {
    const struct erase_source *source;
    struct store store;
    struct arena arena;
    LIST(struct planned_stub) stubs; /* in the log's order */
    int fd;
    struct buffer pending;
};

/* The old file's lines after its header, with stubs in their places. */
struct erased_lines {
    const struct archive_rewrite *rewrite;
    struct export_lines old;
    struct record_facts facts;
    size_t stubs_taken;
    const char *line;
    size_t length;
};

#define AUTO_ERASED_LINES __attribute__((cleanup(erased_lines_free)))
static void erased_lines_free(struct erased_lines *lines)
{
    export_lines_free(&lines->old);
    record_facts_free(&lines->facts);
}

static int fail_to_write(const struct erase_source *source, struct error *err)
{
    return error_errno(err, "cannot write a new %s", source->path);
}

/* Its name is fixed, so that a repeat replaces the copy that a killed command left. */
int erase_archive_begin(const struct erase_source *source, struct pending_file *file,
                        struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    struct stat old, new;
    const struct publish_options options = {
        .temp_name = arena_printf(&arena, "%s.erasing", path_basename(source->path)),
        .sync_dir = true};
    if (fstat(source->fd, &old) < 0 || publish_begin(file, AT_FDCWD, source->path, options) < 0 ||
        fstat(file->fd, &new) < 0 ||
        ((new.st_uid != old.st_uid || new.st_gid != old.st_gid) &&
         fchown(file->fd, old.st_uid, old.st_gid) < 0) ||
        fchmod(file->fd, old.st_mode & ACCESSPERMS) < 0)
        return fail_to_write(source, err);
    /* Room for the copy, so that a full disk shows before the log says that the text is gone. */
    if (fallocate(file->fd, FALLOC_FL_KEEP_SIZE, 0, old.st_size) < 0 && errno != EOPNOTSUPP)
        return fail_to_write(source, err);
    return 0;
}

/* Leaves the header in `old`. */
static int start_lines(const struct archive_rewrite *rewrite, struct erased_lines *lines,
                       struct error *err)
{
    *lines = (struct erased_lines){rewrite, .old.source.fd = rewrite->source->fd};
    if (lseek(rewrite->source->fd, 0, SEEK_SET) < 0)
        return error_errno(err, "cannot read %s", rewrite->source->path);
    return export_lines_next(&lines->old, true, err) < 0 ? -1 : 0;
}

static int next_line(struct erased_lines *lines, struct error *err)
{
    int more = export_lines_next(&lines->old, false, err);
    if (more <= 0)
        return more;
    lines->line = lines->old.line;
    lines->length = lines->old.length;
    if (record_read(lines->line, lines->length, &lines->facts, err) < 0)
        return -1;
    if (lines->stubs_taken < lines->rewrite->stubs.count &&
        lines->rewrite->stubs.items[lines->stubs_taken].seq == lines->facts.seq) {
        lines->line = lines->rewrite->stubs.items[lines->stubs_taken++].line;
        lines->length = strlen(lines->line);
    }
    return 1;
}

static int digest_kept_lines(struct archive_rewrite *rewrite, struct erased_lines *lines,
                             json_t *header, struct error *err)
{
    struct digest digest;
    char sha256[SHA256_HEX_SIZE];
    digest_begin(&digest);
    for (uint64_t i = 0; i < rewrite->source->segment.kept; i++) {
        if (next_line(lines, err) < 0 || erase_check_in_tree(&rewrite->store, rewrite->source,
                                                             lines->line, lines->length, err) < 0)
            return -1;
        segment_digest_line(&digest, lines->line, lines->length);
    }
    digest_end(&digest, sha256);
    json_object_set_new(header, "kept_sha256", json_string(sha256));
    return 0;
}

static int carry_erasures(struct archive_rewrite *rewrite, const struct erase_plan *plan,
                          json_t *header, struct error *err)
{
    AUTO_JSON *lines = json_copy(plan->carried);
    json_t *earlier = json_object_get(header, "erasures");
    for (size_t i = 0; i < json_array_size(earlier); i++) {
        json_t *line = json_array_get(earlier, i);
        if (erase_check_in_tree(&rewrite->store, rewrite->source, json_string_value(line),
                                json_string_length(line), err) < 0)
            return -1;
        json_array_append(lines, line);
    }
    LIST_EACH (erasure, rewrite->source->erasures) {
        AUTO_BUFFER struct buffer line = {0};
        const char *stub = erasure->stubs.items[0].line;
        if (store_line(&rewrite->store, stub_erased_by(stub, strlen(stub)), &line, err) < 0)
            return -1;
        json_array_append_new(lines, json_stringn(line.data, line.length));
    }
    AUTO_JSON *chosen = carried_past(lines, rewrite->source->segment.end);
    segment_add_erasures(header, chosen);
    return 0;
}

static int make_header(struct archive_rewrite *rewrite, const struct erase_plan *plan,
                       struct error *err)
{
    AUTO_ERASED_LINES struct erased_lines lines = {0};
    if (start_lines(rewrite, &lines, err) < 0)
        return -1;
    AUTO_JSON *header = record_parse_small(lines.old.line, lines.old.length);
    if (digest_kept_lines(rewrite, &lines, header, err) < 0 ||
        carry_erasures(rewrite, plan, header, err) < 0)
        return -1;
    return archive_sign_header(&rewrite->store, header, rewrite->source->segment.end,
                               &rewrite->pending, err);
}

static int write_lines(struct archive_rewrite *rewrite, struct error *err)
{
    AUTO_ERASED_LINES struct erased_lines lines = {0};
    struct buffer *pending = &rewrite->pending;
    if (start_lines(rewrite, &lines, err) < 0)
        return -1;
    for (int more = 1; more > 0;) {
        if ((more = next_line(&lines, err)) < 0)
            return -1;
        if (more) {
            buffer_append(pending, lines.line, lines.length);
            buffer_putc(pending, '\n');
        }
        if (more && pending->length < WRITE_CHUNK)
            continue;
        if (fd_write_all(rewrite->fd, pending->data, pending->length) < 0)
            return fail_to_write(rewrite->source, err);
        buffer_set_length(pending, 0);
    }
    return 0;
}

static int by_seq(const void *left, const void *right)
{
    const struct planned_stub *first = left, *second = right;
    return (first->seq > second->seq) - (first->seq < second->seq);
}

int erase_archive_replace(const struct erase_plan *plan, const struct erase_source *source,
                          struct pending_file *file, struct error *err)
{
    struct archive_rewrite rewrite = {.source = source, .fd = file->fd};
    LIST_EACH (erasure, source->erasures)
        LIST_EACH (stub, erasure->stubs)
            LIST_PUSH(&rewrite.arena, rewrite.stubs, *stub);
    if (rewrite.stubs.count > 1)
        qsort(rewrite.stubs.items, rewrite.stubs.count, sizeof *rewrite.stubs.items, by_seq);
    bool is_written = store_open_for_reading(&rewrite.store, plan->request->state_dir, err) == 0 &&
                      make_header(&rewrite, plan, err) == 0 && write_lines(&rewrite, err) == 0 &&
                      archive_verify_written(file->fd, source->path, &rewrite.store.key, err) == 0;
    store_close(&rewrite.store);
    arena_free(&rewrite.arena);
    buffer_free(&rewrite.pending);
    if (!is_written)
        return -1;
    return publish_commit(file) < 0 ? fail_to_write(source, err) : 0;
}
