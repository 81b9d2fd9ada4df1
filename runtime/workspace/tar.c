#include "runtime/workspace/tar.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <tar.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/room.h"

#define MAX_USTAR_SIZE UINT64_C(077777777777)
#define PAX_TYPE 'x'

enum {
    TAR_BLOCK = 512
};

struct ustar_header {
    char name[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8], type, link[100];
    char magic[6], version[2], unused[247];
};

struct tar_member {
    struct arena arena;
    const struct manifest_entry *entry;
    struct buffer pax; /* its extended header */
    LIST(struct chunk) chunks;
};

/* A record's length counts its own digits. */
static void add_pax(struct tar_member *member, const char *key, const char *value)
{
    size_t rest = strlen(key) + strlen(value) + strlen(" =\n"), length = rest;
    while (length != rest + (size_t)snprintf(NULL, 0, "%zu", length))
        length++;
    buffer_printf(&member->pax, "%zu %s=%s\n", length, key, value);
}

static void add_pax_number(struct tar_member *member, const char *key, uint64_t number)
{
    add_pax(member, key, arena_printf(&member->arena, "%" PRIu64, number));
}

/* The padding is a hole, which reads as zeros. */
static int end_block(int file)
{
    off_t at = lseek(file, 0, SEEK_CUR);
    return at < 0 || lseek(file, roundup(at, TAR_BLOCK), SEEK_SET) < 0 ? -1 : 0;
}

static int write_blocks(int file, const void *bytes, size_t length)
{
    return fd_write_all(file, bytes, length) < 0 ? -1 : end_block(file);
}

void tar_append_padding(struct buffer *out, uint64_t size)
{
    static const char zeros[TAR_BLOCK];
    buffer_append(out, zeros, roundup(size, (uint64_t)TAR_BLOCK) - size);
}

void tar_append_end(struct buffer *out)
{
    static const char end[2 * TAR_BLOCK];
    buffer_append(out, end, sizeof end);
}

static void append_ustar(struct buffer *out, char type, const struct manifest_entry *entry,
                         const char *link, uint64_t size)
{
    struct ustar_header header = {.uid = "0000000",
                                  .gid = "0000000",
                                  .mtime = "00000000000",
                                  .type = type,
                                  .magic = TMAGIC,
                                  .version = {'0', '0'}};
    unsigned sum = 0;
    memcpy(header.name, entry->path, strnlen(entry->path, sizeof header.name));
    memcpy(header.link, link, strnlen(link, sizeof header.link));
    snprintf(header.mode, sizeof header.mode, "%07o", entry->mode & 07777);
    snprintf(header.size, sizeof header.size, "%011" PRIo64, size > MAX_USTAR_SIZE ? 0 : size);
    memset(header.checksum, ' ', sizeof header.checksum);
    for (size_t i = 0; i < sizeof header; i++)
        sum += ((const unsigned char *)&header)[i];
    snprintf(header.checksum, sizeof header.checksum, "%06o", sum & 0777777);
    buffer_append(out, &header, sizeof header);
}

/* A timespec's nanoseconds count forwards even before 1970, but a decimal's fraction does not. */
static const char *format_time(struct arena *arena, struct timespec time)
{
    if (time.tv_sec >= 0 || time.tv_nsec == 0)
        return arena_printf(arena, "%lld.%09ld", (long long)time.tv_sec, time.tv_nsec);
    return arena_printf(arena, "-%lld.%09ld", -(long long)(time.tv_sec + 1),
                        1000000000 - time.tv_nsec);
}

static void append_headers(struct buffer *out, struct tar_member *member, char type,
                           const char *link, uint64_t size)
{
    const struct manifest_entry *entry = member->entry;
    add_pax(member, "path", entry->path);
    add_pax(member, "mtime", format_time(&member->arena, entry->modified));
    if (*link)
        add_pax(member, "linkpath", link);
    if (size > MAX_USTAR_SIZE)
        add_pax_number(member, "size", size);
    const struct manifest_entry pax = {.path = "PaxHeader", .mode = 0644};
    append_ustar(out, PAX_TYPE, &pax, "", member->pax.length);
    buffer_append(out, member->pax.data, member->pax.length);
    tar_append_padding(out, member->pax.length);
    append_ustar(out, type, entry, link, size);
}

void tar_append_header(struct buffer *out, const struct manifest_entry *entry, const char *link)
{
    struct tar_member member = {.entry = entry};
    char type = S_ISDIR(entry->mode) ? DIRTYPE : S_ISLNK(entry->mode) ? SYMTYPE : REGTYPE;
    append_headers(out, &member, type, link, entry->size);
    arena_free(&member.arena);
    buffer_free(&member.pax);
}

