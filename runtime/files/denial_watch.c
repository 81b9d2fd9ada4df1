#include "runtime/files/denial_watch.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/json.h"

enum {
    MAX_LISTED_PATHS = 100,
    MAX_LISTED_BYTES = 16 * 1024,
    MAX_READS = 256 /* in one go, which is more than a full queue takes */
};

/* One name on the way from the grant to the denied path. */
struct watched_name {
    const char *dir, *name; /* `dir` is reached through the grant's descriptor */
    int watch;              /* on `dir`; -1 while that is missing */
};

/* Inode numbers are soon used again. All zero for a missing file. */
struct file_identity {
    uint64_t inode;
    struct statx_timestamp birth;
};

struct watched_denial {
    const char *path;
    const char *held_path; /* the same, through the grant's descriptor */
    LIST(struct watched_name) names;
    struct file_identity identity; /* when the watch began */
    /* The workspace may be mounted on the way. It hides the rest until that folder is replaced. */
    bool is_under_workspace;
    size_t names_to_workspace;
    bool is_writable;
    bool is_in_project; /* then it is the spec's cover of this index */
    size_t cover_index;
    bool is_readable;   /* its cover only keeps the task from changing it */
    bool holds_denials; /* a read-only folder, whose masks go with its mount */
    bool has_changed, has_new_dir, has_failed;
    int64_t count;
};

/* The plan also covers sockets, which no rule denies. */
static bool is_withheld(const struct plan *plan, const char *path)
{
    LIST_EACH (withheld, plan->withheld)
        if (text_equal(*withheld, path))
            return true;
    return false;
}

static struct file_identity identify(const char *path)
{
    struct statx status;
    if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_INO | STATX_BTIME, &status) < 0)
        return (struct file_identity){0};
    return (struct file_identity){status.stx_ino, status.stx_btime};
}

static bool is_another_file(const struct watched_denial *denial)
{
    struct file_identity now = identify(denial->held_path), before = denial->identity;
    return now.inode != before.inode || now.birth.tv_sec != before.birth.tv_sec ||
           now.birth.tv_nsec != before.birth.tv_nsec;
}

static int add_watches(const struct denial_watch *watch, struct watched_denial *denial)
{
    LIST_EACH (name, denial->names) {
        name->watch =
            inotify_add_watch(watch->events, name->dir, IN_CREATE | IN_MOVED_TO | IN_ONLYDIR);
        if (name->watch < 0 && errno != ENOENT && errno != ENOTDIR)
            return -1;
    }
    return 0;
}

static int add_denial(struct denial_watch *watch, const struct plan *plan,
                      const struct grant *grant, const struct denied_path *denied)
{
    struct arena *arena = plan->arena;
    struct watched_denial denial = {
        .path = denied->path,
        .held_path =
            arena_printf(arena, "/proc/self/fd/%d", watch->grants.items[watch->grants.count - 1]),
        .is_writable = grant->rights & RIGHT_WRITE,
    };
    for (const char *at = denied->path + strlen(grant->path); *at == '/';) {
        const char *name = arena_strndup(arena, at + 1, strcspn(at + 1, "/"));
        LIST_PUSH(arena, denial.names, {denial.held_path, name});
        denial.held_path = path_join(arena, denial.held_path, name);
        at += 1 + strlen(name);
        if (!denial.is_under_workspace)
            denial.names_to_workspace = denial.names.count;
        denial.is_under_workspace = plan_workspace_covers(
            plan, arena_strndup(arena, denied->path, (size_t)(at - denied->path)));
    }
    if (add_watches(watch, &denial) < 0)
        return -1;
    denial.identity = identify(denial.held_path);
    /* It may have been made since the plan looked. */
    denial.has_changed =
        denied->is_missing && denial.identity.inode != 0 && !denial.is_under_workspace;
    LIST_PUSH(arena, watch->denials, denial);
    return 0;
}

