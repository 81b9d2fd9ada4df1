#include "runtime/checkpoint/preload.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/cpus.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"

enum {
    BLOCK_ENTRIES = 256,
    FEWEST_ENTRIES = 1000
};

static void check_block(struct preload *preload, size_t first, size_t end)
{
    AUTO_BUFFER struct buffer dir_path = {0};
    AUTO_FD int dir = -1;
    for (size_t i = first; i < end; i++) {
        const struct manifest_entry *entry = &preload->manifest->entries.items[i];
        if (entry->stamp.kind != STAMP_STATUS || entry->link_group)
            continue;
        const char *name = path_basename(entry->path);
        size_t length = (size_t)(name - entry->path);
        if (dir < 0 || dir_path.length != length ||
            memcmp(buffer_text(&dir_path), entry->path, length) != 0) {
            buffer_free(&dir_path);
            buffer_append(&dir_path, entry->path, length);
            fd_close(&dir);
            dir = fd_open_resolving(preload->root, length ? dir_path.data : ".",
                                    O_PATH | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
        }
        struct stat status;
        if (dir >= 0 && fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            manifest_stamp_fits(entry, &status))
            preload->is_unchanged[i] = true;
    }
}

static void *check_from_the_end(void *context)
{
    struct preload *preload = context;
    size_t count = preload->manifest->entries.count;
    for (size_t done; (done = preload->blocks_taken++ * BLOCK_ENTRIES) + preload->walked < count;)
        check_block(preload, count - MIN(count, done + BLOCK_ENTRIES), count - done);
    return NULL;
}

void preload_begin(struct preload *preload, const struct manifest *manifest, int root)
{
    cpu_set_t others;
    pthread_attr_t attributes;
    if (manifest->entries.count < FEWEST_ENTRIES || !cpus_find_others(&others) ||
        pthread_attr_init(&attributes) != 0)
        return;
    preload->manifest = manifest;
    preload->root = root;
    preload->is_unchanged = must_alloc(manifest->entries.count * sizeof *preload->is_unchanged);
    pthread_attr_setaffinity_np(&attributes, sizeof others, &others);
    while (preload->thread_count < MIN((size_t)CPU_COUNT(&others), MAX_PRELOAD_THREADS) &&
           pthread_create(&preload->threads[preload->thread_count], &attributes, check_from_the_end,
                          preload) == 0)
        preload->thread_count++;
    pthread_attr_destroy(&attributes);
}

void preload_end(struct preload *preload)
{
    if (!preload->manifest)
        return;
    preload->walked = preload->manifest->entries.count;
    while (preload->thread_count > 0)
        pthread_join(preload->threads[--preload->thread_count], NULL);
    free((void *)preload->is_unchanged);
    preload->manifest = NULL;
}

bool preload_status(struct preload *preload, const struct manifest_entry *entry, struct stat *out)
{
    if (!preload->manifest || !entry)
        return false;
    size_t position = (size_t)(entry - preload->manifest->entries.items);
    preload->walked = position;
    if (!preload->is_unchanged[position])
        return false;
    *out = (struct stat){.st_mode = entry->mode,
                         .st_nlink = 1,
                         .st_ino = entry->stamp.inode,
                         .st_size = (off_t)entry->size,
                         .st_mtim = entry->modified,
                         .st_ctim = entry->stamp.changed};
    return true;
}
