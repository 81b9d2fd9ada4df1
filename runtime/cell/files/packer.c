#include "runtime/cell/files/packer.h"

#include <string.h>
#include <sys/stat.h>

#include "base/fs/path.h"
#include "runtime/workspace/tar.h"

/* In this order, a member's folder is the member before it, or a folder above that one. */
static bool may_follow(const struct packer *packer, struct arena *arena, const char *path)
{
    const char *last = buffer_text(&packer->last_path);
    if (path_compare(last, path) >= 0)
        return false;
    if (!strchr(path, '/'))
        return true;
    const char *parent = path_parent(arena, path);
    return path_is_within(last, parent) && (packer->last_was_dir || strcmp(last, parent) != 0);
}

static bool take_header(struct packer *packer, const struct reply *reply)
{
    static const mode_t types[] = {
        [ENTRY_FILE] = S_IFREG, [ENTRY_DIR] = S_IFDIR, [ENTRY_LINK] = S_IFLNK};
    AUTO_ARENA struct arena arena = {0};
    struct dir_entry entry;
    if (packer->left > 0 || !member_decode(&arena, reply->bytes, reply->length, &entry) ||
        entry.type == ENTRY_HARD_LINK || !may_follow(packer, &arena, entry.name))
        return false;
    const struct manifest_entry described = {
        entry.name, types[entry.type] | (entry.mode & ACCESSPERMS), entry.modified, entry.size};
    tar_append_header(&packer->tar, &described, entry.target ? entry.target : "");
    buffer_set_length(&packer->last_path, 0);
    buffer_puts(&packer->last_path, entry.name);
    packer->last_was_dir = entry.type == ENTRY_DIR;
    packer->size = packer->left = entry.size;
    return true;
}

bool packer_take(struct packer *packer, const struct reply *reply)
{
    if (reply->kind == REPLY_DONE && packer->left == 0) {
        tar_append_end(&packer->tar);
        return true;
    }
    if (reply->kind != REPLY_DATA)
        return false;
    if (reply->stream == MEMBER_HEADER)
        return take_header(packer, reply);
    if (reply->length == 0 || reply->length > packer->left)
        return false;
    buffer_append(&packer->tar, reply->bytes, reply->length);
    packer->left -= reply->length;
    if (packer->left == 0)
        tar_append_padding(&packer->tar, packer->size);
    return true;
}

void packer_free(struct packer *packer)
{
    buffer_free(&packer->tar);
    buffer_free(&packer->last_path);
}
