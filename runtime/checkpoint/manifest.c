/*
 * A stored entry is "SECONDS NANOSECONDS MODE HASH SIZE GROUP WHERE PATH". WHERE is "-" for a
 * folder, "PACK:OFFSET" for content that is one object, and "=" and an object for a list of chunks.
 * Format 1 has only "SECONDS NANOSECONDS MODE HASH PATH".
 */
#include "runtime/checkpoint/manifest.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/path.h"

enum {
    FEWEST_RESERVED = 256
};

struct manifest_reading {
    struct objects *objects;
    struct manifest *manifest;
};

const char *const left_out_names[LEFT_OUT_COUNT] = {
    [LEFT_OUT_HIDDEN] = "hidden",
    [LEFT_OUT_CACHE] = "cache",
    [LEFT_OUT_SPECIAL_FILE] = "special_file",
    [LEFT_OUT_UNREADABLE] = "unreadable",
    [LEFT_OUT_MOUNT] = "mount",
    [LEFT_OUT_TOO_DEEP] = "too_deep",
    [LEFT_OUT_TOO_LARGE] = "too_large",
    [LEFT_OUT_TOO_MANY] = "too_many",
    [LEFT_OUT_SECRET_NAME] = "secret_name",
};

static int damaged(void)
{
    errno = EBADMSG;
    return -1;
}

void manifest_free(struct manifest *manifest)
{
    arena_free(&manifest->arena);
    *manifest = (struct manifest){0};
}

void manifest_reserve(struct manifest *manifest, size_t count)
{
    if (count < FEWEST_RESERVED || manifest->entries.count > 0)
        return;
    /* A power of two, as LIST_PUSH expects. The pages that stay unused cost nothing. */
    for (manifest->entries.reserved = FEWEST_RESERVED; manifest->entries.reserved < count;)
        manifest->entries.reserved *= 2;
    manifest->entries.items =
        arena_alloc(&manifest->arena, manifest->entries.reserved * sizeof(struct manifest_entry));
}

void manifest_push(struct manifest *manifest, const struct manifest_entry *entry)
{
    if (manifest->entries.count < manifest->entries.reserved)
        manifest->entries.items[manifest->entries.count++] = *entry;
    else
        LIST_PUSH(&manifest->arena, manifest->entries, *entry);
}

struct file_stamp file_stamp_of(const struct stat *status)
{
    return (struct file_stamp){STAMP_STATUS, status->st_ino, status->st_ctim, status->st_atim};
}

bool manifest_stamp_fits(const struct manifest_entry *entry, const struct stat *status)
{
    const struct file_stamp *stamp = &entry->stamp;
    return stamp->kind == STAMP_STATUS && stamp->inode == status->st_ino &&
           (entry->mode & S_IFMT) == (status->st_mode & S_IFMT) &&
           entry->size == (uint64_t)status->st_size &&
           entry->modified.tv_sec == status->st_mtim.tv_sec &&
           entry->modified.tv_nsec == status->st_mtim.tv_nsec &&
           stamp->changed.tv_sec == status->st_ctim.tv_sec &&
           stamp->changed.tv_nsec == status->st_ctim.tv_nsec;
}

enum left_out manifest_left_out(const struct manifest_entry *entry)
{
    if (!entry || !S_ISSOCK(entry->mode))
        return NOT_LEFT_OUT;
    mode_t number = entry->mode & ALLPERMS;
    return number < LEFT_OUT_COUNT ? (enum left_out)number : LEFT_OUT_UNREADABLE;
}

const struct manifest_entry *manifest_seek(const struct manifest *manifest, size_t *next,
                                           const char *path)
{
    for (; *next < manifest->entries.count; ++*next) {
        int order = path_compare(manifest->entries.items[*next].path, path);
        if (order >= 0)
            return order == 0 ? &manifest->entries.items[*next] : NULL;
    }
    return NULL;
}

static int note_piece(void *context, const struct object *piece)
{
    struct manifest *manifest = ((struct manifest_reading *)context)->manifest;
    LIST_PUSH(&manifest->arena, manifest->pieces, *piece);
    return 1;
}

static void format_entry(const struct manifest_entry *entry, struct buffer *out)
{
    buffer_printf(out, "%lld %ld %o %s %" PRIu64 " %" PRIx64 " ", (long long)entry->modified.tv_sec,
                  entry->modified.tv_nsec, entry->mode, entry->sha256, entry->size,
                  entry->link_group);
    if (S_ISDIR(entry->mode)) {
        buffer_putc(out, '-');
    } else if (entry->is_chunked) {
        buffer_putc(out, '=');
        object_format(&entry->stored, out);
    } else {
        buffer_printf(out, "%" PRIx64 ":%" PRIu64, entry->stored.pack, entry->stored.offset);
    }
    buffer_putc(out, ' ');
    buffer_append(out, entry->path, strlen(entry->path) + 1);
}

