#include "runtime/project/guard/scan.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"

enum {
    FD_PATH_SIZE = 32
};

struct unread_folder {
    const char *path;
    struct folder_place place;
};

struct opened_folder {
    const char *path;
    mode_t mode;
};

static const char *fd_path(int fd, char out[FD_PATH_SIZE])
{
    snprintf(out, FD_PATH_SIZE, "/proc/self/fd/%d", fd);
    return out;
}

static int cannot_watch(const char *path, struct error *err)
{
    bool is_at_limit = errno == EMFILE || errno == ENOSPC;
    if (!is_at_limit)
        return error_errno(err, "cannot watch %s for planted files", path);
    return error_coded(err, ERROR_CANNOT_ENFORCE,
                       "cannot watch %.700s for planted files: the limit of inotify is reached; "
                       "raise fs.inotify.max_user_%s",
                       path, errno == EMFILE ? "instances" : "watches");
}

int tree_watch_open(struct tree_watch *watch, struct error *err)
{
    watch->events = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    return watch->events < 0 ? cannot_watch("the project", err) : 0;
}

void tree_watch_close(struct tree_watch *watch)
{
    for (size_t i = 0; i < watch->capacity; i++)
        free(watch->paths[i].path);
    free(watch->paths);
    fd_close(&watch->events);
    *watch = TREE_WATCH_NONE;
}

int tree_watch_add(struct tree_watch *watch, int fd, const char *path, uint32_t events,
                   struct error *err)
{
    char held[FD_PATH_SIZE];
    int number = inotify_add_watch(watch->events, fd_path(fd, held), events | IN_MASK_ADD);
    if (number < 0)
        return cannot_watch(path, err);
    if ((size_t)number >= watch->capacity) {
        size_t capacity = 2 * (size_t)number + 64;
        watch->paths = must_resize(watch->paths, capacity, sizeof *watch->paths);
        memset(watch->paths + watch->capacity, 0,
               (capacity - watch->capacity) * sizeof *watch->paths);
        watch->capacity = capacity;
    }
    free(watch->paths[number].path);
    watch->paths[number].path = must_strdup(path);
    return number;
}

static bool has_vanished(void)
{
    return errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == ENAMETOOLONG;
}

static void note_failure(struct tree_scan *scan, const char *path)
{
    if (has_vanished())
        return;
    if (!scan->has_failed)
        error_errno(scan->err, "cannot search %s for planted files", path);
    scan->has_failed = true;
}

void scan_open_up(struct tree_scan *scan, int dir, const char *path)
{
    char held[FD_PATH_SIZE];
    struct stat status;
    if (fstat(dir, &status) == 0 && (status.st_mode & S_IRWXU) != S_IRWXU &&
        chmod(fd_path(dir, held), (status.st_mode & ALLPERMS) | S_IRWXU) == 0)
        LIST_PUSH(&scan->arena, scan->opened,
                  {arena_strdup(&scan->arena, path), status.st_mode & ALLPERMS});
}

/* Returns -1 also for another user's folder that the task cannot write in either. */
static int open_folder(struct tree_scan *scan, const char *path)
{
    AUTO_FD int dir = guarded_tree_open(scan->tree, path, O_RDONLY | O_DIRECTORY);
    if (dir >= 0 && faccessat(dir, ".", X_OK, AT_EACCESS) == 0)
        return fd_take(&dir);
    AUTO_FD int locked =
        errno == EACCES ? guarded_tree_open(scan->tree, path, O_PATH | O_DIRECTORY) : -1;
    if (locked < 0) {
        note_failure(scan, path);
        return -1;
    }
    scan_open_up(scan, locked, path);
    int opened = fd_open_dir(locked, ".");
    struct stat status;
    if (opened < 0 && (fstat(locked, &status) < 0 || status.st_uid == geteuid() ||
                       faccessat(locked, ".", W_OK, AT_EACCESS) == 0)) {
        errno = EACCES;
        note_failure(scan, path);
    }
    return opened;
}

static unsigned char type_of(int dir, const char *name)
{
    struct stat status;
    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return DT_UNKNOWN;
    return (unsigned char)IFTODT(status.st_mode);
}

