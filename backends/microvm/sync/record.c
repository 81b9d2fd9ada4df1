#include "backends/microvm/sync/record.h"

#include <endian.h>
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"

enum {
    HAS_CURSOR = 1 << 0,
    HAS_NAME = 1 << 1,
    HAS_OTHER_NAME = 1 << 2,
    HAS_LINK_TEXT = 1 << 3,
    HAS_ATTRIBUTES = 1 << 4,
    HAS_NUMBER = 1 << 5,
    HAS_DATA = 1 << 6,

    LARGEST_RECORD = SYNC_MAX_DATA + 64
};

static const unsigned fields_of[SYNC_RECORD_KIND_COUNT] = {
    [SYNC_END] = HAS_NUMBER,
    [SYNC_ENTER] = HAS_CURSOR | HAS_NAME,
    [SYNC_LEAVE] = HAS_CURSOR,
    [SYNC_FOLDER] = HAS_NAME,
    [SYNC_SYMLINK] = HAS_NAME | HAS_LINK_TEXT | HAS_ATTRIBUTES,
    [SYNC_NODE] = HAS_NAME | HAS_ATTRIBUTES,
    [SYNC_MOVE] = HAS_NAME | HAS_OTHER_NAME,
    [SYNC_LINK] = HAS_NAME | HAS_OTHER_NAME,
    [SYNC_FILE] = HAS_NAME | HAS_NUMBER,
    [SYNC_DATA] = HAS_NUMBER | HAS_DATA,
    [SYNC_FILE_END] = HAS_ATTRIBUTES | HAS_NUMBER,
    [SYNC_MOUNT_POINT] = HAS_NAME | HAS_ATTRIBUTES,
    [SYNC_ATTRIBUTES] = HAS_NAME | HAS_ATTRIBUTES,
    [SYNC_ROOT_ATTRIBUTES] = HAS_ATTRIBUTES,
    [SYNC_REMOVE] = HAS_NAME,
    [SYNC_KEEP] = HAS_NAME,
};

static const char *move_text(struct wire *wire, const char *text, size_t max_length)
{
    text = wire_text(wire, text);
    wire->failed |= !text || !*text || strlen(text) > max_length;
    return text;
}

static const char *move_name(struct wire *wire, const char *name)
{
    name = move_text(wire, name, NAME_MAX);
    wire->failed |= name && (strchr(name, '/') || path_is_dot_or_dot_dot(name));
    return name;
}

static void move_record(struct wire *wire, struct sync_record *record)
{
    WIRE_RANGE(wire, record->kind, 0, SYNC_RECORD_KIND_COUNT - 1);
    unsigned fields = fields_of[record->kind];
    if (fields & HAS_CURSOR)
        WIRE_RANGE(wire, record->cursor, 0, SYNC_CURSOR_COUNT - 1);
    if (fields & HAS_NAME)
        record->name = move_name(wire, record->name);
    if (fields & HAS_OTHER_NAME)
        record->other = move_name(wire, record->other);
    if (fields & HAS_LINK_TEXT)
        record->other = move_text(wire, record->other, PATH_MAX - 1);
    if (fields & HAS_ATTRIBUTES) {
        WIRE_RANGE(wire, record->mode, 0, UINT16_MAX);
        WIRE_NUMBER(wire, record->modified.tv_sec);
        WIRE_RANGE(wire, record->modified.tv_nsec, 0, 999999999);
    }
    if (fields & HAS_NUMBER)
        WIRE_RANGE(wire, record->number, 0, INT64_MAX);
    if (fields & HAS_DATA) {
        WIRE_RANGE(wire, record->length, 1, SYNC_MAX_DATA);
        record->data = wire_view(wire, record->data, record->length);
    }
}

static void send_batch(struct sync_writer *writer)
{
    struct buffer *batch = &writer->batch;
    uint32_t length = htole32((uint32_t)(batch->length - sizeof length));
    memcpy(batch->data, &length, sizeof length);
    if (!writer->errnum && fd_write_all(writer->fd, batch->data, batch->length) < 0)
        writer->errnum = errno;
    buffer_set_length(batch, 0);
}

void sync_write(struct sync_writer *writer, struct sync_record record)
{
    if (writer->batch.length == 0)
        buffer_append(&writer->batch, &(uint32_t){0}, sizeof(uint32_t));
    move_record(&(struct wire){.out = &writer->batch}, &record);
    if (record.kind == SYNC_END || record.kind == SYNC_SCANNED ||
        writer->batch.length > SYNC_MAX_BATCH - LARGEST_RECORD)
        send_batch(writer);
    if (record.kind == SYNC_END)
        buffer_free(&writer->batch);
}

void sync_reader_free(struct sync_reader *reader)
{
    buffer_free(&reader->batch);
    arena_free(&reader->arena);
}

static int read_exactly(int fd, void *out, size_t length, struct error *err)
{
    for (size_t done = 0; done < length;) {
        ssize_t got = read(fd, (char *)out + done, length - done);
        if (got == 0)
            return error_set(err, "the sync's stream ended before its end mark");
        if (got < 0 && errno != EINTR)
            return error_errno(err, "cannot read the sync's stream");
        done += got > 0 ? (size_t)got : 0;
    }
    return 0;
}

static int read_batch(struct sync_reader *reader, struct error *err)
{
    uint32_t length = 0;
    if (read_exactly(reader->fd, &length, sizeof length, err) < 0)
        return -1;
    length = le32toh(length);
    if (length > SYNC_MAX_BATCH)
        return error_set(err, "the sync has a batch of %u bytes, over the cap of %d", length,
                         SYNC_MAX_BATCH);
    void *bytes = buffer_reserve(&reader->batch, length);
    arena_free(&reader->arena);
    reader->wire = (struct wire){.next = bytes, .left = length, .arena = &reader->arena};
    return read_exactly(reader->fd, bytes, length, err);
}

int sync_read(struct sync_reader *reader, struct sync_record *record, struct error *err)
{
    if (sync_reader_is_between_batches(reader) && read_batch(reader, err) < 0)
        return -1;
    *record = (struct sync_record){0};
    move_record(&reader->wire, record);
    if (reader->wire.failed || (record->kind == SYNC_END && !wire_was_read_whole(&reader->wire)))
        return error_set(err, "the sync has a malformed record");
    return 0;
}