int manifest_store(struct objects *objects, struct manifest *manifest)
{
    AUTO_BUFFER struct buffer lines = {0};
    struct manifest_reading reading = {objects, manifest};
    LIST_EACH (entry, manifest->entries)
        format_entry(entry, &lines);
    return piece_list_store(objects, PIECE_OF_ENTRIES, &lines,
                            &(struct piece_visitor){note_piece, .context = &reading},
                            &manifest->top);
}

/* Each of these two returns what follows, or NULL. */
static const char *find_v1_content(const struct objects *objects, const char *rest,
                                   struct manifest_entry *entry)
{
    if (S_ISDIR(entry->mode))
        return rest;
    const struct object *object = objects_find(objects, entry->sha256);
    if (!object)
        return NULL;
    entry->stored = *object;
    entry->size = object->size;
    return rest;
}

static const char *parse_content(const char *text, struct manifest_entry *entry)
{
    char *rest;
    entry->size = strtoull(text, &rest, 10);
    entry->link_group = strtoull(rest, &rest, 16);
    if (rest[0] != ' ' || !rest[1])
        return NULL;
    if (S_ISDIR(entry->mode))
        return rest + 2;
    entry->is_chunked = rest[1] == '=';
    if (entry->is_chunked)
        return object_parse(rest + 2, &entry->stored);
    entry->stored.pack = strtoull(rest, &rest, 16);
    if (*rest != ':')
        return NULL;
    entry->stored.offset = strtoull(rest + 1, &rest, 10);
    entry->stored.size = entry->size;
    memcpy(entry->stored.sha256, entry->sha256, SHA256_HEX_SIZE);
    return rest;
}

int manifest_parse_entry(const struct objects *objects, enum piece_kind kind, const char *line,
                         struct manifest_entry *out)
{
    char *hash;
    *out = (struct manifest_entry){0};
    out->modified.tv_sec = strtoll(line, &hash, 10);
    out->modified.tv_nsec = strtol(hash, &hash, 10);
    out->mode = (mode_t)strtoul(hash, &hash, 8);
    hash += strspn(hash, " ");
    size_t digits = strcspn(hash, " ");
    if (digits >= SHA256_HEX_SIZE || kind == PIECE_OF_CHUNKS)
        return damaged();
    memcpy(out->sha256, hash, digits);
    const char *rest = kind == PIECE_OF_V1_ENTRIES ? find_v1_content(objects, hash + digits, out)
                                                   : parse_content(hash + digits, out);
    if (!rest || *rest != ' ')
        return damaged();
    out->path = rest + 1;
    return 0;
}

static int add_entry(void *context, enum piece_kind kind, const char *line)
{
    const struct manifest_reading *reading = context;
    struct manifest *manifest = reading->manifest;
    struct manifest_entry entry;
    if (manifest_parse_entry(reading->objects, kind, line, &entry) < 0)
        return -1;
    entry.path = path_clean_relative(&manifest->arena, entry.path);
    if (!entry.path || !*entry.path)
        return damaged();
    manifest_push(manifest, &entry);
    return 0;
}

int manifest_load(struct objects *objects, const struct object *top, struct manifest *out)
{
    struct manifest_reading reading = {objects, out};
    if (top)
        out->top = *top;
    return piece_list_read(objects, top, &(struct piece_visitor){note_piece, add_entry, &reading});
}

json_t *manifest_summary(const struct manifest *manifest)
{
    AUTO_BUFFER struct buffer text = {0};
    struct digest digest;
    char sha256[SHA256_HEX_SIZE];
    uint64_t bytes = 0;
    digest_begin(&digest);
    LIST_EACH (entry, manifest->entries) {
        buffer_printf(&text, "%o %s %s", entry->mode, entry->sha256, entry->path);
        digest_add(&digest, text.data, text.length + 1);
        buffer_set_length(&text, 0);
        if (S_ISREG(entry->mode) && (bytes += entry->size) > JSON_MAX_INTEGER)
            bytes = JSON_MAX_INTEGER;
    }
    digest_end(&digest, sha256);
    object_format(&manifest->top, &text);
    return json_pack("{s:s, s:s, s:s, s:I, s:I}", "tree", manifest->top.sha256, "tree_at",
                     text.data, "sha256", sha256, "files", (json_int_t)manifest->entries.count,
                     "bytes", (json_int_t)bytes);
}

