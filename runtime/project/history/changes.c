/*
 * Each list holds 1,000 paths or 128 KiB, and paths_unlisted and left_out_unlisted count the rest.
 * A folder's path ends in a slash, and git's paths come last. A path is left out as hidden,
 * secret_name, cache, special_file, unreadable, mount, too_deep, too_many or too_large.
 */
#include "runtime/project/history/changes.h"

#include <string.h>

#include "base/fs/path.h"
#include "base/text.h"

enum {
    MAX_INDEX_SIZE = 256 << 20,
    INDEX_MODE_AT = 24, /* in an entry; the owner and size follow it, and then the object's name */
    INDEX_NAME_AT = 40
};

static bool read_index(struct objects *objects, const struct manifest_entry *entry,
                       struct arena *arena, struct buffer *bytes, struct git_index *out)
{
    size_t room = MAX_INDEX_SIZE;
    return manifest_read_content(objects, entry, MAX_INDEX_SIZE, bytes) == 0 &&
           git_index_parse(arena, bytes->data, bytes->length, &room, out) == 0;
}

static bool stage_the_same(const struct git_index *left, const struct git_index *right)
{
    if (left->entries.count != right->entries.count || left->hash_size != right->hash_size)
        return false;
    for (size_t i = 0; i < left->entries.count; i++) {
        const struct git_index_entry *one = &left->entries.items[i];
        const struct git_index_entry *other = &right->entries.items[i];
        const unsigned char *ones = left->bytes + one->start, *others = right->bytes + other->start;
        if (one->flags != other->flags || one->extended_flags != other->extended_flags ||
            strcmp(one->path, other->path) != 0 ||
            memcmp(ones + INDEX_MODE_AT, others + INDEX_MODE_AT, sizeof(uint32_t)) != 0 ||
            memcmp(ones + INDEX_NAME_AT, others + INDEX_NAME_AT, left->hash_size) != 0)
            return false;
    }
    return true;
}

/* In the history of a git folder, no path has .git in it. */
static bool may_be_index(const char *path)
{
    return text_equal(path_basename(path), "index") &&
           (path_is_in_git_dir(path) || text_equal(path, "index") ||
            text_starts_with(path, "worktrees/"));
}

bool changes_is_same(struct objects *objects, const struct manifest_entry *left,
                     const struct manifest_entry *right)
{
    if (!left || !right)
        return left == right;
    if (left->mode == right->mode && strcmp(left->sha256, right->sha256) == 0)
        return true;
    if (!S_ISREG(left->mode) || !S_ISREG(right->mode) || !may_be_index(left->path))
        return false;
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer left_bytes = {0};
    AUTO_BUFFER struct buffer right_bytes = {0};
    struct git_index one, other;
    return read_index(objects, left, &arena, &left_bytes, &one) &&
           read_index(objects, right, &arena, &right_bytes, &other) && stage_the_same(&one, &other);
}

static void add_one(json_t *object, const char *key)
{
    json_object_set_new(object, key, json_integer(json_get_integer(object, key) + 1));
}

void capped_list_add(struct capped_list *list, const char *path, const char *value)
{
    json_t *items = json_object_get(list->object, list->name);
    list->bytes += strlen(path);
    if (json_array_size(items) < MAX_LISTED_SKIPS && list->bytes <= MAX_LISTED_BYTES / 2) {
        json_array_append_new(items,
                              json_pack("{s:o, s:s}", "path", json_text(path), list->key, value));
        return;
    }
    char key[64];
    snprintf(key, sizeof key, "%s_unlisted", list->name);
    add_one(list->object, key);
}

static bool is_dir_or_absent(const struct manifest_entry *entry)
{
    return !entry || S_ISDIR(entry->mode);
}

static void note_change(struct capped_list *paths, const struct manifest_entry *before,
                        const struct manifest_entry *after)
{
    const char *path = (after ? after : before)->path;
    bool was_file = !is_dir_or_absent(before), is_file = !is_dir_or_absent(after);
    const char *change = was_file == is_file && before && after ? "modified"
                         : is_file || !before                   ? "added"
                                                                : "deleted";
    if (path_is_in_git_dir(path) && (was_file || is_file))
        add_one(paths->object, "git");
    else if (was_file || is_file)
        add_one(paths->object, change);
    AUTO_BUFFER struct buffer shown = {0};
    buffer_printf(&shown, "%s%s", path, was_file || is_file ? "" : "/");
    capped_list_add(paths, shown.data, change);
}

/* Notes the changes inside git's folders, or those outside. */
static void compare(struct objects *objects, const struct manifest *before,
                    const struct manifest *after, bool is_for_git, struct capped_list *paths)
{
    for (size_t left = 0, right = 0;
         left < before->entries.count || right < after->entries.count;) {
        int order =
            left == before->entries.count ? 1
            : right == after->entries.count
                ? -1
                : path_compare(before->entries.items[left].path, after->entries.items[right].path);
        const struct manifest_entry *old = order <= 0 ? &before->entries.items[left++] : NULL;
        const struct manifest_entry *new = order >= 0 ? &after->entries.items[right++] : NULL;
        const struct manifest_entry *either = new ? new : old;
        if (either && path_is_in_git_dir(either->path) == is_for_git &&
            !changes_is_same(objects, old, new))
            note_change(paths, old, new);
    }
}

json_t *changes_describe(struct objects *objects, const struct project_checkpoint *before,
                         const struct project_checkpoint *after)
{
    json_t *changes = json_pack("{s:o, s:o, s:i, s:i, s:i, s:i, s:[], s:[]}", "before",
                                project_checkpoint_digest(before->record), "after",
                                project_checkpoint_digest(after->record), "added", 0, "modified", 0,
                                "deleted", 0, "git", 0, "paths", "left_out");
    struct capped_list paths = {changes, "paths", "change"};
    struct capped_list left_out = {changes, "left_out", "reason"};
    if (json_get_integer(before->record, "mode") != json_get_integer(after->record, "mode"))
        capped_list_add(&paths, "./", "modified");
    /* Git's own files come last, so that they never crowd the others out of the list. */
    if (!text_equal(json_get_string(before->record, "sha256"),
                    json_get_string(after->record, "sha256"))) {
        compare(objects, &before->manifest, &after->manifest, false, &paths);
        compare(objects, &before->manifest, &after->manifest, true, &paths);
    }
    size_t next = 0;
    LIST_EACH (entry, before->manifest.entries)
        if (manifest_left_out(entry))
            capped_list_add(&left_out, entry->path, left_out_names[manifest_left_out(entry)]);
    LIST_EACH (entry, after->manifest.entries)
        if (manifest_left_out(entry) &&
            !manifest_left_out(manifest_seek(&before->manifest, &next, entry->path)))
            capped_list_add(&left_out, entry->path, left_out_names[manifest_left_out(entry)]);
    return changes;
}

json_t *changes_count(const json_t *changes)
{
    static const char *const counts[] = {"added", "modified", "deleted", "git"};
    json_t *result =
        json_pack("{s:b}", "changed", json_array_size(json_object_get(changes, "paths")) > 0);
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        json_object_set(result, counts[i], json_object_get(changes, counts[i]));
    return result;
}
