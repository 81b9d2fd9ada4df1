#include "runtime/files/objects.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/publish.h"
#include "runtime/files/walk.h"

enum {
    MAX_INDEX_SIZE = 1024 * 1024 * 1024,
    HASH_DIGITS = SHA256_HEX_SIZE - 1
};

void objects_free(struct objects *objects)
{
    arena_free(&objects->arena);
    json_decref(objects->positions);
    fd_close(&objects->open_data);
    fd_close(&objects->new_data);
    buffer_free(&objects->new_index);
    *objects = OBJECTS_NONE;
}

static int damaged(void)
{
    errno = EBADMSG;
    return -1;
}

/* The caller may be making files as the task's user, to whom the store is closed. */
static int open_part(const struct objects *objects, unsigned checkpoint, const char *part)
{
    char path[32];
    snprintf(path, sizeof path, "%u/%s", checkpoint, part);
    uid_t acting = (uid_t)setfsuid(geteuid());
    int fd = openat(objects->workspace_store, path, O_RDONLY | O_CLOEXEC);
    setfsuid(acting);
    return fd;
}

static void remember(struct objects *objects, const char *sha256, struct object object)
{
    json_object_setn_new_nocheck(objects->positions, sha256, HASH_DIGITS,
                                 json_integer((json_int_t)objects->list.count));
    LIST_PUSH(&objects->arena, objects->list, object);
}

static const struct object *find(const struct objects *objects, const char *sha256)
{
    const json_t *position = json_object_get(objects->positions, sha256);
    return position ? &objects->list.items[json_integer_value(position)] : NULL;
}

static int load_index(struct objects *objects, unsigned checkpoint)
{
    AUTO_BUFFER struct buffer text = {0};
    AUTO_FD int index = open_part(objects, checkpoint, "index");
    if (index < 0 || fd_read_all(index, MAX_INDEX_SIZE, &text) < 0)
        return -1;
    uint64_t offset = 0;
    for (const char *line = buffer_text(&text); *line;) {
        char *end;
        if (strcspn(line, " ") != HASH_DIGITS || !line[HASH_DIGITS])
            return damaged();
        uint64_t size = strtoull(line + HASH_DIGITS, &end, 10);
        if (*end != '\n')
            return damaged();
        remember(objects, line, (struct object){checkpoint, offset, size});
        offset += size;
        line = end + 1;
    }
    return 0;
}

int objects_load(struct objects *objects, int workspace_store, unsigned newest)
{
    objects->workspace_store = workspace_store;
    objects->positions = json_object();
    objects->chunk = arena_alloc(&objects->arena, FILE_CHUNK);
    for (unsigned checkpoint = 1; checkpoint <= newest; checkpoint++)
        if (load_index(objects, checkpoint) < 0)
            return -1;
    return 0;
}

int objects_size(const struct objects *objects, const char *sha256, uint64_t *size)
{
    const struct object *object = find(objects, sha256);
    if (!object)
        return damaged();
    *size = object->size;
    return 0;
}

static size_t next_length(uint64_t left)
{
    return left < FILE_CHUNK ? (size_t)left : FILE_CHUNK;
}

static int append_sparsely(int to, const char *bytes, size_t length)
{
    if (length < FILE_CHUNK || bytes[0] != 0 || memcmp(bytes, bytes + 1, length - 1) != 0)
        return fd_write_all(to, bytes, length);
    off_t end = lseek(to, (off_t)length, SEEK_CUR);
    return end < 0 ? -1 : ftruncate(to, end);
}

static int fetch(struct objects *objects, const char *sha256, struct buffer *out, int to)
{
    const struct object *object = find(objects, sha256);
    if (!object)
        return damaged();
    if (objects->open_data < 0 || objects->open_checkpoint != object->checkpoint) {
        fd_close(&objects->open_data);
        objects->open_checkpoint = object->checkpoint;
        if ((objects->open_data = open_part(objects, object->checkpoint, "data")) < 0)
            return -1;
    }
    struct digest digest;
    digest_begin(&digest);
    for (uint64_t done = 0; done < object->size;) {
        ssize_t got = pread(objects->open_data, objects->chunk, next_length(object->size - done),
                            (off_t)(object->offset + done));
        if (got <= 0)
            return got < 0 ? -1 : damaged();
        digest_add(&digest, objects->chunk, (size_t)got);
        done += (uint64_t)got;
        if (out)
            buffer_append(out, objects->chunk, (size_t)got);
        else if (append_sparsely(to, objects->chunk, (size_t)got) < 0)
            return -1;
    }
    char found[SHA256_HEX_SIZE];
    digest_end(&digest, found);
    return strcmp(found, sha256) == 0 ? 0 : damaged();
}

int objects_read(struct objects *objects, const char *sha256, struct buffer *out)
{
    return fetch(objects, sha256, out, -1);
}

int objects_copy(struct objects *objects, const char *sha256, int to)
{
    return fetch(objects, sha256, NULL, to);
}

static int create(int dir, const char *name)
{
    return openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

int objects_begin(struct objects *objects, int dir)
{
    objects->new_data = create(dir, "data");
    return objects->new_data < 0 ? -1 : 0;
}

static void claim_written(struct objects *objects, const char *sha256, uint64_t size)
{
    remember(objects, sha256, (struct object){0, objects->new_bytes, size});
    buffer_printf(&objects->new_index, "%s %" PRIu64 "\n", sha256, size);
    objects->new_bytes += size;
}

int objects_add(struct objects *objects, const char *bytes, size_t length,
                char sha256[SHA256_HEX_SIZE])
{
    sha256_hex(bytes, length, sha256);
    if (find(objects, sha256))
        return 0;
    if (fd_write_all(objects->new_data, bytes, length) < 0)
        return -1;
    claim_written(objects, sha256, length);
    return 0;
}

static int read_exactly(int file, char *bytes, size_t length)
{
    errno = ESTALE;
    return length == 0 || read(file, bytes, length) == (ssize_t)length ? 0 : -1;
}

/* A large file is written as it is hashed, and taken back if the store turns out to have it. */
int objects_add_file(struct objects *objects, int file, uint64_t size, char sha256[SHA256_HEX_SIZE])
{
    if (size <= FILE_CHUNK)
        return read_exactly(file, objects->chunk, (size_t)size) < 0
                   ? -1
                   : objects_add(objects, objects->chunk, (size_t)size, sha256);
    struct digest digest;
    digest_begin(&digest);
    for (uint64_t done = 0; done < size; done += FILE_CHUNK) {
        size_t length = next_length(size - done);
        if (read_exactly(file, objects->chunk, length) < 0 ||
            append_sparsely(objects->new_data, objects->chunk, length) < 0)
            return -1;
        digest_add(&digest, objects->chunk, length);
    }
    digest_end(&digest, sha256);
    if (!find(objects, sha256)) {
        claim_written(objects, sha256, size);
        return 0;
    }
    off_t end = lseek(objects->new_data, (off_t)objects->new_bytes, SEEK_SET);
    return end < 0 ? -1 : ftruncate(objects->new_data, end);
}

int objects_sync(struct objects *objects, int dir)
{
    if (fsync(objects->new_data) < 0)
        return -1;
    return publish_bytes(dir, "index", objects->new_index.data, objects->new_index.length,
                         (struct publish_options){.sync_file = true});
}
