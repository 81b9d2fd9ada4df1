/* The layout is in gitformat-index(5). Numbers are big-endian. */
#include "runtime/files/git_index.h"

#include <limits.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <string.h>
#include <sys/param.h>

#include "base/digest.h"

enum {
    HEADER_SIZE = 12,
    STATUS_SIZE = 40, /* an entry's times, inode, mode, owner and size */
    FLAGS_SIZE = 2,
    EXTENSION_HEADER_SIZE = 8,
    ALIGNMENT = 8,
    VERSION_WITH_EXTENDED_FLAGS = 3,
    VERSION_WITH_SHARED_PREFIXES = 4,

    FLAG_ASSUME_UNCHANGED = 0x8000,
    FLAG_EXTENDED = 0x4000,
    FLAG_NAME_LENGTH = 0x0fff,
    EXTENDED_SKIP_WORKTREE = 0x4000,
    EXTENDED_INTENT_TO_ADD = 0x2000
};

static uint32_t read_number(const unsigned char *bytes, size_t size)
{
    uint32_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | bytes[i];
    return value;
}

static void put_number(struct buffer *out, uint32_t value, size_t size)
{
    while (size-- > 0)
        buffer_putc(out, (char)(value >> 8 * size));
}

/* Version 4 begins a name with how many bytes of the one before to drop. */
static int read_shared_length(const struct git_index *index, size_t *at, size_t *shared)
{
    size_t count = index->entries.count;
    size_t previous = count ? strlen(index->entries.items[count - 1].path) : 0;
    for (size_t dropped = 0; *at < index->length - index->hash_size; dropped = (dropped + 1) << 7) {
        unsigned char byte = index->bytes[(*at)++];
        if ((dropped += byte & 0x7f) > previous)
            return -1;
        *shared = previous - dropped;
        if (!(byte & 0x80))
            return 0;
    }
    return -1;
}

static int read_entry(struct arena *arena, struct git_index *index, size_t *at, size_t *room)
{
    size_t end = index->length - index->hash_size, shared = 0;
    struct git_index_entry entry = {.start = *at};
    *at += STATUS_SIZE + index->hash_size + FLAGS_SIZE;
    if (*at + FLAGS_SIZE > end)
        return -1;
    entry.flags = (uint16_t)read_number(index->bytes + *at - FLAGS_SIZE, FLAGS_SIZE);
    if (entry.flags & FLAG_EXTENDED) {
        entry.extended_flags = (uint16_t)read_number(index->bytes + *at, FLAGS_SIZE);
        *at += FLAGS_SIZE;
    }
    entry.name_start = *at;
    bool shares = index->version == VERSION_WITH_SHARED_PREFIXES;
    if (shares && read_shared_length(index, at, &shared) < 0)
        return -1;
    entry.path = (const char *)index->bytes + *at;
    size_t own = strnlen(entry.path, end - *at), length = shared + own;
    size_t cost = 2 * sizeof entry + (shares ? length : 0);
    *at += own + 1;
    if (!shares)
        *at = entry.start + roundup(*at - entry.start, (size_t)ALIGNMENT);
    if (*at > end || length == 0 || length >= PATH_MAX || cost > *room ||
        length != (entry.flags & FLAG_NAME_LENGTH))
        return -1;
    *room -= cost;
    if (shared > 0)
        entry.path = arena_printf(arena, "%.*s%s", (int)shared,
                                  index->entries.items[index->entries.count - 1].path, entry.path);
    entry.end = *at;
    LIST_PUSH(arena, index->entries, entry);
    return 0;
}

static size_t extension_size(const unsigned char *extension)
{
    return EXTENSION_HEADER_SIZE + (size_t)read_number(extension + 4, 4);
}

static int read_body(struct arena *arena, struct git_index *index, size_t *room)
{
    size_t at = HEADER_SIZE;
    if (index->length < HEADER_SIZE + index->hash_size || memcmp(index->bytes, "DIRC", 4) != 0)
        return -1;
    index->version = read_number(index->bytes + 4, 4);
    if (index->version < 2 || index->version > VERSION_WITH_SHARED_PREFIXES)
        return -1;
    for (uint32_t left = read_number(index->bytes + 8, 4); left > 0; left--)
        if (read_entry(arena, index, &at, room) < 0)
            return -1;
    index->extensions_start = at;
    size_t end = index->length - index->hash_size;
    /* "link" says that the entries are only changes to another file's. */
    while (at + EXTENSION_HEADER_SIZE <= end && memcmp(index->bytes + at, "link", 4) != 0)
        at += extension_size(index->bytes + at);
    return at == end ? 0 : -1;
}

