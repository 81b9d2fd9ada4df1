/*
 * A file that git ignores stays in a patch if it is tracked, is in the seed, or lies in a
 * repository whose index cannot be read, such as a split or SHA-256 one.
 */
#include "runtime/workspace/ignore.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/tree.h"
#include "base/text.h"
#include "runtime/workspace/git.h"

#define WORK_TREE "work"

/* What passes a cap hides nothing: its rules do not apply, or its files count as tracked. */
enum {
    MAX_RULE_BYTES = 16 << 20,
    MAX_INDEX_SIZE = 256 << 20,
    MAX_INDEXES = 256,
    MAX_PATH_LIST_SIZE = 1 << 30
};

struct matcher {
    struct arena *arena;
    struct objects *objects;
    const struct manifest *manifest;
    const struct temp_dir *repository;
};

/* For the regular file DIR/NAME, this is "DIR/", or "" at the top. NULL for any other entry. */
static const char *dir_holding(struct arena *arena, const struct manifest_entry *entry,
                               const char *name)
{
    if (!S_ISREG(entry->mode) || strlen(entry->path) < strlen(name))
        return NULL;
    size_t length = strlen(entry->path) - strlen(name);
    if (!text_equal(entry->path + length, name) || (length > 0 && entry->path[length - 1] != '/'))
        return NULL;
    return arena_strndup(arena, entry->path, length);
}

static int append_rules(const struct matcher *matcher, const struct manifest_entry *entry,
                        const char *dir)
{
    AUTO_BUFFER struct buffer rules = {0};
    const char *copy = arena_printf(matcher->arena, WORK_TREE "/%s.gitignore", dir);
    if (strlen(copy) >= PATH_MAX || strstr(copy, "/.git/"))
        return 0;
    if (manifest_read_content(matcher->objects, entry, MAX_RULE_BYTES, &rules) < 0 ||
        path_make_dirs(matcher->repository->fd, path_parent(matcher->arena, copy), 0700) < 0)
        return -1;
    buffer_putc(&rules, '\n');
    size_t mark = utf8_bom_length(rules.data, rules.length);
    AUTO_FD int file =
        openat(matcher->repository->fd, copy, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    return file < 0 ? -1 : fd_write_all(file, rules.data + mark, rules.length - mark);
}

/*
 * A repository's info/exclude becomes the first lines of its top .gitignore, where it has the same
 * meaning. That works for a repository in a subfolder too.
 */
static int copy_rules(const struct matcher *matcher, bool *has_rules)
{
    uint64_t room = MAX_RULE_BYTES;
    LIST_EACH (entry, matcher->manifest->entries) {
        const char *dir = dir_holding(matcher->arena, entry, ".git/info/exclude");
        dir = dir ? dir : dir_holding(matcher->arena, entry, ".gitignore");
        if (!dir || entry->size > room || text_starts_with(entry->path, ".gitignore/") ||
            strstr(entry->path, "/.gitignore/"))
            continue;
        room -= entry->size;
        *has_rules = true;
        if (append_rules(matcher, entry, dir) < 0)
            return -1;
    }
    return 0;
}

static int make_file(const struct matcher *matcher, const char *name)
{
    return openat(matcher->repository->fd, name, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
}

/* `out` gets the NUL-terminated paths that git prints. */
static int ask_git(const struct matcher *matcher, struct git_call call, struct buffer *out,
                   struct error *err)
{
    AUTO_FD int answer = call.output = make_file(matcher, "answer");
    if (answer < 0)
        return error_errno(err, "cannot hold git's answer");
    if (git_run(matcher->repository->path, call, err) < 0)
        return -1;
    lseek(answer, 0, SEEK_SET);
    return fd_read_named(answer, "git's answer", MAX_PATH_LIST_SIZE, out, err);
}

static int match(const struct matcher *matcher, json_t *paths, json_t *ignored, struct error *err)
{
    AUTO_BUFFER struct buffer asked = {0};
    AUTO_BUFFER struct buffer answer = {0};
    const char *path = NULL;
    const json_t *unused = NULL;
    /* "./" keeps a name such as ":(top)" from being read as a pathspec's magic. */
    json_object_foreach (paths, path, unused) {
        buffer_printf(&asked, "./%s", path);
        buffer_putc(&asked, '\0');
    }
    AUTO_FD int input = make_file(matcher, "asked");
    if (input < 0 || fd_write_all(input, asked.data, asked.length) < 0 ||
        lseek(input, 0, SEEK_SET) < 0)
        return error_errno(err, "cannot list the changed files");
    const struct git_call call = {
        GIT_WORDS("--work-tree", WORK_TREE, "check-ignore", "--no-index", "--stdin", "-z"), input,
        .may_find_nothing = true};
    if (ask_git(matcher, call, &answer, err) < 0)
        return -1;
    for (size_t at = 0; at < answer.length; at += strlen(answer.data + at) + 1)
        json_object_set_new_nocheck(ignored, answer.data + at + strlen("./"), json_true());
    return 0;
}

static bool drop_listed(const struct matcher *matcher, const struct manifest_entry *index,
                        const char *dir, json_t *ignored)
{
    AUTO_BUFFER struct buffer listed = {0};
    AUTO_FD int copy = make_file(matcher, "index");
    const struct git_call call = {GIT_WORDS("ls-files", "-z"), -1, .is_quiet = true};
    bool is_read = copy >= 0 && index->size <= MAX_INDEX_SIZE &&
                   manifest_copy_content(matcher->objects, index, copy) == 0 &&
                   ask_git(matcher, call, &listed, &(struct error){0}) == 0;
    unlinkat(matcher->repository->fd, "index", 0);
    for (size_t at = 0; at < listed.length; at += strlen(buffer_text(&listed) + at) + 1)
        json_object_del(ignored, arena_printf(matcher->arena, "%s%s", dir, listed.data + at));
    return is_read;
}

static void drop_beneath(const char *dir, json_t *ignored)
{
    const char *path = NULL;
    const json_t *unused = NULL;
    void *next = NULL;
    json_object_foreach_safe(ignored, next, path, unused) if (text_starts_with(path, dir))
        json_object_del(ignored, path);
}

static void drop_tracked(const struct matcher *matcher, json_t *ignored)
{
    size_t indexes = 0;
    LIST_EACH (entry, matcher->manifest->entries) {
        const char *dir = dir_holding(matcher->arena, entry, ".git/index");
        if (dir && json_object_size(ignored) > 0 &&
            (++indexes > MAX_INDEXES || !drop_listed(matcher, entry, dir, ignored)))
            drop_beneath(dir, ignored);
    }
}

json_t *ignore_select(struct objects *objects, const struct manifest *manifest, json_t *paths,
                      const struct temp_dir *repository, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_JSON *ignored = json_object();
    const struct matcher matcher = {&arena, objects, manifest, repository};
    bool has_rules = false;
    if (json_object_size(paths) == 0)
        return json_incref(ignored);
    if (tree_remove(path_join(&arena, repository->path, WORK_TREE), err) < 0)
        return NULL;
    if (mkdirat(repository->fd, WORK_TREE, 0700) < 0 || copy_rules(&matcher, &has_rules) < 0) {
        error_errno(err, "cannot read the ignore rules");
        return NULL;
    }
    if (has_rules && match(&matcher, paths, ignored, err) < 0)
        return NULL;
    drop_tracked(&matcher, ignored);
    return json_incref(ignored);
}
