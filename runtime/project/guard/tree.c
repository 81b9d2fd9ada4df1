#include "runtime/project/guard/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/openat2.h>
#include <signal.h>
#include <string.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"
#include "compiler/policy/pattern.h"
#include "runtime/project/guard/git_config.h"
#include "runtime/project/guard/rules.h"

void guarded_tree_free(struct guarded_tree *tree)
{
    LIST_EACH (root, tree->roots)
        fd_close(&root->dir);
    arena_free(&tree->arena);
    *tree = (struct guarded_tree){0};
}

int guarded_tree_add_root(struct guarded_tree *tree, const char *path, struct error *err)
{
    int dir = fd_open_resolving(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS);
    if (dir < 0)
        return error_errno(err, "cannot open %s", path);
    LIST_PUSH(&tree->arena, tree->roots, {arena_strdup(&tree->arena, path), dir});
    return 0;
}

const struct guarded_root *guarded_tree_root_of(const struct guarded_tree *tree, const char *path)
{
    LIST_EACH (root, tree->roots)
        if (path_is_within(path, root->path))
            return root;
    return NULL;
}

static const char *beneath(const struct guarded_root *root, const char *path)
{
    const char *rest = path + strlen(root->path);
    return *rest ? rest + 1 : ".";
}

const char *guarded_tree_shown(const struct guarded_tree *tree, const char *path)
{
    return path_is_within(path, tree->roots.items->path) ? beneath(tree->roots.items, path) : path;
}

/* Or else a repository at any allowed name would give the host's `git status` a program to run. */
static bool stops_pattern(const struct guarded_tree *tree, const char *folder, const char *pattern)
{
    AUTO_FD int dir = guarded_tree_open(tree, folder, O_PATH | O_DIRECTORY);
    bool names_a_git_dir = fnmatch("*.git", pattern, FNM_LEADING_DIR) == 0;
    return guarded_tree_has_checkout(tree, folder) ||
           (!names_a_git_dir && dir >= 0 && dir_is_git_dir(dir));
}

/* An earlier task can point a .git file at a name that only a later one is allowed. */
static bool redirects_a_repository(const struct guarded_tree *tree, const char *path)
{
    struct stat status;
    LIST_EACH (named, tree->named)
        if ((*named)[strlen(*named) - 1] == '/' && path_is_within(*named, path))
            return lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
    return false;
}

bool guarded_tree_allows(const struct guarded_tree *tree, const char *path)
{
    AUTO_ARENA struct arena arena = {0};
    const char *shown = guarded_tree_shown(tree, path);
    LIST_EACH (pattern, tree->allowed) {
        if (*shown == '/' || !pattern_matches_or_holds(*pattern, shown))
            continue;
        const char *at = path;
        do {
            if (pattern_matches(*pattern, guarded_tree_shown(tree, at)))
                return !redirects_a_repository(tree, path);
            at = path_parent(&arena, at);
        } while (path_is_within(at, tree->roots.items->path) && !stops_pattern(tree, at, *pattern));
    }
    return false;
}

bool guarded_tree_has_checkout(const struct guarded_tree *tree, const char *folder)
{
    struct stat status;
    AUTO_FD int dir = guarded_tree_open(tree, folder, O_PATH | O_DIRECTORY);
    return dir >= 0 && fstatat(dir, ".git", &status, AT_SYMLINK_NOFOLLOW) == 0;
}

