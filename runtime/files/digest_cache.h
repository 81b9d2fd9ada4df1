/* The digests of a folder's files, remembered so that an unchanged file is not read again. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>
#include <time.h>

#include "base/buffer.h"
#include "base/digest.h"

struct digest_cache {
    int dir; /* borrowed; -1 for none */
    char name[16];
    dev_t device;
    struct timespec began;
    struct buffer known; /* as it was read */
    struct buffer seen;  /* what will be written */
    size_t next;         /* in `known`: an unchanged tree is met in the same order */
    size_t *by_inode;    /* made when first needed */
    bool is_dirty;
};

/* A missing, damaged or older cache is an empty one. */
void digest_cache_open(struct digest_cache *cache, int dir, const struct stat *tree);
bool digest_cache_find(struct digest_cache *cache, const struct stat *file,
                       char sha256[SHA256_HEX_SIZE]);
void digest_cache_add(struct digest_cache *cache, const struct stat *file, const char *sha256);
/* Failing to save costs only time. */
void digest_cache_save(struct digest_cache *cache);
void digest_cache_close(struct digest_cache *cache);