static int write_headers(int file, struct tar_member *member, char type, const char *link,
                         uint64_t size)
{
    AUTO_BUFFER struct buffer headers = {0};
    append_headers(&headers, member, type, link, size);
    return fd_write_all(file, headers.data, headers.length);
}

static int list_chunk(void *context, enum piece_kind kind, const char *line)
{
    struct tar_member *member = context;
    struct chunk chunk;
    errno = EBADMSG;
    if (kind != PIECE_OF_CHUNKS || chunk_parse(line, &chunk) < 0)
        return -1;
    LIST_PUSH(&member->arena, member->chunks, chunk);
    return 0;
}

/* Holes start and end at a file system's blocks, so the runs of data fill whole blocks of ours. */
static int write_sparse(struct objects *objects, struct tar_member *member, uint64_t stored,
                        int file)
{
    AUTO_BUFFER struct buffer map = {0};
    buffer_printf(&map, "%zu\n", member->chunks.count + 1);
    LIST_EACH (chunk, member->chunks)
        buffer_printf(&map, "%" PRIu64 "\n%" PRIu64 "\n", chunk->position, chunk->object.size);
    buffer_printf(&map, "%" PRIu64 "\n0\n", member->entry->size);
    add_pax(member, "GNU.sparse.major", "1");
    add_pax(member, "GNU.sparse.minor", "0");
    add_pax(member, "GNU.sparse.name", member->entry->path);
    add_pax_number(member, "GNU.sparse.realsize", member->entry->size);
    if (write_headers(file, member, REGTYPE, "",
                      roundup(map.length, (uint64_t)TAR_BLOCK) + stored) < 0 ||
        write_blocks(file, map.data, map.length) < 0)
        return -1;
    LIST_EACH (chunk, member->chunks)
        if (objects_copy(objects, &chunk->object, file) < 0 || end_block(file) < 0)
            return -1;
    return 0;
}

static int write_file(struct objects *objects, struct tar_member *member, int file)
{
    const struct manifest_entry *entry = member->entry;
    const struct piece_visitor visitor = {.line = list_chunk, .context = member};
    uint64_t stored = 0;
    if (entry->is_chunked && piece_list_read(objects, &entry->stored, &visitor) < 0)
        return -1;
    LIST_EACH (chunk, member->chunks)
        stored += roundup(chunk->object.size, (uint64_t)TAR_BLOCK);
    if (entry->is_chunked && stored < entry->size)
        return write_sparse(objects, member, stored, file);
    if (write_headers(file, member, REGTYPE, "", entry->size) < 0 ||
        manifest_copy_content(objects, entry, file) < 0)
        return -1;
    return end_block(file);
}

/* `first_names` has, for each group of hard links, the index of the entry that was written whole.
 */
static int write_member(struct objects *objects, const struct manifest *manifest,
                        struct tar_member *member, json_t *first_names, int file)
{
    const struct manifest_entry *entry = member->entry;
    AUTO_BUFFER struct buffer link = {0};
    if (S_ISDIR(entry->mode))
        return write_headers(file, member, DIRTYPE, "", 0);
    if (S_ISLNK(entry->mode))
        return manifest_read_content(objects, entry, PATH_MAX, &link) < 0
                   ? -1
                   : write_headers(file, member, SYMTYPE, buffer_text(&link), 0);
    const char *group = arena_printf(&member->arena, "%" PRIu64, entry->link_group);
    if (json_object_get(first_names, group))
        return write_headers(file, member, LNKTYPE,
                             manifest->entries.items[json_get_integer(first_names, group)].path, 0);
    if (entry->link_group != 0)
        json_object_set_new(first_names, group, json_integer(entry - manifest->entries.items));
    return write_file(objects, member, file);
}

int tar_write(struct objects *objects, const struct manifest *manifest, int file)
{
    AUTO_BUFFER struct buffer end = {0};
    AUTO_JSON *first_names = json_object();
    LIST_EACH (entry, manifest->entries) {
        struct tar_member member = {.entry = entry};
        int result = write_member(objects, manifest, &member, first_names, file);
        arena_free(&member.arena);
        buffer_free(&member.pax);
        if (result < 0 || fd_check_room(file, objects->room_to_leave) < 0)
            return -1;
    }
    tar_append_end(&end);
    return fd_write_all(file, end.data, end.length);
}
