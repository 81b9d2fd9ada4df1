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
#include <sys/param.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/room.h"
#include "runtime/workspace/git.h"
#include "runtime/workspace/ignore.h"

/* git holds each file in memory, holes included, and `git apply` reads no patch over 1 GiB. */
#define MAX_FILE_SIZE (UINT64_C(512) << 20)
#define MAX_TOTAL_SIZE (UINT64_C(2) << 30)

enum {
    MAX_JSON_PATCH_SIZE = 64 << 20
};

enum patch_side {
    BEFORE,
    AFTER,
    SIDES
};

typedef LIST(const struct manifest_entry *) entry_list;

/* Two folders, or two other entries, of one path. One may be NULL. */
struct path_change {
    const struct manifest_entry *sides[SIDES];
    const char *key; /* the path as ignore_select takes it */
    bool is_empty_dir;
};

struct patch_draft {
    struct arena *arena;
    const struct patch_request *request;
    struct manifest seed, manifests[SIDES];
    LIST(struct path_change) differences;
    json_t *ignored[SIDES];
    entry_list in_patch[SIDES];
    uint64_t patch_bytes;
};

static void draft_free(struct patch_draft *draft)
{
    manifest_free(&draft->seed);
    for (int side = BEFORE; side < SIDES; side++) {
        manifest_free(&draft->manifests[side]);
        json_decref(draft->ignored[side]);
    }
}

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

static bool is_empty_dir(const struct manifest *manifest, const struct manifest_entry *entry)
{
    return S_ISDIR(entry->mode) &&
           (entry + 1 == manifest->entries.items + manifest->entries.count ||
            !path_is_within(entry[1].path, entry->path));
}

static bool git_sees_change(const struct manifest_entry *before, const struct manifest_entry *after)
{
    if (S_ISDIR((before ? before : after)->mode))
        return false;
    return !before || !after || git_mode(before) != git_mode(after) ||
           strcmp(before->sha256, after->sha256) != 0;
}

/* The group's write bit is left to the umask of whoever applies the patch. */
static bool loses_mode(const struct manifest_entry *before, const struct manifest_entry *after)
{
    if (!after || S_ISLNK(after->mode) || (before && before->mode == after->mode))
        return false;
    return (before && git_mode(before) == git_mode(after)) ||
           (after->mode & ALLPERMS & ~(mode_t)S_IWGRP) != (git_mode(after) & ALLPERMS);
}

static bool loses_hard_link(const struct manifest_entry *before, const struct manifest_entry *after)
{
    return after && after->link_group &&
           (git_sees_change(before, after) || !before || !before->link_group);
}

static void add_difference(struct patch_draft *draft, const struct manifest_entry *before,
                           const struct manifest_entry *after)
{
    const struct manifest_entry *entry = after ? after : before;
    bool is_empty =
        !(before && after) && is_empty_dir(&draft->manifests[after ? AFTER : BEFORE], entry);
    if (!is_empty && !git_sees_change(before, after) && !loses_mode(before, after) &&
        !loses_hard_link(before, after))
        return;
    const char *key =
        S_ISDIR(entry->mode) ? arena_printf(draft->arena, "%s/", entry->path) : entry->path;
    LIST_PUSH(draft->arena, draft->differences, {{before, after}, key, is_empty});
}

static const struct manifest_entry *entry_at(const struct manifest *manifest, size_t at)
{
    return at < manifest->entries.count ? &manifest->entries.items[at] : NULL;
}

static void find_differences(struct patch_draft *draft)
{
    for (size_t left = 0, right = 0;;) {
        const struct manifest_entry *before = entry_at(&draft->manifests[BEFORE], left);
        const struct manifest_entry *after = entry_at(&draft->manifests[AFTER], right);
        if (!before && !after)
            return;
        int order = !before ? 1 : !after ? -1 : path_compare(before->path, after->path);
        if (order == 0)
            order = S_ISDIR(before->mode) - S_ISDIR(after->mode);
        left += order <= 0;
        right += order >= 0;
        add_difference(draft, order <= 0 ? before : NULL, order >= 0 ? after : NULL);
    }
}

