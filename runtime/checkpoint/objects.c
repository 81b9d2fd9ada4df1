#include "runtime/checkpoint/objects.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/fs/room.h"

enum {
    MAX_INDEX_SIZE = 1024 * 1024 * 1024,
    HASH_DIGITS = SHA256_HEX_SIZE - 1
};

void objects_open(struct objects *objects, int dir)
{
    objects_free(objects);
    objects->dir = dir;
    objects->chunk = must_resize(NULL, CHUNK_SIZE, 1);
}

void objects_free(struct objects *objects)
{
    objects_forget_all(objects);
    for (size_t i = 0; i < OPEN_PACKS; i++)
        if (objects->open[i].pack)
            close(objects->open[i].fd);
    fd_close(&objects->new_data);
    free(objects->chunk);
    *objects = OBJECTS_NONE;
}

static int damaged(void)
{
    errno = EBADMSG;
    return -1;
}

void pack_path(uint64_t pack, char out[PACK_PATH_SIZE])
{
    if ((uint32_t)pack == 0)
        snprintf(out, PACK_PATH_SIZE, "%u/data", PACK_CHECKPOINT(pack));
    else
        snprintf(out, PACK_PATH_SIZE, "%u/pack-%08" PRIx32, PACK_CHECKPOINT(pack), (uint32_t)pack);
}

void object_format(const struct object *object, struct buffer *out)
{
    buffer_printf(out, "%" PRIx64 ":%" PRIu64 ":%" PRIu64 ":%s", object->pack, object->offset,
                  object->size, object->sha256);
}

const char *object_parse(const char *text, struct object *out)
{
    uint64_t *numbers[] = {&out->pack, &out->offset, &out->size};
    for (size_t i = 0; i < COUNT_OF(numbers) && text; i++) {
        char *end;
        *numbers[i] = strtoull(text, &end, i == 0 ? 16 : 10);
        text = *end == ':' ? end + 1 : NULL;
    }
    if (!text || strnlen(text, HASH_DIGITS) != HASH_DIGITS) {
        damaged();
        return NULL;
    }
    memcpy(out->sha256, text, HASH_DIGITS);
    out->sha256[HASH_DIGITS] = '\0';
    return text + HASH_DIGITS;
}

/* The caller may be making files as the task's user, to whom the store is closed. */
static int open_part(const struct objects *objects, const char *path)
{
    uid_t acting = (uid_t)setfsuid(geteuid());
    int fd = openat(objects->dir, path, O_RDONLY | O_CLOEXEC);
    setfsuid(acting);
    return fd < 0 && errno == ENOENT ? damaged() : fd;
}

static int open_pack(struct objects *objects, uint64_t pack)
{
    struct open_pack *slot = &objects->open[(pack + PACK_CHECKPOINT(pack)) % OPEN_PACKS];
    if (pack == 0)
        return damaged();
    if (slot->pack == pack)
        return slot->fd;
    char path[PACK_PATH_SIZE];
    pack_path(pack, path);
    int fd = open_part(objects, path);
    if (fd < 0)
        return -1;
    if (slot->pack)
        close(slot->fd);
    *slot = (struct open_pack){pack, fd};
    return fd;
}

void objects_know(struct objects *objects, const struct object *object)
{
    if (!objects->positions)
        objects->positions = json_object();
    json_object_setn_new_nocheck(objects->positions, object->sha256, HASH_DIGITS,
                                 json_integer((json_int_t)objects->known.count));
    LIST_PUSH(&objects->arena, objects->known, *object);
}

void objects_forget_all(struct objects *objects)
{
    arena_free(&objects->arena);
    json_decref(objects->positions);
    objects->positions = NULL;
    objects->known = (object_list){0};
    objects->indexes_loaded = 0;
}

const struct object *objects_find(const struct objects *objects, const char *sha256)
{
    const json_t *position = json_object_get(objects->positions, sha256);
    errno = EBADMSG;
    return position ? &objects->known.items[json_integer_value(position)] : NULL;
}

static int load_index(struct objects *objects, unsigned checkpoint)
{
    AUTO_BUFFER struct buffer text = {0};
    char path[PACK_PATH_SIZE];
    snprintf(path, sizeof path, "%u/index", checkpoint);
    AUTO_FD int index = open_part(objects, path);
    if (index < 0 || fd_read_all(index, MAX_INDEX_SIZE, &text) < 0)
        return -1;
    struct object object = {.pack = PACK_ID(checkpoint, 0)};
    for (const char *line = buffer_text(&text); *line; object.offset += object.size) {
        char *end;
        if (strcspn(line, " ") != HASH_DIGITS || !line[HASH_DIGITS])
            return damaged();
        memcpy(object.sha256, line, HASH_DIGITS);
        object.size = strtoull(line + HASH_DIGITS, &end, 10);
        if (*end != '\n')
            return damaged();
        objects_know(objects, &object);
        line = end + 1;
    }
    return 0;
}