void chunk_format(const struct chunk *chunk, struct buffer *out)
{
    buffer_printf(out, "%" PRIu64 " ", chunk->position);
    object_format(&chunk->object, out);
    buffer_putc(out, '\0');
}

int chunk_parse(const char *line, struct chunk *out)
{
    char *rest;
    out->position = strtoull(line, &rest, 10);
    return *rest == ' ' && object_parse(rest + 1, &out->object) ? 0 : damaged();
}

struct content_copy {
    struct objects *objects;
    int to;
    struct buffer *out; /* instead of `to` */
    uint64_t start;
};

static int copy_chunk(void *context, enum piece_kind kind, const char *line)
{
    const struct content_copy *copy = context;
    struct chunk chunk;
    if (kind != PIECE_OF_CHUNKS || chunk_parse(line, &chunk) < 0)
        return damaged();
    if (!copy->out)
        return lseek(copy->to, (off_t)(copy->start + chunk.position), SEEK_SET) < 0
                   ? -1
                   : objects_copy(copy->objects, &chunk.object, copy->to);
    while (copy->out->length < copy->start + chunk.position)
        buffer_putc(copy->out, '\0');
    return objects_read(copy->objects, &chunk.object, copy->out);
}

int manifest_copy_content(struct objects *objects, const struct manifest_entry *entry, int to)
{
    if (!entry->is_chunked)
        return objects_copy(objects, &entry->stored, to);
    off_t start = lseek(to, 0, SEEK_CUR);
    struct content_copy copy = {objects, to, .start = (uint64_t)start};
    const struct piece_visitor visitor = {.line = copy_chunk, .context = &copy};
    if (start < 0 || piece_list_read(objects, &entry->stored, &visitor) < 0 ||
        ftruncate(to, start + (off_t)entry->size) < 0)
        return -1;
    return lseek(to, 0, SEEK_END) < 0 ? -1 : 0;
}

int manifest_read_content(struct objects *objects, const struct manifest_entry *entry, size_t cap,
                          struct buffer *out)
{
    errno = EFBIG;
    if (entry->size > cap)
        return -1;
    if (!entry->is_chunked)
        return objects_read(objects, &entry->stored, out);
    struct content_copy copy = {objects, -1, out, out->length};
    const struct piece_visitor visitor = {.line = copy_chunk, .context = &copy};
    if (piece_list_read(objects, &entry->stored, &visitor) < 0)
        return -1;
    while (out->length < copy.start + entry->size)
        buffer_putc(out, '\0');
    return 0;
}

struct duplication {
    struct objects *source, *to;
    struct buffer chunks;
};

static int duplicate_object(const struct duplication *duplication, struct object *object)
{
    struct objects *to = duplication->to;
    const struct object *twin = objects_find(to, object->sha256);
    if (twin) {
        *object = *twin;
        return 0;
    }
    if (objects_copy(duplication->source, object, to->new_data) < 0)
        return -1;
    object->pack = to->new_pack;
    object->offset = to->new_bytes;
    to->new_bytes += object->size;
    objects_know(to, object);
    return 0;
}

static int duplicate_chunk(void *context, enum piece_kind kind, const char *line)
{
    struct duplication *duplication = context;
    struct chunk chunk;
    if (kind != PIECE_OF_CHUNKS || chunk_parse(line, &chunk) < 0)
        return damaged();
    if (duplicate_object(duplication, &chunk.object) < 0)
        return -1;
    chunk_format(&chunk, &duplication->chunks);
    return 0;
}

static int duplicate_content(struct duplication duplication, struct manifest_entry *entry)
{
    if (!entry->is_chunked)
        return duplicate_object(&duplication, &entry->stored);
    const struct piece_visitor visitor = {.line = duplicate_chunk, .context = &duplication};
    bool is_done = piece_list_read(duplication.source, &entry->stored, &visitor) == 0 &&
                   piece_list_store(duplication.to, PIECE_OF_CHUNKS, &duplication.chunks, &visitor,
                                    &entry->stored) == 0;
    buffer_free(&duplication.chunks);
    return is_done ? 0 : -1;
}

int manifest_duplicate(struct objects *source, const struct manifest *from, struct objects *to,
                       struct manifest *out)
{
    LIST_EACH (original, from->entries) {
        struct manifest_entry entry = *original;
        entry.path = arena_strdup(&out->arena, entry.path);
        if (!S_ISDIR(entry.mode) && duplicate_content((struct duplication){source, to}, &entry) < 0)
            return -1;
        LIST_PUSH(&out->arena, out->entries, entry);
    }
    return manifest_store(to, out);
}
