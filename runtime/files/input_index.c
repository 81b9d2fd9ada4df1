#include "runtime/files/input_index.h"

#include <fcntl.h>
#include <sodium.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/fs/boot_id.h"
#include "base/fs/fd.h"
#include "base/fs/publish.h"

enum {
    FORMAT = 1,
    MAX_INDEX_SIZE = 1024 * 1024 * 1024
};

struct index_header {
    unsigned char checksum[crypto_shorthash_BYTES]; /* of the rest of the file */
    uint64_t disk_bytes;
};

/* The key is made of the format and the boot id, so a change of either voids the index. */
static int checksum(const struct buffer *file, unsigned char out[crypto_shorthash_BYTES])
{
    char key[64] = {FORMAT};
    if (boot_id_read(key + 1, &(struct error){0}) < 0)
        return -1;
    return crypto_shorthash(out, (const unsigned char *)file->data + crypto_shorthash_BYTES,
                            file->length - crypto_shorthash_BYTES, (const unsigned char *)key);
}

void input_index_load(struct input_index *index, int dir)
{
    struct index_header header = {0};
    struct error absent;
    *index = (struct input_index){.next = sizeof header};
    buffer_append(&index->seen, &header, sizeof header);
    if (file_read(dir, INPUT_INDEX_FILE, MAX_INDEX_SIZE, &index->known, &absent) < 0 ||
        index->known.length < sizeof header || checksum(&index->known, header.checksum) < 0 ||
        memcmp(index->known.data, header.checksum, sizeof header.checksum) != 0)
        buffer_set_length(&index->known, 0);
}

void input_index_free(struct input_index *index)
{
    buffer_free(&index->known);
    buffer_free(&index->seen);
}

const struct index_entry *input_index_peek(const struct input_index *index)
{
    return index->next < index->known.length ? (const void *)(index->known.data + index->next)
                                             : NULL;
}

void input_index_advance(struct input_index *index)
{
    index->next += input_index_peek(index)->length;
}

void input_index_add(struct input_index *index, const struct index_entry *entry, const char *path)
{
    const size_t fixed = offsetof(struct index_entry, path);
    size_t path_size = strlen(path) + 1;
    size_t length = roundup(fixed + path_size, _Alignof(struct index_entry));
    struct index_entry *added = memset(buffer_reserve(&index->seen, length), 0, length);
    memcpy(added, entry, fixed);
    memcpy(added->path, path, path_size);
    added->length = (uint32_t)length;
    buffer_set_length(&index->seen, index->seen.length + length);
}

int input_index_save(struct input_index *index, int dir, uint64_t disk_bytes)
{
    struct index_header *header = (void *)index->seen.data;
    if (index->seen.length == index->known.length &&
        memcmp(header + 1, index->known.data + sizeof *header,
               index->seen.length - sizeof *header) == 0 &&
        input_index_disk_bytes(dir) >= 0)
        return 0;
    header->disk_bytes = disk_bytes + index->seen.length;
    if (checksum(&index->seen, header->checksum) < 0)
        return -1;
    return publish_bytes(
        dir, INPUT_INDEX_FILE, index->seen.data, index->seen.length,
        (struct publish_options){.temp_name = ".index-XXXXXXXX", .start_unnamed = true});
}

int64_t input_index_disk_bytes(int dir)
{
    struct index_header header;
    AUTO_FD int file = openat(dir, INPUT_INDEX_FILE, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    return file >= 0 && read(file, &header, sizeof header) == sizeof header
               ? (int64_t)header.disk_bytes
               : -1;
}
