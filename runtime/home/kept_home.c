/*
 * Grants beneath the user's home are linked into a kept home, unless the task has used the name.
 * The file .sealcell-links lists those links, so that stale ones can be removed.
 */
#include "runtime/home/kept_home.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/fs/tree.h"
#include "base/text.h"
#include "compiler/plan/environment.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/agent.h"
#include "compiler/policy/path_search.h"

/* The links that the last task was given, each followed by a NUL. */
#define LINK_LIST ".sealcell-links"
#define TEMP_NAME ".sealcell-XXXXXXXX"

enum {
    MAX_LINK_LIST_SIZE = 1024 * 1024,
    NAME_SHOWN = 40,
    DIGITS_SHOWN = 32
};

struct home_dir {
    struct arena *arena;
    int fd;
    struct stat status;
};

const char *kept_homes_dir(struct arena *arena)
{
    const char *chosen = getenv("XDG_DATA_HOME");
    return chosen && *chosen == '/' ? path_join(arena, chosen, "sealcell/homes")
                                    : expand_home(arena, "~/.local/share/sealcell/homes");
}

/* The project's name is only for people. The digest of its path tells projects apart. */
const char *kept_home_for_agent(struct arena *arena, const char *project, const char *agent)
{
    const char *homes = kept_homes_dir(arena);
    char *name = arena_printf(arena, "%.*s", NAME_SHOWN, path_basename(project));
    char sha256[SHA256_HEX_SIZE];
    for (char *at = name; *at; at++)
        *at = isalnum((unsigned char)*at) || *at == '-' ? *at : '_';
    sha256_hex(project, strlen(project), sha256);
    return homes ? arena_printf(arena, "%s/%s-%.*s/%s", homes, name, DIGITS_SHOWN, sha256, agent)
                 : NULL;
}

int kept_home_create(struct arena *arena, const char *path, const char *project, struct error *err)
{
    const char *real = resolve_existing_part(arena, path), *own = caller_home(arena);
    struct stat status;
    if (own && path_is_within(resolve_existing_part(arena, own), real))
        return error_set(err, "%s holds your own settings, which the task could then change", path);
    if (project && (path_is_within(real, project) || path_is_within(project, real)))
        return error_set(err, "%s overlaps the project; keep the two apart", path);
    if (path_make_dirs(AT_FDCWD, path, 0700) < 0 || stat(path, &status) < 0)
        return error_errno(err, "cannot create %s", path);
    return S_ISDIR(status.st_mode) ? 0 : error_set(err, "%s is not a folder", path);
}

/* The lock is on the folder itself, since a task could replace any file in it. */
static int lock_home(const char *path, int *lock, struct error *err)
{
    *lock = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (*lock >= 0 && flock(*lock, LOCK_EX | LOCK_NB) == 0)
        return 0;
    if (errno != EWOULDBLOCK)
        return error_errno(err, "cannot lock the task's home %s", path);
    return error_coded(err, ERROR_WORKSPACE_BUSY, "another task has %s as its home", path);
}

int kept_home_lock(const struct plan *plan, int *lock, struct error *err)
{
    if (!plan->policy->kept_home || lock_home(plan->policy->kept_home, lock, err) == 0)
        return 0;
    return err->code == ERROR_WORKSPACE_BUSY
               ? error_remedy(err, "wait for it, or name another folder")
               : -1;
}

/* A home that a task has made unreadable cannot be locked, and must still go. */
int kept_home_remove(const char *path, struct error *err)
{
    AUTO_FD int lock = -1;
    struct error cause = {0};
    if (lock_home(path, &lock, &cause) == 0 || cause.code != ERROR_WORKSPACE_BUSY)
        return tree_remove(path, err);
    *err = cause;
    return error_remedy(err, "end that task first");
}