static int hold_grant(struct denial_watch *watch, struct arena *arena, const struct grant *grant)
{
    if (watch->events < 0 && (watch->events = inotify_init1(IN_CLOEXEC | IN_NONBLOCK)) < 0)
        return -1;
    int dir = open(grant->path, O_PATH | O_CLOEXEC);
    if (dir >= 0)
        LIST_PUSH(arena, watch->grants, dir);
    return dir;
}

static int explain_failure(const char *path, struct error *err)
{
    bool is_at_limit = errno == EMFILE || errno == ENOSPC;
    error_errno(err, "cannot watch the path %s for changes", path);
    return is_at_limit ? error_remedy(err, "raise fs.inotify.max_user_instances and "
                                           "fs.inotify.max_user_watches")
                       : -1;
}

static bool holds_denials(const struct plan *plan, const char *path)
{
    LIST_EACH (withheld, plan->withheld)
        if (path_is_within(*withheld, path))
            return true;
    return false;
}

/* Inside a write grant, only a mount makes a path read-only. */
static int add_readonly_paths(struct denial_watch *watch, const struct plan *plan,
                              struct error *err)
{
    const char *held = "";
    LIST_EACH (part, plan->readonly) {
        const struct grant *grant = plan_grant_covering(plan, path_parent(plan->arena, part->path));
        if (!grant || !(grant->rights & RIGHT_WRITE) || !plan_rights_on(plan, part->path))
            continue;
        if ((!text_equal(grant->path, held) && hold_grant(watch, plan->arena, grant) < 0) ||
            add_denial(watch, plan, grant, &(struct denied_path){part->path}) < 0)
            return explain_failure(part->path, err);
        held = grant->path;
        struct watched_denial *added = &watch->denials.items[watch->denials.count - 1];
        added->is_readable = true;
        added->holds_denials = holds_denials(plan, part->path);
    }
    return 0;
}

int denial_watch_begin(struct denial_watch *watch, const struct plan *plan, struct error *err)
{
    const char *held = "";
    LIST_EACH (denied, plan->denied) {
        const struct grant *grant = plan_grant_covering(plan, denied->path);
        if (!plan_hides_only_by_mount(plan, denied->path) || !is_withheld(plan, denied->path))
            continue;
        if ((!text_equal(grant->path, held) && hold_grant(watch, plan->arena, grant) < 0) ||
            add_denial(watch, plan, grant, denied) < 0)
            return explain_failure(denied->path, err);
        held = grant->path;
    }
    return add_readonly_paths(watch, plan, err);
}

int denial_watch_add_covers(struct denial_watch *watch, const struct plan *plan,
                            const cover_list *covers, struct error *err)
{
    const char *held = "";
    LIST_EACH (cover, *covers) {
        const struct denied_path denied = {
            *cover->path == '/' ? cover->path : path_join(plan->arena, plan->project, cover->path)};
        const struct grant *grant =
            plan_grant_covering(plan, path_parent(plan->arena, denied.path));
        if (!grant)
            continue;
        if ((!text_equal(grant->path, held) && hold_grant(watch, plan->arena, grant) < 0) ||
            add_denial(watch, plan, grant, &denied) < 0)
            return explain_failure(denied.path, err);
        held = grant->path;
        struct watched_denial *added = &watch->denials.items[watch->denials.count - 1];
        added->is_in_project = true;
        added->is_readable = cover->kind != COVER_HIDDEN;
        added->cover_index = (size_t)(cover - covers->items);
    }
    return 0;
}

static void note_event(struct denial_watch *watch, const struct inotify_event *event)
{
    LIST_EACH (denial, watch->denials) {
        /* Events were lost, so a folder above may be new too. */
        if ((event->mask & IN_Q_OVERFLOW) && is_another_file(denial)) {
            denial->has_changed = true;
            denial->has_new_dir |= denial->names.count > 1;
        }
        for (size_t i = 0; event->len > 0 && i < denial->names.count; i++) {
            const struct watched_name *name = &denial->names.items[i];
            if (name->watch != event->wd || !text_equal(name->name, event->name) ||
                (denial->is_under_workspace && i >= denial->names_to_workspace))
                continue;
            denial->is_under_workspace = false;
            denial->has_changed = true;
            denial->has_new_dir |= i + 1 < denial->names.count;
        }
    }
}