int objects_load_indexes(struct objects *objects, unsigned last)
{
    for (; objects->indexes_loaded < last; objects->indexes_loaded++)
        if (load_index(objects, objects->indexes_loaded + 1) < 0)
            return -1;
    return 0;
}

/* An object that is larger than a chunk is a whole file, whose holes were read as zeros. */
static int write_sparsely(int to, const struct object *object, const char *bytes, size_t length)
{
    if (object->size <= CHUNK_SIZE || bytes[0] != 0 || memcmp(bytes, bytes + 1, length - 1) != 0)
        return fd_write_all(to, bytes, length);
    off_t end = lseek(to, (off_t)length, SEEK_CUR);
    return end < 0 ? -1 : ftruncate(to, end);
}

static int fetch(struct objects *objects, const struct object *object, struct buffer *out, int to)
{
    int pack = !object ? damaged() : object->size ? open_pack(objects, object->pack) : 0;
    if (pack < 0)
        return -1;
    struct digest digest;
    digest_begin(&digest);
    for (uint64_t done = 0; done < object->size;) {
        ssize_t got = pread(pack, objects->chunk, MIN(object->size - done, CHUNK_SIZE),
                            (off_t)(object->offset + done));
        if (got <= 0)
            return got < 0 ? -1 : damaged();
        digest_add(&digest, objects->chunk, (size_t)got);
        done += (uint64_t)got;
        if (out)
            buffer_append(out, objects->chunk, (size_t)got);
        else if (fd_check_room(to, objects->room_to_leave) < 0 ||
                 write_sparsely(to, object, objects->chunk, (size_t)got) < 0)
            return -1;
    }
    char found[SHA256_HEX_SIZE];
    digest_end(&digest, found);
    return strcmp(found, object->sha256) == 0 ? 0 : damaged();
}

int objects_read(struct objects *objects, const struct object *object, struct buffer *out)
{
    return fetch(objects, object, out, -1);
}

int objects_copy(struct objects *objects, const struct object *object, int to)
{
    return fetch(objects, object, NULL, to);
}

int objects_begin(struct objects *objects, int dir, uint64_t pack)
{
    char path[PACK_PATH_SIZE];
    pack_path(pack, path);
    fd_close(&objects->new_data);
    objects->new_pack = pack;
    objects->new_bytes = 0;
    objects->new_data =
        openat(dir, path_basename(path), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return objects->new_data < 0 ? -1 : 0;
}

/* Sets where `out` lies: with its twin if there is one, and else next in the new pack. */
static bool is_new(const struct objects *objects, struct object *out)
{
    const struct object *twin = objects_find(objects, out->sha256);
    out->pack = twin ? twin->pack : objects->new_pack;
    out->offset = twin ? twin->offset : objects->new_bytes;
    return !twin;
}

static int account_for(struct objects *objects, const struct object *written)
{
    objects_know(objects, written);
    objects->new_bytes += written->size;
    return 0;
}

int objects_add(struct objects *objects, const char *bytes, size_t length, struct object *out)
{
    out->size = length;
    sha256_hex(bytes, length, out->sha256);
    if (!is_new(objects, out))
        return 0;
    return fd_write_all(objects->new_data, bytes, length) < 0 ? -1 : account_for(objects, out);
}

/* It is written as it is hashed, and taken back if the store turns out to have it. */
int objects_add_file(struct objects *objects, int file, uint64_t size, struct object *out)
{
    struct digest digest;
    digest_begin(&digest);
    out->size = size;
    for (uint64_t done = 0; done < size; done += CHUNK_SIZE) {
        size_t length = MIN(size - done, CHUNK_SIZE);
        errno = ESTALE;
        if (read(file, objects->chunk, length) != (ssize_t)length ||
            write_sparsely(objects->new_data, out, objects->chunk, length) < 0)
            return -1;
        digest_add(&digest, objects->chunk, length);
    }
    digest_end(&digest, out->sha256);
    if (is_new(objects, out))
        return account_for(objects, out);
    off_t end = lseek(objects->new_data, (off_t)objects->new_bytes, SEEK_SET);
    return end < 0 ? -1 : ftruncate(objects->new_data, end);
}

int objects_sync(struct objects *objects)
{
    return fsync(objects->new_data);
}

int objects_write_index(const struct objects *objects, int dir)
{
    AUTO_BUFFER struct buffer index = {0};
    LIST_EACH (object, objects->known)
        if (object->pack == objects->new_pack)
            buffer_printf(&index, "%s %" PRIu64 "\n", object->sha256, object->size);
    return publish_bytes(dir, "index", index.data, index.length,
                         (struct publish_options){.sync_file = true});
}
