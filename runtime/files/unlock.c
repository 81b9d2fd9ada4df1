#include "runtime/files/unlock.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

struct unlocked {
    char path[MAX_WALKED_PATH_LENGTH + 1];
    ino_t inode;
    mode_t mode;
};

static struct unlock_stack {
    _Atomic size_t count;
    struct unlocked entries[MAX_WALKED_DEPTH + 2];
} * shared;

int unlocks_share(void)
{
    if (shared)
        return 0;
    void *pages =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    shared = pages == MAP_FAILED ? NULL : pages;
    return shared ? 0 : -1;
}

static void push(const struct walk_entry *entry)
{
    struct unlocked *next = &shared->entries[shared->count];
    snprintf(next->path, sizeof next->path, "%s", entry->path);
    next->inode = entry->status.st_ino;
    next->mode = entry->status.st_mode & ALLPERMS;
    shared->count++;
}

bool entry_unlock(const struct walk_entry *entry, int access)
{
    mode_t mode = entry->status.st_mode & ALLPERMS;
    mode_t needed = S_IRUSR | (access & X_OK ? S_IXUSR : 0);
    if ((mode & needed) == needed ||
        faccessat(entry->dir, entry->name, access, AT_EACCESS | AT_SYMLINK_NOFOLLOW) == 0)
        return false;
    if (shared)
        push(entry);
    if (fchmodat(entry->dir, entry->name, mode | needed, AT_SYMLINK_NOFOLLOW) == 0)
        return true;
    if (shared)
        shared->count--;
    return false;
}

int entry_relock(const struct walk_entry *entry)
{
    int result =
        fchmodat(entry->dir, entry->name, entry->status.st_mode & ALLPERMS, AT_SYMLINK_NOFOLLOW);
    if (shared)
        shared->count--;
    return result;
}

/* The stack stays as it is, since it may be of another folder, whose own saver reads it too. */
void unlocks_undo(int root)
{
    for (size_t i = shared->count; i > 0; i--) {
        const struct unlocked *last = &shared->entries[i - 1];
        struct stat status;
        if (fstatat(root, last->path, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            status.st_ino == last->inode &&
            fchmodat(root, last->path, last->mode, AT_SYMLINK_NOFOLLOW) < 0)
            break;
    }
    munmap(shared, sizeof *shared);
    shared = NULL;
}
