#include "runtime/project/guard/aside.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/text.h"

enum {
    MAX_COPIED_SIZE = 64 * 1024 * 1024,
    MAX_STILL_OPEN = 64,
    MAX_KEPT_NAME = 200,
    SUFFIX_SIZE = 13
};

struct moved_open_file {
    int fd;
    const char *saved_as;
};

/* A free path. The folder may not have been made, and then using the path fails. */
static const char *next_path(struct arena *arena, const struct guard_state *state, const char *name)
{
    const char *dir = guard_state_aside_dir(arena, state);
    path_make_dirs(AT_FDCWD, dir, 0700);
    for (long long number = json_get_integer(state->report, "moved_count") + 1;; number++) {
        const char *path = arena_printf(arena, "%s/%lld-%.*s", dir, number, MAX_KEPT_NAME, name);
        if (faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
            return path;
    }
}

static void report(struct guard_state *state, const struct guarded_file *file, const char *saved_as)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer line = {0};
    guard_note_moved(state, json_pack("{s:o, s:s, s:o, s:o}", "path",
                                      json_message(guarded_tree_shown(&state->tree, file->path)),
                                      "why", file->why, "saved_as", json_message(saved_as), "allow",
                                      guard_state_allowing(state, file->path)));
    text_append_printable(&line, path_basename(saved_as), strlen(path_basename(saved_as)));
    buffer_putc(&line, '\t');
    text_append_printable(&line, file->path, strlen(file->path));
    buffer_putc(&line, '\n');
    AUTO_FD int index = open(path_join(&arena, guard_state_aside_dir(&arena, state), "index.txt"),
                             O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (index >= 0)
        fd_write_all(index, line.data, line.length);
}

static int save_bytes(const char *path, const struct buffer *bytes, mode_t mode)
{
    const struct publish_options options = {".saving", (mode & S_IXUSR) | 0600, .sync_file = true};
    return publish_bytes(AT_FDCWD, path, buffer_text(bytes), bytes->length, options);
}

static int copy_file(int fd, const char *saved_as)
{
    AUTO_BUFFER struct buffer bytes = {0};
    struct stat status;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_size > MAX_COPIED_SIZE ||
        lseek(fd, 0, SEEK_SET) < 0 || fd_read_all(fd, MAX_COPIED_SIZE, &bytes) < 0)
        return -1;
    return save_bytes(saved_as, &bytes, status.st_mode);
}

static int copy_out(struct guard_state *state, int dir, const char *name, const char *saved_as)
{
    char target[PATH_MAX] = "";
    if (readlinkat(dir, name, target, sizeof target - 1) > 0)
        return symlink(target, saved_as);
    AUTO_FD int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    bool has_writer = fd >= 0 && file_has_writer(fd);
    if (fd < 0 || (has_writer && state->still_open.count == MAX_STILL_OPEN) ||
        copy_file(fd, saved_as) < 0)
        return -1;
    if (has_writer)
        LIST_PUSH(&state->tree.arena, state->still_open,
                  {fd_take(&fd), arena_strdup(&state->tree.arena, saved_as)});
    return 0;
}

int aside_move(struct guard_state *state, const struct guarded_file *file)
{
    AUTO_ARENA struct arena arena = {0};
    const char *saved_as = next_path(&arena, state, file->name);
    if (renameat(file->dir, file->name, AT_FDCWD, saved_as) < 0) {
        char suffix[SUFFIX_SIZE];
        random_hex(suffix, sizeof suffix);
        const char *name =
            arena_printf(&arena, "%.*s.moved-aside-%s", MAX_KEPT_NAME, file->name, suffix);
        struct known_path left = {.kind = KNOWN_LEFT};
        if (renameat(file->dir, file->name, file->dir, name) < 0)
            return -1;
        if (copy_out(state, file->dir, name, saved_as) < 0 || unlinkat(file->dir, name, 0) < 0) {
            left.path = saved_as =
                path_join(&state->tree.arena, path_parent(&arena, file->path), name);
            inode_identify(file->dir, name, &left.identity);
            LIST_PUSH(&state->tree.arena, state->tree.known, left);
        }
    }
    report(state, file, saved_as);
    return 0;
}

int aside_keep_text(struct guard_state *state, const struct guarded_file *file,
                    const struct buffer *text)
{
    AUTO_ARENA struct arena arena = {0};
    const char *saved_as = next_path(&arena, state, file->name);
    if (save_bytes(saved_as, text, 0) < 0)
        return -1;
    report(state, file, saved_as);
    return 0;
}

void aside_finish(struct guard_state *state)
{
    LIST_EACH (file, state->still_open) {
        copy_file(file->fd, file->saved_as);
        fd_close(&file->fd);
    }
    state->still_open.count = 0;
}
