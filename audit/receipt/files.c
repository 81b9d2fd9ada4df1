#include "audit/receipt/files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/format/record.h"
#include "audit/receipt/check.h"
#include "base/fs/fd.h"
#include "base/fs/walk.h"
#include "base/text.h"

enum {
    MAX_DIR_DEPTH = 300, /* deeper than any artifact */
    READ_CHUNK = 64 * 1024
};

void file_match_free(struct file_match *match)
{
    for (size_t i = 0; i < FILE_FAULT_COUNT; i++)
        json_decref(match->faults[i].paths);
    *match = (struct file_match){0};
}

const char *file_fault_name(enum file_fault fault)
{
    static const char *const names[] = {
        [FILE_CHANGED] = "changed", [FILE_MISSING] = "missing", [FILE_EXTRA] = "extra"};
    return names[fault];
}

static void note_fault(struct file_match *match, enum file_fault fault, const char *path)
{
    if (match->faults[fault].count++ < MAX_LISTED_FILES)
        json_array_append_new(match->faults[fault].paths, json_text(path));
}

static bool is_link_to(int dir, const char *name, const json_t *recorded)
{
    char found[PATH_MAX + 1] = "";
    AUTO_BUFFER struct buffer target = {0};
    return readlinkat(dir, name, found, PATH_MAX) > 0 && json_bytes_decode(recorded, &target) &&
           text_equal(found, buffer_text(&target));
}

/* 1 or 0, or -1 with errno. */
static int has_content(int dir, const char *name, const struct stat *status, const json_t *artifact)
{
    const json_t *target = json_object_get(artifact, "link");
    if (target)
        return is_link_to(dir, name, target);
    uint64_t size = 0;
    if (!S_ISREG(status->st_mode) || !record_count(artifact, "size", &size) ||
        size != (uint64_t)status->st_size)
        return 0;
    AUTO_FD int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    char chunk[READ_CHUNK], found[SHA256_HEX_SIZE];
    struct digest digest;
    digest_begin(&digest);
    for (uint64_t total = 0; total <= size;) {
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof chunk));
        if (got < 0)
            return -1;
        if (got == 0)
            break;
        digest_add(&digest, chunk, (size_t)got);
        total += (uint64_t)got;
    }
    digest_end(&digest, found);
    return text_equal(found, json_get_string(artifact, "sha256"));
}

static int enter_dir(struct walk *walk, struct error *err)
{
    if (walk->depth > MAX_DIR_DEPTH)
        return error_set(err, "it has folders more than %d deep", MAX_DIR_DEPTH);
    if (walk_enter(walk, fd_open_dir(walk->dir, walk->name)) < 0)
        return error_errno(err, "cannot read ./%s%s", walk->path.data, walk->depth ? "/" : "");
    return 0;
}

/* `unseen` holds the artifacts not yet found, by path. */
static int match_entry(struct walk *walk, json_t *unseen, struct file_match *match,
                       struct error *err)
{
    const char *path = walk->path.data;
    struct stat status;
    if (walk_stat(walk, &status) < 0)
        return error_errno(err, "cannot read %s", path);
    if (S_ISDIR(status.st_mode))
        return enter_dir(walk, err);
    const json_t *artifact = json_object_get(unseen, path);
    int same = artifact ? has_content(walk->dir, walk->name, &status, artifact) : 0;
    if (same < 0)
        return error_errno(err, "cannot read %s", path);
    if (same)
        match->matched++;
    else
        note_fault(match, artifact ? FILE_CHANGED : FILE_EXTRA, path);
    json_object_del(unseen, path);
    return 0;
}

static int match_tree(int dir, json_t *unseen, struct file_match *match, struct error *err)
{
    AUTO_WALK struct walk walk;
    walk_begin(&walk, WALK_SORTED, dir, ".");
    if (enter_dir(&walk, err) < 0)
        return -1;
    int more;
    while ((more = walk_next_in_tree(&walk)) > 0)
        if (match_entry(&walk, unseen, match, err) < 0)
            return -1;
    return more < 0 ? error_errno(err, "cannot read ./%s", walk.path.data) : 0;
}

static json_t *index_by_path(const json_t *artifacts)
{
    json_t *index = json_object();
    for (size_t i = 0; i < json_array_size(artifacts); i++) {
        AUTO_BUFFER struct buffer path = {0};
        json_t *artifact = json_array_get(artifacts, i);
        json_bytes_decode(json_object_get(artifact, "path"), &path);
        json_object_set_nocheck(index, buffer_text(&path), artifact);
    }
    return index;
}

int receipt_match_files(struct receipt_verdict *verdict, int dir, struct file_match *out,
                        struct error *err)
{
    AUTO_JSON *unseen = index_by_path(verdict->artifacts);
    *out = (struct file_match){0};
    for (size_t i = 0; i < FILE_FAULT_COUNT; i++)
        out->faults[i].paths = json_array();
    if (match_tree(dir, unseen, out, err) < 0)
        return -1;
    for (void *at = json_object_iter(unseen); at; at = json_object_iter_next(unseen, at))
        note_fault(out, FILE_MISSING, json_object_iter_key(at));
    uint64_t changed = out->faults[FILE_CHANGED].count, missing = out->faults[FILE_MISSING].count,
             extra = out->faults[FILE_EXTRA].count;
    if (changed + missing + extra > 0 && !verdict->damage)
        receipt_damage(verdict, "artifacts", NO_RECORD,
                       "the receipt is sound, but the files differ: %" PRIu64 " changed, %" PRIu64
                       " missing, %" PRIu64 " extra",
                       changed, missing, extra);
    return 0;
}
