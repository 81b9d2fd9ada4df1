#include "runtime/checkpoint/capture_content.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/fs/extent.h"
#include "base/fs/fd.h"

enum {
    HOLES_ALWAYS_HASHED = 8 * 1024,
    BYTES_BETWEEN_POLLS = 1024 * 1024
};

bool content_is_past_cap(const struct content_store *store)
{
    uint64_t cap = store->options->max_stored;
    return cap && !store->options->project && store->objects->new_bytes > cap;
}

/* A live task can feed a capture for ever, by writing ahead of it and punching holes behind. */
bool content_must_stop(struct content_store *store, uint64_t bytes_done)
{
    const int *interrupt = store->options->interrupt;
    if (interrupt && (store->unpolled += bytes_done) >= BYTES_BETWEEN_POLLS) {
        if (fd_wait(*interrupt, POLLIN, 0) > 0) {
            errno = ECANCELED;
            return true;
        }
        store->unpolled = 0;
    }
    return content_is_past_cap(store);
}

static int know_piece(void *context, const struct object *piece)
{
    objects_know(context, piece);
    return 1;
}

static int know_chunk(void *context, enum piece_kind kind, const char *line)
{
    struct chunk chunk;
    if (kind == PIECE_OF_CHUNKS && chunk_parse(line, &chunk) == 0)
        objects_know(context, &chunk.object);
    return 0;
}

/* A list that cannot be read only means that its chunks are stored again. */
static void know_content(struct objects *objects, const struct manifest *manifest, bool of_chunks)
{
    LIST_EACH (entry, manifest->entries) {
        if (of_chunks && entry->is_chunked)
            piece_list_read(objects, &entry->stored,
                            &(struct piece_visitor){know_piece, know_chunk, objects});
        else if (!of_chunks && !entry->is_chunked && !S_ISDIR(entry->mode))
            objects_know(objects, &entry->stored);
    }
}

/* Only when it is first needed, since most captures store little. */
static void learn_stored(struct content_store *store, bool of_chunks)
{
    bool *is_known = of_chunks ? &store->knows_chunks : &store->knows_files;
    if (*is_known)
        return;
    *is_known = true;
    know_content(store->objects, store->options->base, of_chunks);
    know_content(store->objects, store->options->also_stored, of_chunks);
}

int content_store_whole(struct content_store *store, const char *bytes, ssize_t length,
                        struct manifest_entry *entry)
{
    if (length < 0)
        return CONTENT_UNREADABLE;
    /* Storing a few small files twice costs less than listing all that a large project has. */
    if (!store->options->project || store->objects->new_bytes > CHUNK_SIZE)
        learn_stored(store, false);
    if (objects_add(store->objects, bytes, (size_t)length, &entry->stored) < 0)
        return -1;
    entry->size = (uint64_t)length;
    memcpy(entry->sha256, entry->stored.sha256, SHA256_HEX_SIZE);
    return 0;
}

/* Hashing such a file's zeros could take hours, so its hash is of its chunks' places and hashes. */
static bool is_mostly_holes(int file, uint64_t size)
{
    uint64_t data = 0;
    for (struct file_extent next = {0}; next.end < (off_t)size;) {
        next = extent_find(file, next.end, (off_t)size);
        data += (uint64_t)(next.end - next.start);
    }
    return size - data > MAX(data, HOLES_ALWAYS_HASHED);
}

static void digest_zeros(struct content_store *store, struct digest *digest, uint64_t count)
{
    static const char zeros[CAPTURE_PAGE];
    for (; count > 0 && !content_must_stop(store, CAPTURE_PAGE); count -= MIN(count, sizeof zeros))
        digest_add(digest, zeros, MIN(count, sizeof zeros));
}

static void digest_place(struct digest *digest, uint64_t position, const char *sha256)
{
    char line[32 + SHA256_HEX_SIZE];
    digest_add(digest, line,
               (size_t)snprintf(line, sizeof line, "%" PRIu64 " %s\n", position, sha256));
}

static int store_chunks(struct content_store *store, int file, struct manifest_entry *entry)
{
    struct objects *objects = store->objects;
    AUTO_BUFFER struct buffer lines = {0};
    struct digest digest;
    bool skips_holes = is_mostly_holes(file, entry->size);
    uint64_t hashed = 0;
    learn_stored(store, true);
    digest_begin(&digest);
    for (uint64_t at = 0, end = 0; at < entry->size; hashed = at) {
        if (at >= end) {
            const struct file_extent data = extent_find(file, (off_t)at, (off_t)entry->size);
            at = (uint64_t)data.start;
            end = (uint64_t)data.end;
        }
        if (at == end)
            break;
        struct chunk chunk = {at};
        ssize_t got =
            pread(file, objects->chunk, MIN(end - at, CHUNK_SIZE - at % CHUNK_SIZE), (off_t)at);
        if (got <= 0)
            return CONTENT_UNREADABLE;
        if (objects_add(objects, objects->chunk, (size_t)got, &chunk.object) < 0 ||
            content_must_stop(store, (uint64_t)got))
            return -1;
        chunk_format(&chunk, &lines);
        if (skips_holes) {
            digest_place(&digest, at, chunk.object.sha256);
        } else {
            digest_zeros(store, &digest, at - hashed);
            digest_add(&digest, objects->chunk, (size_t)got);
        }
        at += (uint64_t)got;
    }
    if (skips_holes)
        digest_place(&digest, entry->size, "-");
    else
        digest_zeros(store, &digest, entry->size - hashed);
    digest_end(&digest, entry->sha256);
    entry->is_chunked = true;
    return piece_list_store(objects, PIECE_OF_CHUNKS, &lines, &(struct piece_visitor){0},
                            &entry->stored);
}

/* Without O_NOATIME, reading a file would spoil its stamp. A live task must see no mode change. */
static int open_content(const struct content_store *store, const struct walk_entry *found)
{
    int file =
        fd_open_resolving(found->dir, found->name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_NOATIME, 0,
                          RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV | RESOLVE_BENEATH);
    return file >= 0 || store->options->is_live ? file : walk_open_file(found);
}

int content_store_file(struct content_store *store, const struct walk_entry *found,
                       struct manifest_entry *entry)
{
    char *bytes = store->objects->chunk;
    if (S_ISLNK(entry->mode)) {
        char text[PATH_MAX];
        return content_store_whole(store, text,
                                   readlinkat(found->dir, found->name, text, sizeof text), entry);
    }
    struct stat status;
    AUTO_FD int file = open_content(store, found);
    if (file < 0 || fstat(file, &status) < 0 || !S_ISREG(status.st_mode))
        return CONTENT_UNREADABLE;
    entry->size = (uint64_t)status.st_size;
    if (entry->size > CHUNK_SIZE || status.st_blocks * 512 < status.st_size)
        return store_chunks(store, file, entry);
    return content_store_whole(store, bytes, read(file, bytes, entry->size), entry);
}
