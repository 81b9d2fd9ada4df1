/*
 * The nearest repository counts, even one above the folder if it has the same owner. A split or
 * damaged index tracks nothing, nor does one past MAX_BYTES_OF_INDEXES in all. So every file that
 * looks like a secret is then withheld, as in an archive without an index.
 */
#include "runtime/files/git_trees.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"
#include "runtime/files/input_copy.h"

#define GITDIR_PREFIX "gitdir: "

enum {
    MAX_BYTES_OF_INDEXES = 256 * 1024 * 1024
};

struct git_tree {
    const char *top, *git_dir; /* from the root; `top` is empty or ends in a slash */
    struct buffer bytes;
    struct stat status;
    struct git_index index;
    bool has_changed;
};

void git_trees_open(struct git_trees *trees, int dir)
{
    *trees = (struct git_trees){fcntl(dir, F_DUPFD_CLOEXEC, 0), "", .known = json_object(),
                                .room = MAX_BYTES_OF_INDEXES};
}

void git_trees_open_on_host(struct git_trees *trees, const char *path)
{
    char resolved[PATH_MAX];
    struct stat status;
    bool is_found = realpath(path, resolved) && stat(resolved, &status) == 0;
    AUTO_FD int root = is_found ? open("/", O_PATH | O_CLOEXEC) : -1;
    git_trees_open(trees, root);
    if (!is_found)
        return;
    trees->base = resolved[1] ? arena_printf(&trees->arena, "%s/", resolved + 1) : "";
    trees->owner = status.st_uid;
}

void git_trees_close(struct git_trees *trees)
{
    if (!trees->known)
        return;
    LIST_EACH (tree, trees->trees)
        buffer_free(&(*tree)->bytes);
    fd_close(&trees->root);
    json_decref(trees->known);
    arena_free(&trees->arena);
    *trees = (struct git_trees){0};
}

static int open_inside(const struct git_trees *trees, const char *path, int flags)
{
    return fd_open_resolving(trees->root, path, flags, 0, RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS);
}

static int stat_inside(const struct git_trees *trees, const char *path, struct stat *status)
{
    AUTO_FD int found = open_inside(trees, path, O_PATH | O_NOFOLLOW);
    return found < 0 ? -1 : fstat(found, status);
}

