#include "runtime/files/digest_cache.h"

#include <fcntl.h>
#include <sodium.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/memory.h"

enum {
    SLOTS = 64,
    MAX_CACHE_SIZE = 256 * 1024 * 1024
};

/* The file is an array of these, then a checksum keyed by the format's version and the device. */
struct cached_digest {
    uint64_t inode, size, modified_ns, changed_ns;
    unsigned char sha256[SHA256_DIGEST_SIZE];
};

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static struct cached_digest entry_for(const struct stat *file)
{
    return (struct cached_digest){file->st_ino, (uint64_t)file->st_size, nanoseconds(file->st_mtim),
                                  nanoseconds(file->st_ctim)};
}

static void checksum(const struct digest_cache *cache, const char *bytes, size_t length,
                     unsigned char out[crypto_shorthash_BYTES])
{
    const uint64_t key[] = {1, cache->device};
    crypto_shorthash(out, (const unsigned char *)bytes, length, (const unsigned char *)key);
}

void digest_cache_open(struct digest_cache *cache, int dir, const struct stat *tree)
{
    *cache = (struct digest_cache){.dir = dir, .device = tree->st_dev};
    /* The clock that stamps files. */
    clock_gettime(CLOCK_REALTIME_COARSE, &cache->began);
    snprintf(cache->name, sizeof cache->name, "tree-%02u",
             (unsigned)(tree->st_ino * 2654435761U >> 16) % SLOTS);
    struct error absent;
    unsigned char expected[crypto_shorthash_BYTES];
    size_t length = 0;
    if (file_read(dir, cache->name, MAX_CACHE_SIZE, &cache->known, &absent) == 0 &&
        cache->known.length % sizeof(struct cached_digest) == sizeof expected) {
        length = cache->known.length - sizeof expected;
        checksum(cache, cache->known.data, length, expected);
        length = memcmp(cache->known.data + length, expected, sizeof expected) == 0 ? length : 0;
    }
    buffer_set_length(&cache->known, length);
}

static int compare_inodes(const void *left, const void *right, void *known)
{
    const struct cached_digest *entries = known;
    uint64_t a = entries[*(const size_t *)left].inode;
    uint64_t b = entries[*(const size_t *)right].inode;
    return (a > b) - (a < b);
}

/* Returns the entry's index, or the count. */
static size_t search(struct digest_cache *cache, uint64_t inode)
{
    const struct cached_digest *entries = (const void *)cache->known.data;
    size_t count = cache->known.length / sizeof *entries;
    if (cache->next < count && entries[cache->next].inode == inode)
        return cache->next;
    if (!cache->by_inode) {
        cache->by_inode = must_resize(NULL, count, sizeof *cache->by_inode);
        for (size_t i = 0; i < count; i++)
            cache->by_inode[i] = i;
        qsort_r(cache->by_inode, count, sizeof *cache->by_inode, compare_inodes, cache->known.data);
    }
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (entries[cache->by_inode[middle]].inode < inode)
            low = middle + 1;
        else
            high = middle;
    }
    return low < count ? cache->by_inode[low] : count;
}

bool digest_cache_find(struct digest_cache *cache, const struct stat *file,
                       char sha256[SHA256_HEX_SIZE])
{
    const struct cached_digest wanted = entry_for(file);
    size_t index = search(cache, wanted.inode);
    if (index == cache->known.length / sizeof wanted)
        return false;
    const struct cached_digest *known =
        (const struct cached_digest *)(const void *)cache->known.data + index;
    if (memcmp(known, &wanted, offsetof(struct cached_digest, sha256)) != 0)
        return false;
    cache->next = index + 1;
    buffer_append(&cache->seen, known, sizeof *known);
    sodium_bin2hex(sha256, SHA256_HEX_SIZE, known->sha256, sizeof known->sha256);
    return true;
}

void digest_cache_add(struct digest_cache *cache, const struct stat *file, const char *sha256)
{
    struct cached_digest entry = entry_for(file);
    /* A file stamped in this same tick could change again and keep its stamp. */
    uint64_t tick_ns = file->st_ctim.tv_nsec == 0 ? 2000000000 : 1;
    if (entry.changed_ns + tick_ns > nanoseconds(cache->began))
        return;
    sodium_hex2bin(entry.sha256, sizeof entry.sha256, sha256, SHA256_HEX_SIZE - 1, NULL, NULL,
                   NULL);
    buffer_append(&cache->seen, &entry, sizeof entry);
    cache->is_dirty = true;
}

/* In place: a reader that meets half of it finds the checksum wrong. */
void digest_cache_save(struct digest_cache *cache)
{
    if (!cache->is_dirty || cache->seen.length >= MAX_CACHE_SIZE)
        return;
    unsigned char sum[crypto_shorthash_BYTES];
    checksum(cache, cache->seen.data, cache->seen.length, sum);
    buffer_append(&cache->seen, sum, sizeof sum);
    AUTO_FD int file =
        openat(cache->dir, cache->name, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (file >= 0 && (fd_write_all(file, cache->seen.data, cache->seen.length) < 0 ||
                      ftruncate(file, (off_t)cache->seen.length) < 0))
        unlinkat(cache->dir, cache->name, 0);
}

void digest_cache_close(struct digest_cache *cache)
{
    buffer_free(&cache->known);
    buffer_free(&cache->seen);
    free(cache->by_inode);
}
