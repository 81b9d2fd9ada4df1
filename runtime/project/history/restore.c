#include "runtime/project/history/restore.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/walk.h"
#include "base/text.h"

#define DRAFT_PREFIX ".sealcell-"

struct restoration {
    struct objects *objects;
    int root;
    const char *draft;
    struct arena arena;
    json_t *linked; /* by link group, the path of a file that has its content */
    struct git_trees git;
};

/* Where a row is. */
struct restore_place {
    int dir;
    const char *name;
};

typedef int row_action(struct restoration *restoration, const struct undo_row *row,
                       struct restore_place place);

static bool is_folder(const struct manifest_entry *entry)
{
    return entry && S_ISDIR(entry->mode);
}

static int open_parent(const struct restoration *restoration, const char *path)
{
    AUTO_BUFFER struct buffer parent = {0};
    buffer_append(&parent, path, (size_t)(path_basename(path) - path));
    return fd_open_resolving(restoration->root, parent.length ? parent.data : ".",
                             O_PATH | O_DIRECTORY, 0,
                             RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
}

static int set_mode(struct restore_place place, mode_t mode)
{
    return fchmodat(place.dir, place.name, mode & ALLPERMS, AT_SYMLINK_NOFOLLOW);
}

static bool is_shut(const struct manifest_entry *entry)
{
    return is_folder(entry) && (entry->mode & S_IRWXU) != S_IRWXU;
}

static int open_up(struct restoration *restoration, const struct undo_row *row,
                   struct restore_place place)
{
    (void)restoration;
    return row->leads_to_work && is_shut(row->now) ? set_mode(place, row->now->mode | S_IRWXU) : 0;
}

/* What was saved in an editor a moment ago is in no checkpoint, so it must not be replaced. */
static int check_is_as_seen(const struct manifest_entry *seen, struct restore_place place)
{
    struct stat status;
    if (fstatat(place.dir, place.name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    errno = ESTALE;
    if (!seen)
        return -1;
    if (S_ISDIR(seen->mode) || manifest_left_out(seen))
        return 0;
    return (uint64_t)status.st_size == seen->size &&
                   status.st_mtim.tv_sec == seen->modified.tv_sec &&
                   status.st_mtim.tv_nsec == seen->modified.tv_nsec
               ? 0
               : -1;
}

static bool must_go_first(const struct undo_row *row)
{
    return row->now && (!row->wanted || is_folder(row->now) != is_folder(row->wanted));
}

static int remove_unwanted(struct restoration *restoration, const struct undo_row *row,
                           struct restore_place place)
{
    (void)restoration;
    if (!must_go_first(row))
        return 0;
    if (check_is_as_seen(row->now, place) < 0)
        return -1;
    int flags = is_folder(row->now) ? AT_REMOVEDIR : 0;
    return unlinkat(place.dir, place.name, flags) == 0 || errno == ENOENT ? 0 : -1;
}

/* Root gives `made` the owner of the file that it replaces, or else that of its folder. */
static int give_owner(struct restore_place place, const char *made)
{
    struct stat model;
    if (geteuid() != 0)
        return 0;
    bool replaces =
        made != place.name && fstatat(place.dir, place.name, &model, AT_SYMLINK_NOFOLLOW) == 0;
    if (!replaces && fstat(place.dir, &model) < 0)
        return -1;
    return fchownat(place.dir, made, model.st_uid, model.st_gid, AT_SYMLINK_NOFOLLOW);
}

static const char *group_of(struct restoration *restoration, const struct manifest_entry *entry)
{
    return arena_printf(&restoration->arena, "%" PRIx64, entry->link_group);
}

static bool draft_hard_link(struct restoration *restoration, const struct manifest_entry *entry,
                            int dir)
{
    if (!entry->link_group)
        return false;
    const char *other =
        json_string_value(json_object_get(restoration->linked, group_of(restoration, entry)));
    AUTO_FD int from = other ? open_parent(restoration, other) : -1;
    return from >= 0 && linkat(from, path_basename(other), dir, restoration->draft, 0) == 0;
}

static int draft_content(const struct restoration *restoration, const struct manifest_entry *entry,
                         int dir)
{
    if (S_ISLNK(entry->mode)) {
        AUTO_BUFFER struct buffer text = {0};
        if (manifest_read_content(restoration->objects, entry, PATH_MAX, &text) < 0)
            return -1;
        return symlinkat(buffer_text(&text), dir, restoration->draft);
    }
    AUTO_FD int file =
        openat(dir, restoration->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0 || manifest_copy_content(restoration->objects, entry, file) < 0 ||
        fchmod(file, entry->mode & ACCESSPERMS) < 0)
        return -1;
    return close(fd_take(&file));
}

static void offer_for_links(struct restoration *restoration, const struct manifest_entry *entry)
{
    if (entry->link_group)
        json_object_set_new(restoration->linked, group_of(restoration, entry),
                            json_string_nocheck(entry->path));
}

static int put_file(struct restoration *restoration, const struct undo_row *row,
                    struct restore_place place)
{
    const struct manifest_entry *entry = row->wanted;
    const struct timespec times[] = {{.tv_nsec = UTIME_NOW}, entry->modified};
    const char *draft = restoration->draft;
    bool is_drafted =
        draft_hard_link(restoration, entry, place.dir) ||
        (draft_content(restoration, entry, place.dir) == 0 && give_owner(place, draft) == 0 &&
         utimensat(place.dir, draft, times, AT_SYMLINK_NOFOLLOW) == 0);
    if (is_drafted && check_is_as_seen(must_go_first(row) ? NULL : row->now, place) == 0 &&
        renameat(place.dir, draft, place.dir, place.name) == 0) {
        offer_for_links(restoration, entry);
        return 0;
    }
    int saved = errno;
    unlinkat(place.dir, draft, 0);
    errno = saved;
    return -1;
}

static int put_wanted(struct restoration *restoration, const struct undo_row *row,
                      struct restore_place place)
{
    if (!row->wanted || row->wanted == row->now)
        return 0;
    if (!is_folder(row->wanted))
        return put_file(restoration, row, place);
    if (is_folder(row->now))
        return 0;
    return mkdirat(place.dir, place.name, S_IRWXU) < 0 ? -1 : give_owner(place, place.name);
}

/*
 * A file that git tracks gets the present time, as from `git checkout`: otherwise a build would
 * take what was made from the undone version for up to date.
 */
static int finish(struct restoration *restoration, const struct undo_row *row,
                  struct restore_place place)
{
    if (is_folder(row->wanted))
        return row->wanted != row->now || is_shut(row->now) ? set_mode(place, row->wanted->mode)
                                                            : 0;
    if (row->wanted && git_trees_track(&restoration->git, row->path, row->path))
        return utimensat(place.dir, place.name, NULL, AT_SYMLINK_NOFOLLOW);
    return 0;
}

static int explain(const char *path, struct error *err)
{
    if (errno == EBADMSG)
        return error_coded(err, ERROR_WORKSPACE_DAMAGED, "the stored copy of '%.500s' is damaged",
                           path);
    if (errno == ESTALE)
        return error_set(err, "'%.500s' was changed during the undo", path);
    return error_errno(err, "cannot put '%.500s' back", path);
}

static int for_each_row(struct restoration *restoration, const struct undo_plan *plan,
                        row_action *action, bool goes_backwards, struct error *err)
{
    for (size_t i = 0; i < plan->rows.count; i++) {
        const struct undo_row *row =
            &plan->rows.items[goes_backwards ? plan->rows.count - 1 - i : i];
        bool exists = action == open_up || action == remove_unwanted ? row->now : row->wanted;
        if (!exists || (row->wanted == row->now && !row->leads_to_work))
            continue;
        AUTO_FD int dir = open_parent(restoration, row->path);
        if (dir < 0 ||
            action(restoration, row, (struct restore_place){dir, path_basename(row->path)}) < 0)
            return explain(row->path, err);
    }
    return 0;
}

int restore_tree(const struct undo_plan *plan, struct objects *objects, const char *project,
                 const char *undo, struct error *err)
{
    AUTO_FD int root = project_open_root(project);
    if (root < 0)
        return error_errno(err, "cannot open %s", project);
    AUTO_JSON *linked = json_object();
    struct restoration restoration = {objects, root, .linked = linked};
    restoration.draft = arena_printf(&restoration.arena, DRAFT_PREFIX "%s", undo);
    LIST_EACH (row, plan->rows)
        if (row->before && row->now && row->wanted == row->now &&
            row->before->mode == row->now->mode &&
            text_equal(row->before->sha256, row->now->sha256))
            offer_for_links(&restoration, row->before);
    bool is_done = for_each_row(&restoration, plan, open_up, false, err) == 0 &&
                   for_each_row(&restoration, plan, remove_unwanted, true, err) == 0 &&
                   for_each_row(&restoration, plan, put_wanted, false, err) == 0;
    git_trees_open_on_host(&restoration.git, project);
    is_done = is_done && for_each_row(&restoration, plan, finish, true, err) == 0;
    git_trees_close(&restoration.git);
    arena_free(&restoration.arena);
    return is_done ? 0 : -1;
}

void restore_remove_draft(const char *project, const char *undo)
{
    AUTO_FD int root = project_open_root(project);
    AUTO_WALK struct walk walk;
    walk_begin(&walk, WALK_UNSORTED, root, ".");
    do {
        if (text_starts_with(walk.name, DRAFT_PREFIX) &&
            text_equal(walk.name + strlen(DRAFT_PREFIX), undo))
            unlinkat(walk.dir, walk.name, 0);
        else if ((walk.type == DT_DIR || walk.type == DT_UNKNOWN) && walk.depth <= MAX_WALKED_DEPTH)
            walk_enter(&walk, walk_open_dir(&walk));
    } while (walk_next_in_tree(&walk) > 0);
}
