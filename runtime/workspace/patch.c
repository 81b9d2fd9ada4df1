/*
 * The changed files reach git as a fast-import stream into an empty bare repository. None is ever a
 * file on the host, so a task's attributes and settings cannot steer git.
 */
#include "runtime/workspace/patch.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/ipc/spawn.h"

enum {
    GIT_TIMEOUT_MS = 60 * 60 * 1000
};

typedef LIST(const struct manifest_entry *) entry_list;

static unsigned git_mode(const struct manifest_entry *entry)
{
    return S_ISLNK(entry->mode) ? S_IFLNK : S_IFREG | (entry->mode & S_IXUSR ? 0755U : 0644U);
}

static bool is_spelling_of(const char *name, const char *reserved)
{
    if (strncasecmp(name, reserved, strlen(reserved)) != 0)
        return false;
    const char *rest = name + strlen(reserved);
    return strchr("/\\:", rest[strspn(rest, ". ")]);
}

/* `git apply` refuses a whole patch for one such path. */
static bool git_refuses(const struct manifest_entry *entry)
{
    for (const char *name = entry->path; *name; name += strspn(name, "/\\")) {
        if (is_spelling_of(name, ".git") || is_spelling_of(name, "git~1") ||
            (S_ISLNK(entry->mode) && is_spelling_of(name, ".gitmodules")))
            return true;
        name += strcspn(name, "/\\");
    }
    return false;
}

static const struct manifest_entry *next_file(const struct manifest *manifest, size_t *at)
{
    for (; *at < manifest->entries.count; ++*at)
        if (!S_ISDIR(manifest->entries.items[*at].mode))
            return &manifest->entries.items[*at];
    return NULL;
}

static void note_change(struct arena *arena, const struct manifest_entry *old,
                        const struct manifest_entry *new, entry_list sides[2], json_t *changes)
{
    if (old && new &&git_mode(old) == git_mode(new) && strcmp(old->sha256, new->sha256) == 0)
        return;
    bool in_patch = !(old && git_refuses(old)) && !(new &&git_refuses(new));
    const char *change = old && new ? "modified" : old ? "deleted" : "added";
    json_array_append_new(changes,
                          json_pack("{s:o, s:s, s:b}", "path", json_text((old ? old : new)->path),
                                    "change", change, "in_patch", in_patch));
    if (old && in_patch)
        LIST_PUSH(arena, sides[0], old);
    if (new &&in_patch)
        LIST_PUSH(arena, sides[1], new);
}

static void compare(struct arena *arena, const struct manifest *before,
                    const struct manifest *after, entry_list sides[2], json_t *changes)
{
    for (size_t left = 0, right = 0;;) {
        const struct manifest_entry *old = next_file(before, &left);
        const struct manifest_entry *new = next_file(after, &right);
        if (!old && !new)
            return;
        int order = !old ? 1 : !new ? -1 : path_compare(old->path, new->path);
        left += order <= 0;
        right += order >= 0;
        note_change(arena, order <= 0 ? old : NULL, order >= 0 ? new : NULL, sides, changes);
    }
}

static int write_commit(struct objects *objects, const char *branch, const entry_list *entries,
                        int stream)
{
    if (dprintf(stream, "commit refs/heads/%s\ncommitter sealcell <> 0 +0000\ndata 0\n", branch) <
        0)
        return -1;
    LIST_EACH (entry, *entries) {
        AUTO_BUFFER struct buffer quoted = {0};
        for (const char *byte = (*entry)->path; *byte; byte++)
            buffer_printf(&quoted, "\\%03o", (unsigned char)*byte);
        if (dprintf(stream, "M %o inline \"%s\"\ndata %" PRIu64 "\n", git_mode(*entry),
                    buffer_text(&quoted), (*entry)->size) < 0 ||
            manifest_copy_content(objects, *entry, stream) < 0)
            return -1;
    }
    return 0;
}

static int run_git(const char *repository, const char **words, int input, int output,
                   struct error *err)
{
    const char *variables[] = {"GIT_DIR=.", "GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1"};
    struct spawn git = {.argv = {words},
                        .variables = {variables, COUNT_OF(variables)},
                        .dir = repository,
                        .fds = {input, output, STDERR_FILENO},
                        .fd_count = 3};
    while (words[git.argv.count])
        git.argv.count++;
    if (spawn_run(git, GIT_TIMEOUT_MS, -1, NULL, err) == 0)
        return 0;
    if (err->errnum == ENOENT)
        error_remedy(err, "'workspace diff' needs git to be installed");
    return error_classify(err, ERROR_DIFF_FAILED);
}

static int write_patch(struct objects *objects, const entry_list sides[2], const char *repository,
                       int dir, struct error *err)
{
    const char *init[] = {"git", "init", "--quiet", "--bare", "--template=", NULL};
    const char *import[] = {"git", "-c", "core.compression=0", "fast-import", "--quiet", NULL};
    const char *diff[] = {"git", "diff-tree", "--binary", "before", "after", "--", NULL};
    AUTO_FD int stream = openat(dir, "stream", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    AUTO_FD int patch = openat(dir, "patch", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (stream < 0 || patch < 0 || write_commit(objects, "before", &sides[0], stream) < 0 ||
        write_commit(objects, "after", &sides[1], stream) < 0 || lseek(stream, 0, SEEK_SET) < 0) {
        error_errno(err, "cannot gather the changed files");
        return error_classify(err,
                              err->errnum == EBADMSG ? ERROR_WORKSPACE_DAMAGED : ERROR_DIFF_FAILED);
    }
    if (run_git(repository, init, -1, -1, err) < 0 ||
        run_git(repository, import, stream, -1, err) < 0 ||
        run_git(repository, diff, -1, patch, err) < 0)
        return -1;
    lseek(patch, 0, SEEK_SET);
    return fd_take(&patch);
}

int patch_make(struct workspace_store *store, unsigned from, unsigned to, json_t *changes,
               struct error *err)
{
    AUTO_MANIFEST struct manifest before = {0};
    AUTO_MANIFEST struct manifest after = {0};
    if (workspace_store_read_manifest(store, from, &before, err) < 0 ||
        workspace_store_read_manifest(store, to, &after, err) < 0)
        return -1;
    entry_list sides[2] = {0};
    compare(store->arena, &before, &after, sides, changes);
    struct temp_dir repository;
    if (workspace_store_make_scratch(store, &repository, err) < 0)
        return -1;
    int patch = write_patch(&store->objects, sides, repository.path, repository.fd, err);
    dir_store_delete(&store->workspaces, &repository, &(struct error){0});
    return patch;
}