static void read_events(struct denial_watch *watch)
{
    _Alignas(struct inotify_event) char bytes[32 * 1024];
    ssize_t length;
    for (int i = 0; i < MAX_READS && (length = read(watch->events, bytes, sizeof bytes)) > 0; i++) {
        for (const char *at = bytes; at < bytes + length;) {
            const struct inotify_event *event = (const void *)at;
            note_event(watch, event);
            at += sizeof *event + event->len;
        }
    }
}

static bool has_other_links(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink > 1;
}

/* 1 if the path was uncovered and is covered again, 0 if it needs no cover, or -1. */
static int cover(const struct denial_watch *watch, struct watched_denial *denial,
                 const struct backend *backend, struct sandbox *sandbox, struct error *err)
{
    struct stat status;
    if (add_watches(watch, denial) < 0)
        return error_errno(err, "its folder cannot be watched");
    if (lstat(denial->held_path, &status) < 0 && (errno == ENOENT || errno == ENOTDIR))
        return 0;
    if (denial->is_in_project)
        return backend->cover_again(sandbox, denial->cover_index, err);
    /* No mount pins the new folder, so the task could rename it, and the denied path with it. */
    if (denial->has_new_dir && denial->is_writable)
        return error_set(err, "a folder above it may be new too");
    if (denial->holds_denials)
        return error_set(err, "it holds a denied path");
    if (!backend->cover)
        return error_set(err, "this backend cannot change a running task's mounts");
    int covered = backend->cover(sandbox, denial->path, err);
    /* Only now, since the task can link to the file until it is covered. */
    if (covered > 0 && denial->is_readable && has_other_links(denial->held_path))
        return error_set(err, "it has another hard link, which may be writable");
    return covered;
}

int denial_watch_handle(struct denial_watch *watch, const struct backend *backend,
                        struct sandbox *sandbox, struct error *err)
{
    int result = 0;
    if (watch->events >= 0)
        read_events(watch);
    LIST_EACH (denial, watch->denials) {
        if (!denial->has_changed)
            continue;
        struct error cause;
        int covered = cover(watch, denial, backend, sandbox, &cause);
        denial->has_changed = false;
        denial->count += covered != 0;
        denial->has_failed |= covered < 0;
        if (covered < 0)
            result = error_coded(err, ERROR_CANNOT_ENFORCE,
                                 "the task was ended, because the %s path %.500s was replaced "
                                 "and cannot be covered again: %.300s",
                                 denial->is_readable ? "protected" : "denied", denial->path,
                                 cause.message);
    }
    return result;
}

json_t *denial_watch_to_json(const struct denial_watch *watch)
{
    json_t *list = NULL;
    size_t bytes = 0;
    LIST_EACH (denial, watch->denials) {
        /* A project's guard judges what was written to a protected file meanwhile. */
        if (denial->count == 0 ||
            (denial->is_in_project && denial->is_readable && !denial->has_failed))
            continue;
        if (json_array_size(list) == MAX_LISTED_PATHS ||
            (bytes += strlen(denial->path)) > MAX_LISTED_BYTES)
            break;
        list = list ? list : json_array();
        json_array_append_new(list, json_pack("{s:o, s:I, s:b}", "path", json_message(denial->path),
                                              "count", (json_int_t)denial->count, "covered_again",
                                              !denial->has_failed));
    }
    return list;
}

void denial_watch_free(struct denial_watch *watch)
{
    fd_close(&watch->events);
    LIST_EACH (dir, watch->grants)
        fd_close(dir);
}