/* Each checkpoint's own rules judge its files. What the user supplied as the seed is not ignored.
 */
static int find_ignored(struct patch_draft *draft, struct objects *objects,
                        const struct temp_dir *repository, struct error *err)
{
    for (int side = BEFORE; side < SIDES; side++) {
        AUTO_JSON *paths = json_object();
        LIST_EACH (difference, draft->differences)
            if (difference->sides[side] && !git_refuses(difference->sides[side]))
                json_object_set_new_nocheck(paths, difference->key, json_true());
        LIST_EACH (entry, draft->seed.entries)
            json_object_del(paths, entry->path);
        draft->ignored[side] =
            ignore_select(objects, &draft->manifests[side], paths, repository, err);
        if (!draft->ignored[side])
            return error_classify(err, ERROR_DIFF_FAILED);
    }
    return 0;
}

/* Why the path is left out whole, or NULL. */
static const char *reason_to_omit(struct patch_draft *draft, const struct path_change *difference)
{
    bool is_ignored = true;
    uint64_t largest = 0, bytes = 0;
    for (int side = BEFORE; side < SIDES; side++) {
        const struct manifest_entry *entry = difference->sides[side];
        if (!entry)
            continue;
        if (git_refuses(entry))
            return "git";
        if (manifest_left_out(entry))
            return "not_stored";
        if (draft->request->has_secret_name && !S_ISDIR(entry->mode) &&
            draft->request->has_secret_name(draft->request->context, entry->path))
            return "secret_name";
        is_ignored &= json_object_get(draft->ignored[side], difference->key) != NULL;
        largest = MAX(largest, entry->size);
        bytes += entry->size;
    }
    if (is_ignored)
        return "ignored";
    if (!git_sees_change(difference->sides[BEFORE], difference->sides[AFTER]))
        return difference->is_empty_dir ? "empty_folder" : NULL;
    if (largest > MAX_FILE_SIZE || draft->patch_bytes + bytes > MAX_TOTAL_SIZE)
        return "too_large";
    draft->patch_bytes += bytes;
    return NULL;
}

static void omit(json_t *report, const char *path, const char *reason)
{
    json_array_append_new(json_object_get(report, "omitted"),
                          json_pack("{s:o, s:s}", "path", json_text(path), "reason", reason));
}

