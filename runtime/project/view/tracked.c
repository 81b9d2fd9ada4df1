#include "runtime/project/view/tracked.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <nettle/sha1.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "compiler/plan/steps.h"
#include "runtime/state/state_dir.h"

#define STORE_DIR "project-tracked"

enum {
    MAX_FILE_SIZE = 16 * 1024 * 1024
};

static const char *record_name(struct arena *arena, const char *project)
{
    char *name = arena_alloc(arena, SHA256_HEX_SIZE);
    sha256_hex(project, strlen(project), name);
    return name;
}

static int read_record(const struct tracked_secrets *tracked, const char *project,
                       struct buffer *out)
{
    AUTO_FD int file =
        openat(tracked->store, record_name(tracked->arena, project), O_RDONLY | O_CLOEXEC);
    return file < 0 ? -1 : fd_read_all(file, MAX_FILE_SIZE, out);
}

static void append_path(struct buffer *list, const char *path)
{
    buffer_putc(list, '\0');
    buffer_append(list, path, strlen(path) + 1);
}

/* The name of the empty record which says that a task of another folder could write in `dir`. */
static const char *git_dir_key(struct arena *arena, const char *dir)
{
    return arena_printf(arena, "%s/", dir);
}

bool tracked_secrets_has_note(const struct tracked_secrets *tracked, const char *key)
{
    return faccessat(tracked->store, record_name(tracked->arena, key), F_OK, 0) == 0 ||
           errno != ENOENT;
}

static bool a_task_could_write_in(const struct tracked_secrets *tracked, const char *git_dir)
{
    struct arena *arena = tracked->arena;
    for (const char *dir = resolve_existing_part(arena, path_join(arena, "/", git_dir)); dir[1];
         dir = path_parent(arena, dir))
        if (tracked_secrets_has_note(tracked, dir) ||
            tracked_secrets_has_note(tracked, git_dir_key(arena, dir)))
            return true;
    return false;
}

static bool no_task_has_added(const struct tracked_secrets *tracked, const char *git_dir,
                              const char *path)
{
    AUTO_BUFFER struct buffer entry = {0};
    bool has_counted = false;
    append_path(&entry, path);
    for (const char *dir = path_parent(tracked->arena, path); dir[1];
         dir = path_parent(tracked->arena, dir)) {
        AUTO_BUFFER struct buffer record = {0};
        bool has_record = read_record(tracked, dir, &record) == 0;
        if (has_record ? !memmem(buffer_text(&record), record.length, entry.data, entry.length)
                       : errno != ENOENT)
            return false;
        has_counted |= has_record;
    }
    return has_counted || !a_task_could_write_in(tracked, git_dir);
}

int git_blob_id(int project, const char *path, unsigned char *id, size_t id_size)
{
    AUTO_BUFFER struct buffer blob = {0};
    struct stat status;
    if (fstatat(project, path, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status.st_mode))
        return -1;
    AUTO_FD int file = fd_open_resolving(project, path, O_RDONLY | O_NONBLOCK, 0,
                                         RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
    buffer_printf(&blob, "blob %jd", (intmax_t)status.st_size);
    buffer_putc(&blob, '\0');
    if (file < 0 || fd_read_all(file, MAX_FILE_SIZE, &blob) < 0)
        return -1;
    const struct nettle_hash *hash = id_size == SHA1_DIGEST_SIZE ? &nettle_sha1 : &nettle_sha256;
    union {
        struct sha1_ctx sha1;
        struct sha256_ctx sha256;
    } state;
    hash->init(&state);
    hash->update(&state, blob.length, (const uint8_t *)blob.data);
    hash_finish(hash, &state, id);
    return 0;
}

static bool has_content(int project, const char *path, const unsigned char *id, size_t id_size)
{
    unsigned char found[SHA256_DIGEST_SIZE];
    return git_blob_id(project, path, found, id_size) == 0 && memcmp(found, id, id_size) == 0;
}

static bool confirm(void *context, const char *git_dir, const char *path, const unsigned char *id,
                    size_t id_size)
{
    struct tracked_secrets *tracked = context;
    const char *whole = path_join(tracked->arena, tracked->project->path, path);
    if (!no_task_has_added(tracked, git_dir, whole) &&
        !has_content(tracked->project->dir, path, id, id_size))
        return false;
    append_path(&tracked->believed, whole);
    return true;
}

int tracked_secrets_begin(struct tracked_secrets *tracked, struct arena *arena,
                          const struct project *project, const char *state_dir,
                          struct git_trees *git, struct error *err)
{
    *tracked = (struct tracked_secrets){arena, project,
                                        state_dir_open_dir(state_dir, STORE_DIR, err), state_dir};
    git->confirm = confirm;
    git->context = tracked;
    return tracked->store < 0 ? -1 : 0;
}

static int save_record(const struct tracked_secrets *tracked, const char *key,
                       const struct buffer *now, struct error *err)
{
    AUTO_BUFFER struct buffer before = {0};
    if (read_record(tracked, key, &before) == 0 && before.length == now->length &&
        memcmp(buffer_text(&before), buffer_text(now), now->length) == 0)
        return 0;
    const struct publish_options options = {".new-XXXXXXXX", .sync_dir = true,
                                            .start_unnamed = true};
    if (publish_bytes(tracked->store, record_name(tracked->arena, key), buffer_text(now),
                      now->length, options) < 0)
        return error_errno(err, "cannot note in the state folder which secrets git tracks");
    return 0;
}

int tracked_secrets_note(const struct tracked_secrets *tracked, const char *key, struct error *err)
{
    return save_record(tracked, key, &(struct buffer){0}, err);
}

const char *tracked_secrets_scratch(const struct tracked_secrets *tracked)
{
    return arena_printf(tracked->arena, "%s/" STORE_DIR "/%s.git", tracked->state_dir,
                        record_name(tracked->arena, tracked->project->path));
}

int tracked_secrets_save(const struct tracked_secrets *tracked, struct error *err)
{
    LIST_EACH (dir, tracked->project->git_dirs)
        if (tracked_secrets_note(tracked, git_dir_key(tracked->arena, *dir), err) < 0)
            return -1;
    return save_record(tracked, tracked->project->path, &tracked->believed, err);
}

void tracked_secrets_free(struct tracked_secrets *tracked)
{
    fd_close(&tracked->store);
    buffer_free(&tracked->believed);
}