/* The file does not say which hash it uses, but only one size makes its lengths add up. */
int git_index_parse(struct arena *arena, const void *bytes, size_t length, size_t *room,
                    struct git_index *out)
{
    static const size_t hash_sizes[] = {SHA1_DIGEST_SIZE, SHA256_DIGEST_SIZE};
    for (size_t i = 0; i < COUNT_OF(hash_sizes); i++) {
        *out = (struct git_index){bytes, length, hash_sizes[i]};
        if (read_body(arena, out, room) == 0)
            return 0;
    }
    *out = (struct git_index){0};
    return -1;
}

size_t git_index_seek(const struct git_index *index, const char *path)
{
    size_t low = 0, high = index->entries.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(index->entries.items[middle].path, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const unsigned char *git_index_entry_id(const struct git_index *index,
                                        const struct git_index_entry *entry)
{
    return index->bytes + entry->start + STATUS_SIZE;
}

bool git_index_entry_is_added(const struct git_index_entry *entry)
{
    return !(entry->extended_flags & EXTENDED_INTENT_TO_ADD);
}

bool git_index_entry_is_marked(const struct git_index_entry *entry)
{
    return (entry->flags & FLAG_ASSUME_UNCHANGED) &&
           (entry->extended_flags & EXTENDED_SKIP_WORKTREE);
}

void git_index_entry_mark(struct git_index_entry *entry, bool is_marked)
{
    entry->flags &= (uint16_t) ~(FLAG_ASSUME_UNCHANGED | FLAG_EXTENDED);
    entry->extended_flags &= (uint16_t)~EXTENDED_SKIP_WORKTREE;
    if (is_marked) {
        entry->flags |= FLAG_ASSUME_UNCHANGED;
        entry->extended_flags |= EXTENDED_SKIP_WORKTREE;
    }
    if (entry->extended_flags)
        entry->flags |= FLAG_EXTENDED;
}

static void put_entry(const struct git_index *index, const struct git_index_entry *entry,
                      struct buffer *out)
{
    size_t start = out->length;
    buffer_append(out, index->bytes + entry->start, STATUS_SIZE + index->hash_size);
    put_number(out, entry->flags, FLAGS_SIZE);
    if (entry->flags & FLAG_EXTENDED)
        put_number(out, entry->extended_flags, FLAGS_SIZE);
    if (index->version == VERSION_WITH_SHARED_PREFIXES) {
        buffer_append(out, index->bytes + entry->name_start, entry->end - entry->name_start);
        return;
    }
    buffer_puts(out, entry->path);
    do
        buffer_putc(out, '\0');
    while ((out->length - start) % ALIGNMENT != 0);
}

static void put_checksum(const struct nettle_hash *hash, struct buffer *out)
{
    AUTO_FREE void *state = must_alloc(hash->context_size);
    uint8_t sum[SHA256_DIGEST_SIZE];
    hash->init(state);
    hash->update(state, out->length, (const uint8_t *)out->data);
    hash_finish(hash, state, sum);
    buffer_append(out, sum, hash->digest_size);
}

void git_index_format(const struct git_index *index, struct buffer *out)
{
    buffer_puts(out, "DIRC");
    put_number(out, MAX(index->version, VERSION_WITH_EXTENDED_FLAGS), 4);
    put_number(out, (uint32_t)index->entries.count, 4);
    LIST_EACH (entry, index->entries)
        put_entry(index, entry, out);
    /* These two optional extensions hold offsets, which have moved. */
    for (const unsigned char *at = index->bytes + index->extensions_start;
         at < index->bytes + index->length - index->hash_size; at += extension_size(at))
        if (memcmp(at, "EOIE", 4) != 0 && memcmp(at, "IEOT", 4) != 0)
            buffer_append(out, at, extension_size(at));
    put_checksum(index->hash_size == SHA1_DIGEST_SIZE ? &nettle_sha1 : &nettle_sha256, out);
}
