#include "runtime/files/input_survey.h"

#include <fcntl.h>

#include "base/fs/fd.h"
#include "runtime/files/digest_cache.h"

struct surveyor {
    struct input_walk walk; /* first, so that the visitor can find the rest */
    struct stat top;
    struct digest_cache cache;
};

/* An idmapped mount maps only one owner to the task, and only a copy can have its modes fixed. */
static bool would_appear_as_in_a_copy(const struct surveyor *surveyor, const struct stat *status)
{
    mode_t needed = S_ISDIR(status->st_mode) ? S_IRWXU : S_IRUSR;
    mode_t dropped = S_ISDIR(status->st_mode) ? 0 : S_ISUID | S_ISGID;
    return status->st_dev == surveyor->top.st_dev && status->st_uid == surveyor->top.st_uid &&
           status->st_gid == surveyor->top.st_gid &&
           (status->st_mode & (needed | dropped)) == needed &&
           !input_walk_leaves_out(&surveyor->walk, status);
}

static int survey_file(struct surveyor *surveyor, struct input_entry *entry)
{
    char sha256[SHA256_HEX_SIZE];
    if (digest_cache_find(&surveyor->cache, &entry->status, sha256)) {
        surveyor->walk.bytes += (uint64_t)entry->status.st_size;
    } else {
        AUTO_FD int file = input_walk_open(&surveyor->walk, entry);
        if (file < 0 || input_walk_read(&surveyor->walk, file, -1, sha256) < 0)
            return -1;
        digest_cache_add(&surveyor->cache, &entry->status, sha256);
    }
    input_walk_add(&surveyor->walk, entry->status.st_mode, sha256);
    return 0;
}

static int survey_entry(struct input_walk *walk, struct input_entry *entry)
{
    struct surveyor *surveyor = (struct surveyor *)walk;
    if (!would_appear_as_in_a_copy(surveyor, &entry->status))
        return -1;
    if (S_ISREG(entry->status.st_mode))
        return survey_file(surveyor, entry);
    if (S_ISLNK(entry->status.st_mode))
        return input_walk_add_link(walk, entry) ? 0 : -1;
    input_walk_add(walk, S_IFDIR, NULL);
    /* An overlay does not show what is mounted inside its lower folder. */
    int dir = walk_open_dir(&walk->tree);
    return dir < 0 ? -1 : input_walk_members(walk, dir, -1);
}

struct input_survey input_survey(const char *dir, const string_list *withheld, int cache_dir,
                                 int interrupt)
{
    struct surveyor surveyor = {.walk = {survey_entry, interrupt}};
    AUTO_FD int top = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (top < 0 || fstat(top, &surveyor.top) < 0)
        return (struct input_survey){0};
    input_walk_begin(&surveyor.walk, withheld);
    digest_cache_open(&surveyor.cache, cache_dir, &surveyor.top);
    bool can_be_shared = input_walk_members(&surveyor.walk, fd_take(&top), -1) == 0;
    if (can_be_shared)
        digest_cache_save(&surveyor.cache);
    const struct input_survey survey = {can_be_shared, surveyor.walk.digest, surveyor.walk.files,
                                        surveyor.walk.bytes};
    digest_cache_close(&surveyor.cache);
    input_walk_free(&surveyor.walk);
    return survey;
}
