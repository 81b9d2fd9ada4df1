/*
 * The guest's cache: files that are slow to make and hold no task's data. Each cache directory is
 * a directory store whose entries are named by a key. An entry never changes, and is not evicted
 * while it is open.
 */
#pragma once

#include <stdbool.h>

#include "backends/backend.h"
#include "base/json.h"
#include "compiler/plan/plan.h"

#define CACHE_DIR_GUESTS "guests"
#define CACHE_DIR_ROOTS "roots"
#define CACHE_DIR_TEMPLATES "templates"
#define CACHE_DIR_PROBES "answers"
#define CACHE_DIR_JOBS "errands" /* holds only ledgers */

enum {
    CACHE_MAX_PROBES = 64
};

struct cache_dir {
    struct arena *arena;
    const char *path;
    size_t max_entries;
};

struct cache_entry {
    const char *path;
    int dir;         /* pins it */
    json_t *details; /* from its maker */
};

#define CACHE_ENTRY_NONE ((struct cache_entry){.dir = -1})
#define AUTO_CACHE_ENTRY __attribute__((cleanup(cache_entry_close)))
void cache_entry_close(struct cache_entry *entry);

/* Keeps the cache from a task on any backend, which could otherwise plant a later task's kernel. */
void cache_protect(struct arena *arena, const struct policy *policy, struct plan_target *target);
/* Removes what a killed supervisor left while it was making something for the cache. */
void cache_recover(struct arena *arena);

/* The cache is $SEALCELL_CACHE, or else "sealcell" in the user's cache folder. */
int cache_dir_open(struct arena *arena, const char *name, size_t max_entries, struct cache_dir *out,
                   struct error *err);

/* Changes whenever the file does. */
const char *cache_file_identity(struct arena *arena, const char *path);
/* Changes with the monitor's program, and at a reboot, which may bring another kernel or processor.
 */
const char *cache_key(const struct backend_host *host, const char *monitor, const char *inputs);

/* Fills the folder at `path`, and adds to `details`. */
typedef int cache_dir_maker(void *context, const char *path, json_t *details, struct error *err);

/* If there is none, err->errnum is ENOENT. If it was altered, err->errnum is EBADMSG. */
int cache_dir_find(const struct cache_dir *cache_dir, const char *key, struct cache_entry *out,
                   struct error *err);
/* Finds it or makes it. An altered one is an error, and is removed so that the next call works. */
int cache_dir_obtain(const struct cache_dir *cache_dir, const char *key, cache_dir_maker *make,
                     void *context, int interrupt, struct cache_entry *out, struct error *err);

/* Returns a descriptor that keeps other makers out. Gives up once `interrupt` is readable. */
int cache_dir_lock(const struct cache_dir *cache_dir, int interrupt, struct error *err);
/* These two need the lock. A sweep keeps the `spared` most recently used entries. */
int cache_dir_make(const struct cache_dir *cache_dir, const char *key, cache_dir_maker *make,
                   void *context, struct error *err);
int cache_dir_sweep(const struct cache_dir *cache_dir, size_t spared, struct error *err);