/* The kernel's files, whose reading can have effects, claim to be empty. */
static int read_inside(struct git_trees *trees, const char *path, size_t cap, struct stat *status,
                       struct buffer *out)
{
    if (stat_inside(trees, path, status) < 0 || !S_ISREG(status->st_mode) || status->st_size == 0 ||
        (size_t)status->st_size > cap)
        return -1;
    AUTO_FD int file = open_inside(trees, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    return file < 0 ? -1 : fd_read_all(file, cap, out);
}

/* In a submodule or a linked worktree, .git is a file that says where the folder is. */
static const char *follow_git_file(struct git_trees *trees, const char *top, const char *dot_git)
{
    AUTO_BUFFER struct buffer text = {0};
    struct stat status;
    if (read_inside(trees, dot_git, PATH_MAX, &status, &text) < 0 ||
        !text_starts_with(buffer_text(&text), GITDIR_PREFIX))
        return dot_git;
    const char *target = text.data + strlen(GITDIR_PREFIX);
    return arena_printf(&trees->arena, "%s%.*s", *target == '/' ? "" : top,
                        (int)strcspn(target, "\r\n"), target);
}

static struct git_tree *load(struct git_trees *trees, const char *top)
{
    struct arena *arena = &trees->arena;
    const char *dot_git = arena_printf(arena, "%s.git", top);
    struct stat status;
    /* Anyone can make a /tmp/.git that claims to track other people's secrets. */
    if (stat_inside(trees, dot_git, &status) < 0 ||
        (strlen(top) < strlen(trees->base) && status.st_uid != trees->owner))
        return NULL;
    struct git_tree *tree = arena_alloc(arena, sizeof *tree);
    tree->top = arena_strdup(arena, top);
    tree->git_dir = follow_git_file(trees, top, dot_git);
    if (read_inside(trees, path_join(arena, tree->git_dir, "index"), trees->room, &tree->status,
                    &tree->bytes) < 0) {
        buffer_free(&tree->bytes);
        return tree;
    }
    trees->room -= tree->bytes.length;
    git_index_parse(arena, tree->bytes.data, tree->bytes.length, &trees->room, &tree->index);
    return tree;
}

static struct git_tree *tree_at(struct git_trees *trees, const char *top)
{
    json_t *position = json_object_get(trees->known, top);
    if (!position) {
        struct git_tree *tree = load(trees, top);
        position = tree ? json_integer((json_int_t)trees->trees.count) : json_null();
        json_object_set_new_nocheck(trees->known, top, position);
        if (tree)
            LIST_PUSH(&trees->arena, trees->trees, tree);
    }
    return json_is_null(position) ? NULL : trees->trees.items[json_integer_value(position)];
}

static struct git_tree *tree_above(struct git_trees *trees, const char *path)
{
    AUTO_BUFFER struct buffer top = {0};
    struct git_tree *tree = NULL;
    buffer_printf(&top, "%s%s", trees->base, path);
    while (!tree && top.length > 0) {
        const char *slash = memrchr(top.data, '/', top.length - 1);
        buffer_set_length(&top, slash ? (size_t)(slash - top.data) + 1 : 0);
        tree = tree_at(trees, top.data);
    }
    return tree;
}

static const char *name_in_tree(const struct git_trees *trees, const struct git_tree *tree,
                                const char *path, struct buffer *out)
{
    buffer_printf(out, "%s%s", trees->base, path);
    return out->data + strlen(tree->top);
}

bool git_trees_track(struct git_trees *trees, const char *top, const char *path)
{
    AUTO_BUFFER struct buffer text = {0};
    const struct git_tree *tree = tree_above(trees, top);
    if (!tree)
        return false;
    const char *name = name_in_tree(trees, tree, path, &text);
    size_t at = git_index_seek(&tree->index, name);
    if (at == tree->index.entries.count)
        return false;
    const struct git_index_entry *entry = &tree->index.entries.items[at];
    return text_equal(entry->path, name) && git_index_entry_is_added(entry) &&
           (!trees->confirm ||
            trees->confirm(trees->context, tree->git_dir, path,
                           git_index_entry_id(&tree->index, entry), tree->index.hash_size));
}

static void set_mark(struct git_tree *tree, struct git_index_entry *entry, bool is_marked)
{
    tree->has_changed |= git_index_entry_is_marked(entry) != is_marked;
    git_index_entry_mark(entry, is_marked);
}

bool git_trees_mark(struct git_trees *trees, const char *path)
{
    AUTO_BUFFER struct buffer text = {0};
    struct git_tree *tree = tree_above(trees, path);
    bool is_tracked = false;
    if (!tree)
        return false;
    const char *name = name_in_tree(trees, tree, path, &text);
    for (size_t at = git_index_seek(&tree->index, name); at < tree->index.entries.count; at++) {
        struct git_index_entry *entry = &tree->index.entries.items[at];
        if (!text_starts_with(entry->path, name))
            break;
        if (path_is_within(entry->path, name)) {
            set_mark(tree, entry, true);
            is_tracked = true;
        }
    }
    return is_tracked;
}

void git_trees_unmark_present(struct git_trees *trees, const char *path)
{
    struct git_tree *tree = tree_above(trees, path);
    struct stat status;
    if (!tree)
        return;
    LIST_EACH (entry, tree->index.entries)
        if (git_index_entry_is_marked(entry) &&
            stat_inside(trees, arena_printf(&trees->arena, "%s%s", tree->top, entry->path),
                        &status) == 0)
            set_mark(tree, entry, false);
}

/* The index keeps its time, by which git knows which files it must read again. */
static int save(const struct git_trees *trees, const struct git_tree *tree)
{
    AUTO_BUFFER struct buffer bytes = {0};
    git_index_format(&tree->index, &bytes);
    AUTO_FD int dir = open_inside(trees, tree->git_dir, O_PATH | O_DIRECTORY);
    if (dir < 0 || unlinkat(dir, "index", 0) < 0)
        return -1;
    AUTO_FD int file = input_create_file(dir, "index");
    if (file < 0 || fd_write_all(file, bytes.data, bytes.length) < 0)
        return -1;
    return input_copy_attributes(file, &tree->status);
}

/* Git cannot commit in a folder that is closed to writing, so that one needs no marks. */
int git_trees_save(struct git_trees *trees, struct error *err)
{
    LIST_EACH (tree, trees->trees)
        if ((*tree)->has_changed && save(trees, *tree) < 0 && errno != EACCES)
            return error_errno(err, "cannot note the withheld files in '%.500s/index'",
                               (*tree)->git_dir);
    return 0;
}