static void classify(struct patch_draft *draft, const struct path_change *difference,
                     json_t *report)
{
    const struct manifest_entry *before = difference->sides[BEFORE];
    const struct manifest_entry *after = difference->sides[AFTER];
    const char *path = (after ? after : before)->path;
    const char *reason = reason_to_omit(draft, difference);
    if (reason)
        omit(report, path, reason);
    if (!reason && loses_mode(before, after))
        omit(report, path, "mode");
    if (!reason && loses_hard_link(before, after))
        omit(report, path, "hard_link");
    if (!git_sees_change(before, after))
        return;
    const char *change = before && after ? "modified" : before ? "deleted" : "added";
    json_array_append_new(json_object_get(report, "changes"),
                          json_pack("{s:o, s:s, s:b}", "path", json_text(path), "change", change,
                                    "in_patch", !reason));
    for (int side = BEFORE; side < SIDES && !reason; side++)
        if (difference->sides[side])
            LIST_PUSH(draft->arena, draft->in_patch[side], difference->sides[side]);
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

/* git stores the stream again, and a patch can be twice as long as its files. */
static int check_room_for_git(const struct objects *objects, int stream)
{
    uint64_t size = (uint64_t)lseek(stream, 0, SEEK_CUR);
    return objects->room_to_leave ? fd_check_room(stream, 3 * size + objects->room_to_leave) : 0;
}

static int write_patch(struct objects *objects, const entry_list sides[SIDES],
                       const struct temp_dir *repository, struct error *err)
{
    AUTO_FD int stream = openat(repository->fd, "stream", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    AUTO_FD int patch = openat(repository->fd, "patch", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (stream < 0 || patch < 0 || write_commit(objects, "before", &sides[BEFORE], stream) < 0 ||
        write_commit(objects, "after", &sides[AFTER], stream) < 0 ||
        check_room_for_git(objects, stream) < 0 || lseek(stream, 0, SEEK_SET) < 0) {
        error_errno(err, "cannot gather the changed files");
        return error_classify(err,
                              err->errnum == EBADMSG ? ERROR_WORKSPACE_DAMAGED : ERROR_DIFF_FAILED);
    }
    const struct git_call import = {GIT_WORDS("-c", "core.compression=0", "fast-import", "--quiet"),
                                    stream, -1};
    const struct git_call diff = {GIT_WORDS("diff-tree", "--binary", "before", "after", "--"), -1,
                                  patch};
    if (git_run(repository->path, import, err) < 0 || git_run(repository->path, diff, err) < 0)
        return -1;
    lseek(patch, 0, SEEK_SET);
    return fd_take(&patch);
}

static int compare(struct workspace_store *store, struct patch_draft *draft,
                   struct patch_request request, const struct temp_dir *repository,
                   struct error *err)
{
    const struct git_call init = {GIT_WORDS("init", "--quiet", "--bare", "--template="), -1, -1};
    if (workspace_store_read_manifest(store, request.from, &draft->manifests[BEFORE], err) < 0 ||
        workspace_store_read_manifest(store, request.to, &draft->manifests[AFTER], err) < 0 ||
        git_run(repository->path, init, err) < 0)
        return -1;
    find_differences(draft);
    if (request.includes_ignored)
        return 0;
    if (workspace_store_read_manifest(store, 0, &draft->seed, err) < 0)
        return -1;
    return find_ignored(draft, &store->objects, repository, err);
}

static int choose_start(const struct workspace_store *store, struct patch_request *request,
                        struct error *err)
{
    number_list numbers = {0};
    if (request->from != PATCH_FROM_PREVIOUS)
        return 0;
    request->from = 0;
    if (workspace_store_list_checkpoints(store, &numbers, err) < 0)
        return -1;
    LIST_EACH (number, numbers)
        if (*number < request->to)
            request->from = *number;
    return 0;
}

int patch_make(struct workspace_store *store, struct patch_request request, json_t *report,
               struct error *err)
{
    struct patch_draft draft = {store->arena, &request};
    struct temp_dir repository;
    int patch = -1;
    if (choose_start(store, &request, err) < 0 ||
        workspace_store_make_scratch(store, &repository, err) < 0)
        return -1;
    json_object_update_new(report, json_pack("{s:s, s:I, s:I, s:[], s:[]}", "name",
                                             store->project ? store->project : store->name, "from",
                                             (json_int_t)request.from, "to", (json_int_t)request.to,
                                             "changes", "omitted"));
    if (compare(store, &draft, request, &repository, err) == 0) {
        LIST_EACH (difference, draft.differences)
            classify(&draft, difference, report);
        patch = write_patch(&store->objects, draft.in_patch, &repository, err);
    }
    draft_free(&draft);
    dir_store_delete(&store->workspaces, &repository, &(struct error){0});
    return patch;
}

json_t *patch_make_json(struct workspace_store *store, struct patch_request request,
                        struct error *err)
{
    AUTO_JSON *report = json_object();
    AUTO_BUFFER struct buffer text = {0};
    AUTO_FD int patch = patch_make(store, request, report, err);
    if (patch < 0)
        return NULL;
    if (fd_read_named(patch, "the patch", MAX_JSON_PATCH_SIZE, &text, err) < 0) {
        error_classify(err, ERROR_DIFF_FAILED);
        return NULL;
    }
    json_object_set_new(report, "patch", json_bytes(buffer_text(&text), text.length));
    return json_incref(report);
}
