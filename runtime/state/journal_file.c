#include "runtime/state/journal_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "audit/format/record.h"
#include "base/digest.h"
#include "base/fs/fd.h"
#include "runtime/state/state_dir.h"

enum {
    JOURNAL_VERSION = 1,
    MAX_JOURNAL_SIZE = 4 * MAX_RECORD_SIZE,
    DIGEST_LENGTH = SHA256_HEX_SIZE - 1,
    /* Smaller members, such as the usage, are never omitted. */
    SMALL_MEMBER_SIZE = 2048
};

static const char *path_of(struct arena *arena, const char *state_dir, const char *name)
{
    return arena_printf(arena, "%s/" JOURNALS_DIR "/%s", state_dir, name);
}

void journal_file_close(struct journal_file *file)
{
    fd_close(&file->fd);
    fd_close(&file->dir);
}

void journal_file_prepare(struct journal_file *file, const char *state_dir)
{
    *file = (struct journal_file){state_dir_open_dir(state_dir, JOURNALS_DIR, &(struct error){0})};
    file->fd = openat(file->dir, ".", O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
}

static bool name_prepared_file(const struct journal_file *file, const char *name)
{
    AUTO_ARENA struct arena arena = {0};
    return file->fd >= 0 && linkat(AT_FDCWD, arena_printf(&arena, "/proc/self/fd/%d", file->fd),
                                   file->dir, name, AT_SYMLINK_FOLLOW) == 0;
}

int journal_file_create(struct journal_file *file, const char *state_dir, const char *name,
                        off_t room, struct error *err)
{
    if (!name_prepared_file(file, name)) {
        journal_file_close(file);
        *file = (struct journal_file){state_dir_open_dir(state_dir, JOURNALS_DIR, err), -1};
        if (file->dir < 0)
            return -1;
        file->fd =
            openat(file->dir, name, O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    }
    if (file->fd >= 0 && (errno = posix_fallocate(file->fd, 0, room)) == 0)
        return 0;
    error_errno(err, "cannot reserve room for the task's records in %s", state_dir);
    unlinkat(file->dir, name, 0);
    return error_classify(err, ERROR_AUDIT_UNAVAILABLE);
}

/* A newline on both sides, so that it joins no torn or older line. */
static int write_line(struct journal_file *file, json_t *record)
{
    AUTO_JSON *entry = json_pack("{s:i, s:O}", "v", JOURNAL_VERSION, "record", record);
    AUTO_BUFFER struct buffer text = {0};
    AUTO_BUFFER struct buffer line = {0};
    char digest[SHA256_HEX_SIZE];
    json_append_canonical(&text, entry);
    sha256_hex(text.data, text.length, digest);
    buffer_printf(&line, "\n%s %s\n", digest, text.data);
    errno = EFBIG;
    if (line.length > MAX_RECORD_SIZE || lseek(file->fd, file->used, SEEK_SET) < 0 ||
        fd_write_all(file->fd, line.data, line.length) < 0)
        return -1;
    file->used += (off_t)line.length;
    return 0;
}

static bool omit_largest_member(json_t *record)
{
    const char *largest = NULL;
    size_t largest_size = SMALL_MEMBER_SIZE;
    char digest[SHA256_HEX_SIZE];
    const char *key;
    json_t *member;
    json_object_foreach (record, key, member) {
        AUTO_BUFFER struct buffer text = {0};
        json_append_canonical(&text, member);
        /* The log refuses a `destroyed` record without its proof. */
        if (text.length <= largest_size || strcmp(key, "cleanup") == 0)
            continue;
        largest = key;
        largest_size = text.length;
        sha256_hex(text.data, text.length, digest);
    }
    if (!largest)
        return false;
    if (!json_object_get(record, "omitted"))
        json_object_set_new(record, "omitted", json_object());
    json_object_set_new(json_object_get(record, "omitted"), largest, json_string(digest));
    json_object_del(record, largest);
    return true;
}

int journal_file_append(struct journal_file *file, json_t *record)
{
    AUTO_JSON *kept = json_copy(record);
    while (write_line(file, kept) < 0)
        if ((errno != ENOSPC && errno != EDQUOT && errno != EFBIG) || !omit_largest_member(kept))
            return -1;
    return 0;
}

void journal_file_rewind(struct journal_file *file)
{
    file->used = 0;
}

void journal_file_sync(const struct journal_file *file)
{
    /* Not fdatasync, which may leave out the link that a prepared file gained. */
    if (file->fd >= 0 && fsync(file->fd) == 0)
        fsync(file->dir);
}

static json_t *read_entry(const char *line, size_t length)
{
    char digest[SHA256_HEX_SIZE];
    if (length <= DIGEST_LENGTH)
        return NULL;
    const char *text = line + DIGEST_LENGTH + 1;
    length -= DIGEST_LENGTH + 1;
    sha256_hex(text, length, digest);
    return memcmp(line, digest, DIGEST_LENGTH) == 0 ? json_load_canonical(text, length) : NULL;
}

int journal_file_read(const char *state_dir, const char *name, json_t **out, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer text = {0};
    AUTO_JSON *records = json_array();
    const char *path = path_of(&arena, state_dir, name);
    if (file_read(AT_FDCWD, path, MAX_JOURNAL_SIZE, &text, err) < 0 && err->errnum != ENOENT)
        return error_classify(err, ERROR_STATE_UNAVAILABLE);
    for (size_t at = 0, length; at < text.length; at += length + 1) {
        const char *end = memchr(text.data + at, '\n', text.length - at);
        length = end ? (size_t)(end - text.data) - at : text.length - at;
        AUTO_JSON *entry = read_entry(text.data + at, length);
        uint64_t version = 0;
        if (entry && (!record_count(entry, "v", &version) || version != JOURNAL_VERSION))
            return error_set(err, "%s was written by a newer sealcell", path);
        json_array_append(records, json_object_get(entry, "record"));
    }
    *out = json_incref(records);
    return 0;
}

int journal_file_remove(const char *state_dir, const char *name, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    const char *path = path_of(&arena, state_dir, name);
    return unlink(path) < 0 && errno != ENOENT ? error_errno(err, "cannot remove %s", path) : 0;
}
