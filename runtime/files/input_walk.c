#include "runtime/files/input_walk.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"

enum {
    CHUNK = 128 * 1024,
    ENTRIES_PER_INTERRUPT_CHECK = 64
};

void input_walk_begin(struct input_walk *walk, const string_list *withheld)
{
    walk->chunk = arena_alloc(&walk->arena, CHUNK);
    LIST_EACH (path, *withheld) {
        struct stat status;
        if (stat(*path, &status) == 0)
            LIST_PUSH(&walk->arena, walk->withheld, {status.st_dev, status.st_ino});
    }
    digest_begin(&walk->digest);
    walk_begin(&walk->tree, WALK_SORTED, -1, ".");
    walk->path = "";
}

void input_walk_free(struct input_walk *walk)
{
    walk_free(&walk->tree);
    arena_free(&walk->arena);
}

static int check_interrupt(const struct input_walk *walk)
{
    if (fd_wait(walk->interrupt, POLLIN, 0) <= 0)
        return 0;
    errno = ECANCELED;
    return -1;
}

static int visit(struct input_walk *walk, int destination)
{
    struct input_entry entry = {walk->tree.dir, walk->tree.name, .destination = destination};
    walk->path = walk->tree.path.data;
    if ((walk->files % ENTRIES_PER_INTERRUPT_CHECK == 0 && check_interrupt(walk) < 0) ||
        walk_stat(&walk->tree, &entry.status) < 0)
        return -1;
    return walk->visit(walk, &entry);
}

int input_walk_members(struct input_walk *walk, int dir, int destination)
{
    if (walk->tree.depth > MAX_INPUT_DEPTH) {
        fd_close(&dir);
        errno = ELOOP;
        return -1;
    }
    if (walk_enter(&walk->tree, dir) < 0)
        return -1;
    int more;
    while ((more = walk_next(&walk->tree)) > 0)
        if (visit(walk, destination) < 0)
            return -1;
    return more < 0 ? -1 : walk_leave(&walk->tree);
}

bool input_walk_leaves_out(const struct input_walk *walk, const struct stat *status)
{
    LIST_EACH (id, walk->withheld)
        if (id->device == status->st_dev && id->inode == status->st_ino)
            return true;
    return !S_ISREG(status->st_mode) && !S_ISLNK(status->st_mode) && !S_ISDIR(status->st_mode);
}

int input_walk_open(const struct input_walk *walk, struct input_entry *entry)
{
    mode_t type = entry->status.st_mode & S_IFMT;
    AUTO_FD int fd =
        openat(entry->dir, entry->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &entry->status) < 0)
        return -1;
    if ((entry->status.st_mode & S_IFMT) == type && !input_walk_leaves_out(walk, &entry->status))
        return fd_take(&fd);
    errno = ESTALE;
    return -1;
}

int input_walk_read(struct input_walk *walk, int file, int copy, char sha256[SHA256_HEX_SIZE])
{
    struct digest content;
    digest_begin(&content);
    for (ssize_t got; (got = read(file, walk->chunk, CHUNK)) != 0;) {
        if (got < 0 || (copy >= 0 && fd_write_all(copy, walk->chunk, (size_t)got) < 0) ||
            (got == CHUNK && check_interrupt(walk) < 0))
            return -1;
        digest_add(&content, walk->chunk, (size_t)got);
        walk->bytes += (size_t)got;
    }
    digest_end(&content, sha256);
    return 0;
}

const char *input_walk_add_link(struct input_walk *walk, const struct input_entry *entry)
{
    ssize_t length = readlinkat(entry->dir, entry->name, walk->chunk, CHUNK - 1);
    if (length < 0)
        return NULL;
    walk->chunk[length] = '\0';
    char sha256[SHA256_HEX_SIZE];
    sha256_hex(walk->chunk, (size_t)length, sha256);
    input_walk_add(walk, S_IFLNK, sha256);
    return walk->chunk;
}

void input_walk_add(struct input_walk *walk, mode_t mode, const char *sha256)
{
    const char *kind = S_ISDIR(mode) ? "d -" : S_ISLNK(mode) ? "l " : mode & S_IXUSR ? "x " : "f ";
    digest_add(&walk->digest, kind, strlen(kind));
    if (sha256)
        digest_add(&walk->digest, sha256, SHA256_HEX_SIZE - 1);
    digest_add(&walk->digest, " ", 1);
    digest_add(&walk->digest, walk->path, strlen(walk->path) + 1);
    walk->files++;
}

json_t *input_walk_summary(struct input_walk *walk)
{
    char sha256[SHA256_HEX_SIZE];
    digest_end(&walk->digest, sha256);
    return json_pack("{s:s, s:I, s:I, s:I}", "sha256", sha256, "files", (json_int_t)walk->files,
                     "bytes", (json_int_t)walk->bytes, "skipped", (json_int_t)walk->skipped);
}