int guarded_tree_open(const struct guarded_tree *tree, const char *path, int flags)
{
    const struct guarded_root *root = guarded_tree_root_of(tree, path);
    if (!root) {
        errno = EXDEV;
        return -1;
    }
    /* Looking "." up would take a permission that the task can remove. */
    if (text_equal(path, root->path) && (flags & O_PATH))
        return fcntl(root->dir, F_DUPFD_CLOEXEC, 0);
    return fd_open_resolving(root->dir, beneath(root, path), flags, 0,
                             RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
}

struct known_path *guarded_tree_find(const struct guarded_tree *tree, const char *path,
                                     enum known_kind kind)
{
    LIST_EACH (known, tree->known)
        if (known->kind == kind && text_equal(known->path, path))
            return known;
    return NULL;
}

static json_t *texts_to_json(const string_list *texts)
{
    json_t *array = json_array();
    LIST_EACH (text, *texts)
        json_array_append_new(array, json_text(*text));
    return array;
}

json_t *guarded_tree_to_json(const struct guarded_tree *tree)
{
    json_t *roots = json_array(), *paths = json_array();
    LIST_EACH (root, tree->roots)
        json_array_append_new(roots, json_text(root->path));
    LIST_EACH (known, tree->known)
        json_array_append_new(
            paths, json_pack("{s:o, s:i, s:I, s:I, s:o}", "path", json_text(known->path), "kind",
                             (int)known->kind, "inode", (json_int_t)known->identity.number, "birth",
                             (json_int_t)known->identity.birth, "text", json_text(known->text)));
    return json_pack("{s:o, s:o, s:o, s:o, s:o}", "roots", roots, "allowed",
                     texts_to_json(&tree->allowed), "named", texts_to_json(&tree->named),
                     "named_in_checkouts", texts_to_json(&tree->named_in_checkouts), "known",
                     paths);
}

static const char *text_from_json(struct arena *arena, const json_t *value)
{
    AUTO_BUFFER struct buffer text = {0};
    json_bytes_decode(value, &text);
    return arena_strdup(arena, buffer_text(&text));
}

static string_list texts_from_json(struct arena *arena, const json_t *array)
{
    string_list texts = {0};
    for (size_t i = 0; i < json_array_size(array); i++)
        LIST_PUSH(arena, texts, text_from_json(arena, json_array_get(array, i)));
    return texts;
}

int guarded_tree_from_json(struct guarded_tree *tree, const json_t *saved, struct error *err)
{
    struct arena *arena = &tree->arena;
    const json_t *paths = json_object_get(saved, "known");
    const string_list roots = texts_from_json(arena, json_object_get(saved, "roots"));
    if (roots.count == 0)
        return error_set(err, "the list of the project's protected files is damaged");
    LIST_EACH (root, roots)
        if (guarded_tree_add_root(tree, *root, err) < 0 &&
            (root == roots.items || err->errnum != ENOENT))
            return -1;
    tree->allowed = texts_from_json(arena, json_object_get(saved, "allowed"));
    tree->named = texts_from_json(arena, json_object_get(saved, "named"));
    tree->named_in_checkouts = texts_from_json(arena, json_object_get(saved, "named_in_checkouts"));
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const json_t *known = json_array_get(paths, i);
        LIST_PUSH(arena, tree->known,
                  {text_from_json(arena, json_object_get(known, "path")),
                   (enum known_kind)json_get_integer(known, "kind"),
                   {json_get_integer(known, "inode"), json_get_integer(known, "birth")},
                   text_from_json(arena, json_object_get(known, "text"))});
    }
    return 0;
}

int inode_identify(int dir, const char *name, struct inode_identity *out)
{
    struct statx status;
    if (statx(dir, name, AT_SYMLINK_NOFOLLOW, STATX_INO | STATX_BTIME, &status) < 0)
        return -1;
    uint64_t birth = (uint64_t)status.stx_btime.tv_sec * 1000000000 + status.stx_btime.tv_nsec;
    *out = (struct inode_identity){(int64_t)status.stx_ino,
                                   status.stx_mask & STATX_BTIME ? (int64_t)birth : 0};
    return 0;
}

bool inode_is_same(struct inode_identity left, struct inode_identity right)
{
    return left.number == right.number && left.birth == right.birth;
}

int read_regular_file(int dir, const char *name, int flags, struct buffer *out, struct stat *status)
{
    struct stat own;
    status = status ? status : &own;
    AUTO_FD int fd = openat(dir, name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | flags);
    if (fd < 0 || fstat(fd, status) < 0)
        return -1;
    if (!S_ISREG(status->st_mode)) {
        errno = EINVAL;
        return -1;
    }
    return fd_read_all(fd, MAX_GIT_CONFIG_SIZE, out);
}

bool file_has_writer(int fd)
{
    /* Whoever opens the file meanwhile breaks the lease, and the default signal for that is fatal.
     */
    if (fcntl(fd, F_SETSIG, SIGURG) < 0)
        return false;
    if (fcntl(fd, F_SETLEASE, F_RDLCK) < 0)
        return errno == EAGAIN;
    fcntl(fd, F_SETLEASE, F_UNLCK);
    return false;
}