/* Returns whether it is a folder to read, and then `file` has its path. */
static bool visit(struct tree_scan *scan, const struct unread_folder *folder,
                  struct guarded_file *file)
{
    if (file->type == DT_UNKNOWN && (file->type = type_of(file->dir, file->name)) == DT_UNKNOWN)
        return false;
    if (scan->secrets && file->type != DT_DIR)
        new_secrets_consider(scan->secrets, folder->path, file->name);
    place_judge(scan->tree, &folder->place, folder->path, file);
    bool is_wanted = file->role != ROLE_NONE || scan->wants_all;
    if (!is_wanted && file->type != DT_DIR)
        return false;
    file->path = path_join(&scan->arena, folder->path, file->name);
    if (!scan->wants_all && guarded_tree_allows(scan->tree, file->path)) {
        /* It may hold a repository, which is not allowed with it. */
        file->role = ROLE_NONE;
        is_wanted = false;
    }
    enum scan_step step = is_wanted ? scan->on_file(scan, file) : SCAN_ENTER;
    scan->has_failed |= step == SCAN_FAILED;
    return step == SCAN_ENTER && file->type == DT_DIR;
}

/* Watches first, so that whatever makes the folder a repository is either seen or announced. */
static void enter(struct tree_scan *scan, struct unread_folder *folder, int dir)
{
    struct folder_place *place = &folder->place;
    int number = scan->watch ? tree_watch_add(scan->watch, dir, folder->path,
                                              IN_CREATE | IN_MOVED_TO, scan->err)
                             : 0;
    scan->has_failed |= number < 0;
    place_enter(place, dir, folder->path);
    if (scan->watch && number >= 0) {
        scan->watch->paths[number].is_git_dir = place->is_git_dir;
        scan->watch->paths[number].is_ordinary = !place->git_dir && place->role == ROLE_NONE;
    }
    if (place->is_git_dir && scan->on_git_dir)
        scan->on_git_dir(scan, folder->path);
}

static void read_folder(struct tree_scan *scan, struct unread_folder folder)
{
    AUTO_DIR struct dir_reader reader = {0};
    int dir = open_folder(scan, folder.path);
    if (dir < 0)
        return;
    int more = dir_adopt(&reader, dir);
    if (more == 0)
        enter(scan, &folder, dir);
    while (more >= 0 && (more = dir_next(&reader)) > 0) {
        struct guarded_file file = {dir, reader.name, .type = reader.type};
        if (visit(scan, &folder, &file))
            LIST_PUSH(&scan->arena, scan->unread, {file.path, place_beneath(&folder.place, &file)});
    }
    if (more < 0)
        note_failure(scan, folder.path);
}

static int finish(struct tree_scan *scan)
{
    while (scan->unread.count > 0)
        read_folder(scan, scan->unread.items[--scan->unread.count]);
    while (scan->opened.count > 0) {
        const struct opened_folder *folder = &scan->opened.items[--scan->opened.count];
        char held[FD_PATH_SIZE];
        AUTO_FD int dir = guarded_tree_open(scan->tree, folder->path, O_PATH | O_DIRECTORY);
        if (dir >= 0)
            chmod(fd_path(dir, held), folder->mode);
    }
    int result = scan->has_failed ? -1 : 0;
    arena_free(&scan->arena);
    scan->unread.items = NULL;
    scan->opened.items = NULL;
    scan->has_failed = false;
    return result;
}

int scan_all(struct tree_scan *scan)
{
    LIST_EACH (root, scan->tree->roots)
        LIST_PUSH(&scan->arena, scan->unread, {root->path});
    return finish(scan);
}

/* A new HEAD, say, gives a role to what the folder already held. */
static bool has_changed_its_kind(const struct tree_scan *scan, const struct unread_folder *folder,
                                 int dir)
{
    char held[FD_PATH_SIZE];
    if (!scan->watch)
        return false;
    int number =
        inotify_add_watch(scan->watch->events, fd_path(dir, held), IN_CREATE | IN_MASK_ADD);
    return number < 0 || (size_t)number >= scan->watch->capacity ||
           scan->watch->paths[number].is_git_dir != folder->place.is_git_dir;
}

int scan_path(struct tree_scan *scan, const char *path)
{
    const struct guarded_root *root = guarded_tree_root_of(scan->tree, path);
    struct unread_folder folder = {root->path};
    for (const char *rest = path + strlen(root->path); *rest;) {
        AUTO_FD int dir = open_folder(scan, folder.path);
        if (dir < 0)
            return finish(scan);
        place_enter(&folder.place, dir, folder.path);
        if (has_changed_its_kind(scan, &folder, dir))
            break;
        size_t length = strcspn(++rest, "/");
        struct guarded_file file = {dir, arena_strndup(&scan->arena, rest, length)};
        if (!visit(scan, &folder, &file))
            return finish(scan);
        folder = (struct unread_folder){file.path, place_beneath(&folder.place, &file)};
        rest += length;
    }
    LIST_PUSH(&scan->arena, scan->unread, folder);
    return finish(scan);
}