/* The task's user stands for the folder's owner, who need not be root's caller. */
static int give_to_owner(const struct home_dir *home, int dir, const char *name)
{
    if (home->status.st_uid == geteuid())
        return 0;
    return fchownat(dir, name, home->status.st_uid, home->status.st_gid,
                    AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
}

/* Opens the folder that holds `path`, which is relative and clean. */
static int open_parent(const struct home_dir *home, const char *path, bool creates)
{
    AUTO_FD int dir = fd_open_dir(home->fd, ".");
    char *rest = arena_strdup(home->arena, path);
    for (const char *name; dir >= 0 && (name = strsep(&rest, "/")) && rest;) {
        AUTO_FD int above = fd_take(&dir);
        bool is_new = creates && mkdirat(above, name, 0700) == 0;
        if (creates && !is_new && errno != EEXIST)
            return -1;
        dir = fd_open_dir(above, name);
        if (dir >= 0 && is_new && give_to_owner(home, dir, "") < 0)
            return -1;
    }
    return fd_take(&dir);
}

/* What a task has put in the way stays. It only keeps that task's successors from the file. */
static bool is_tasks_doing(void)
{
    return errno == EEXIST || errno == ELOOP || errno == ENOTDIR || errno == EACCES ||
           errno == EISDIR;
}

static int write_file(const struct home_dir *home, const char *path, const struct buffer *text,
                      bool replaces)
{
    const char *name = path_basename(path);
    AUTO_FD int dir = open_parent(home, path, true);
    if (dir >= 0 && !replaces && faccessat(dir, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        return 0;
    const struct publish_options options = {TEMP_NAME, .no_replace = !replaces};
    AUTO_PENDING_FILE struct pending_file file = PENDING_FILE_NONE;
    if (dir < 0 || publish_begin(&file, dir, name, options) < 0 ||
        fd_write_all(file.fd, buffer_text(text), text->length) < 0 ||
        give_to_owner(home, file.fd, "") < 0 || publish_commit(&file) < 0)
        return is_tasks_doing() ? 0 : -1;
    return 0;
}

static void read_link_list(const struct home_dir *home, struct buffer *list)
{
    struct stat status;
    AUTO_FD int file =
        openat(home->fd, LINK_LIST, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (file < 0 || fstat(file, &status) < 0 || !S_ISREG(status.st_mode) ||
        fd_read_all(file, MAX_LINK_LIST_SIZE, list) < 0)
        buffer_free(list);
}

/* A link to what is no longer granted would keep a tool from making its own folder there. */
static void remove_if_stale(const struct home_dir *home, const struct plan_home *wanted,
                            const char *listed)
{
    const char *path = path_clean_relative(home->arena, listed);
    if (!path || !*path)
        return;
    char target[PATH_MAX] = "";
    AUTO_FD int dir = open_parent(home, path, false);
    if (dir < 0 || readlinkat(dir, path_basename(path), target, sizeof target - 1) < 0)
        return;
    const struct alias *link = PATH_LIST_COVERING(wanted->links, path);
    if (!link || !text_equal(link->path, path) || !text_equal(link->target, target))
        unlinkat(dir, path_basename(path), 0);
}

static int make_links(const struct home_dir *home, const struct plan_home *wanted)
{
    AUTO_BUFFER struct buffer old = {0};
    AUTO_BUFFER struct buffer list = {0};
    read_link_list(home, &old);
    for (size_t at = 0; at < old.length; at += strlen(old.data + at) + 1)
        remove_if_stale(home, wanted, old.data + at);
    LIST_EACH (link, wanted->links)
        buffer_append(&list, link->path, strlen(link->path) + 1);
    bool is_same =
        old.length == list.length && memcmp(buffer_text(&old), buffer_text(&list), old.length) == 0;
    if (!is_same && write_file(home, LINK_LIST, &list, true) < 0)
        return -1;
    LIST_EACH (link, wanted->links) {
        AUTO_FD int dir = open_parent(home, link->path, true);
        if ((dir < 0 || symlinkat(link->target, dir, path_basename(link->path)) < 0) &&
            !is_tasks_doing())
            return -1;
    }
    return 0;
}

int kept_home_prepare(const struct sandbox_spec *spec, struct error *err)
{
    const struct plan *plan = spec->plan;
    if (!plan->policy->kept_home)
        return 0;
    if (!plan->home.path || !(plan_rights_on(plan, plan->home.path) & RIGHT_WRITE))
        return error_coded(err, ERROR_INVALID_USAGE,
                           "the task cannot have %s as its home: that is denied or read-only",
                           plan->policy->kept_home);
    AUTO_FD int fd = fd_open_resolving(AT_FDCWD, plan->home.path, O_RDONLY | O_DIRECTORY, 0,
                                       RESOLVE_NO_SYMLINKS);
    struct home_dir home = {plan->arena, fd};
    if (fd < 0 || fstat(fd, &home.status) < 0 || make_links(&home, &plan->home) < 0)
        return error_errno(err, "cannot prepare the task's home %s", plan->home.path);
    if (!plan->policy->agent)
        return 0;
    char **environment = plan_environment(plan, plan->project ? plan->project : ROOTFS_WORKSPACE,
                                          ROOTFS_TMP, &spec->variables);
    LIST_EACH (file, plan->policy->agent->files) {
        AUTO_BUFFER struct buffer text = {0};
        if (agent_text_expand(file->text, environment, &text) == EXPANSION_DONE &&
            write_file(&home, file->path, &text, false) < 0)
            return error_errno(err, "cannot write %s in the task's home %s", file->path,
                               plan->home.path);
    }
    return 0;
}
