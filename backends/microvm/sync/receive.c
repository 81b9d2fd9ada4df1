/*
 * The receiver checks each record against the caps and against what may come next, and applies it.
 * A change that fails does not end the sync: the rest is still saved, and the stream stays in step.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "backends/microvm/sync/apply.h"
#include "backends/microvm/sync/cursor.h"
#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/text.h"

enum {
    BLOCK_SIZE = 4096,
    LONGEST_INLINE_LINK = 59,
    /* A tree that changes while it is read can yield more than its disk holds at one time. */
    BYTES_FACTOR = 2,
    SPARE_BYTES = 1 << 20,
    /* An entry can be removed, moved or kept, then made, and then given attributes. */
    RECORDS_FOR_A_FILE = 8,
    SPARE_RECORDS = 1024
};

struct receiver_cursor {
    struct dir_cursor place;
    uint64_t depth;      /* as the sender sees it; more than the place's past a failed step */
    bool has_lost_track; /* it could not go up, and is of no further use */
};

enum receiver_state {
    BETWEEN_ENTRIES,
    IN_A_FILE,
    IN_A_KEEP_LIST
};

struct sync_receiver {
    int root;
    const struct sync_receive_options *options;
    struct receiver_cursor cursors[SYNC_CURSOR_COUNT];
    bool has_begun;
    enum receiver_state state;

    struct incoming_file file; /* closed if its records are being passed over */
    int64_t next_offset;

    struct arena arena;
    string_list members; /* of the folder that is being pruned */
    size_t next_member;

    struct sync_totals totals;
    uint64_t block_bytes; /* in whole blocks, with those of folders and links */
    bool has_failed, has_failed_move;
    struct error *err;
};

static const struct {
    const char *verb;
    sync_change *apply;
} changes[SYNC_RECORD_KIND_COUNT] = {
    [SYNC_FOLDER] = {"make the folder", sync_make_folder},
    [SYNC_SYMLINK] = {"make the link", sync_make_symlink},
    [SYNC_NODE] = {"make", sync_make_node},
    [SYNC_MOVE] = {"move a file to", sync_move},
    [SYNC_LINK] = {"make the hard link", sync_link},
    [SYNC_MOUNT_POINT] = {"make", sync_make_mount_point},
    [SYNC_ATTRIBUTES] = {"set the mode and time of", sync_set_attributes},
};

/* Keeps the first failure, from errno. */
static void note_failure(struct sync_receiver *receiver, const char *verb, const char *name)
{
    int errnum = errno;
    AUTO_BUFFER struct buffer shown = {0};
    text_append_printable(&shown, name, strlen(name));
    errno = errnum;
    if (!receiver->has_failed)
        error_errno(receiver->err, "cannot %s '%s'", verb, buffer_text(&shown));
    receiver->has_failed = true;
}

/* The folder that a cursor is in, or -1 if it could not get there. */
static int folder_of(const struct sync_receiver *receiver, enum sync_cursor_id id)
{
    const struct receiver_cursor *cursor = &receiver->cursors[id];
    return cursor->has_lost_track || cursor->depth > cursor->place.depth ? -1 : cursor->place.fd;
}

/* Mount points are left alone, so it is no failure that one could not be changed. */
static void note_failure_at(struct sync_receiver *receiver, const char *verb, const char *name)
{
    int errnum = errno;
    AUTO_FD int fd = member_open(folder_of(receiver, SYNC_TARGET), name, O_PATH);
    if (fd < 0 && errno == EXDEV)
        return;
    errno = errnum;
    note_failure(receiver, verb, name);
}

/* Not before the first change, since this unlocks the root, and only a change restores its mode. */
static void begin(struct sync_receiver *receiver)
{
    receiver->has_begun = true;
    for (size_t id = 0; id < SYNC_CURSOR_COUNT; id++) {
        struct receiver_cursor *cursor = &receiver->cursors[id];
        cursor->has_lost_track = cursor_open(&cursor->place, receiver->root, UNLOCK_FOR_GOOD) < 0;
        if (cursor->has_lost_track)
            note_failure(receiver, "open", ".");
    }
}

static void enter(struct sync_receiver *receiver, const struct sync_record *record)
{
    struct receiver_cursor *cursor = &receiver->cursors[record->cursor];
    if (folder_of(receiver, record->cursor) >= 0 &&
        cursor_enter(&cursor->place, record->name) < 0 && errno != EXDEV)
        note_failure(receiver, "enter", record->name);
    cursor->depth++;
}

static void leave(struct sync_receiver *receiver, const struct sync_record *record)
{
    struct receiver_cursor *cursor = &receiver->cursors[record->cursor];
    if (folder_of(receiver, record->cursor) >= 0 && cursor_leave(&cursor->place) < 0) {
        note_failure(receiver, "return to", "..");
        cursor->has_lost_track = true;
    }
    cursor->depth--;
}

/*
 * After a failed move, a removal could take the only copy of that file. A folder with a mount point
 * in it is emptied of all else, and stays: the sender may have renamed it, with its own mount.
 */
static void remove_member(struct sync_receiver *receiver, const char *name)
{
    int dir = folder_of(receiver, SYNC_TARGET);
    if (dir >= 0 && !receiver->has_failed_move && sync_remove(dir, name) < 0 && errno != EBUSY)
        note_failure_at(receiver, "remove", name);
}

/* Removes the members that sort before `kept`, or with NULL all that remain. */
static void prune_up_to(struct sync_receiver *receiver, const char *kept)
{
    int dir = folder_of(receiver, SYNC_TARGET);
    if (receiver->state != IN_A_KEEP_LIST) {
        arena_free(&receiver->arena);
        receiver->members = (string_list){0};
        receiver->next_member = 0;
        if (dir >= 0 && dir_list(&receiver->arena, dir, ".", &receiver->members) < 0)
            note_failure(receiver, "list", ".");
    }
    receiver->state = kept ? IN_A_KEEP_LIST : BETWEEN_ENTRIES;
    for (; receiver->next_member < receiver->members.count; receiver->next_member++) {
        const char *name = receiver->members.items[receiver->next_member];
        int order = kept ? strcmp(name, kept) : -1;
        if (order > 0)
            break;
        if (order < 0)
            remove_member(receiver, name);
    }
}

static void receive_file_part(struct sync_receiver *receiver, const struct sync_record *record)
{
    struct incoming_file *file = &receiver->file;
    int dir = folder_of(receiver, SYNC_TARGET), result = 0;
    receiver->state = record->kind == SYNC_FILE_END ? BETWEEN_ENTRIES : IN_A_FILE;
    receiver->next_offset = record->kind == SYNC_DATA ? record->number + (off_t)record->length : 0;
    if (record->kind == SYNC_FILE && dir >= 0)
        result = sync_file_begin(file, dir, record);
    else if (record->kind == SYNC_DATA && file->pending.fd >= 0)
        result = sync_file_write(file, record);
    else if (file->pending.fd >= 0)
        result = sync_file_finish(file, receiver->options, record);
    if (result < 0)
        note_failure_at(receiver, "write", file->pending.path);
    if (result < 0 || record->kind == SYNC_FILE_END)
        publish_abort(&file->pending);
}

static void change_member(struct sync_receiver *receiver, const struct sync_record *record)
{
    const struct sync_place place = {folder_of(receiver, SYNC_TARGET),
                                     folder_of(receiver, SYNC_SOURCE), receiver->options};
    if (place.dir >= 0 && changes[record->kind].apply(&place, record) == 0)
        return;
    if (place.dir >= 0)
        note_failure_at(receiver, changes[record->kind].verb, record->name);
    receiver->has_failed_move |= record->kind == SYNC_MOVE && receiver->has_failed;
}

static void apply(struct sync_receiver *receiver, const struct sync_record *record)
{
    if (!receiver->has_begun)
        begin(receiver);
    switch (record->kind) {
    case SYNC_ENTER:
        enter(receiver, record);
        break;
    case SYNC_LEAVE:
        leave(receiver, record);
        break;
    case SYNC_FILE:
    case SYNC_DATA:
    case SYNC_FILE_END:
        receive_file_part(receiver, record);
        break;
    case SYNC_KEEP:
    case SYNC_PRUNE:
        prune_up_to(receiver, record->name);
        break;
    case SYNC_REMOVE:
        remove_member(receiver, record->name);
        break;
    case SYNC_ROOT_ATTRIBUTES:
        if (sync_set_root_attributes(receiver->root, record) < 0)
            note_failure(receiver, changes[SYNC_ATTRIBUTES].verb, ".");
        break;
    default:
        change_member(receiver, record);
    }
}

static bool may_come_next(const struct sync_receiver *receiver, const struct sync_record *record)
{
    switch (record->kind) {
    case SYNC_END:
        return record->number != 0 || receiver->state == BETWEEN_ENTRIES;
    case SYNC_DATA:
    case SYNC_FILE_END:
        return receiver->state == IN_A_FILE && record->number >= receiver->next_offset &&
               record->number <= INT64_MAX - (int64_t)record->length;
    case SYNC_KEEP:
    case SYNC_PRUNE:
        return receiver->state != IN_A_FILE;
    case SYNC_LEAVE:
        return receiver->state == BETWEEN_ENTRIES && receiver->cursors[record->cursor].depth > 0;
    default:
        return receiver->state == BETWEEN_ENTRIES;
    }
}

static bool passes_cap(uint64_t used, uint64_t limit, uint64_t factor, uint64_t spare)
{
    return limit > 0 && used > spare && (used - spare) / factor > limit;
}

/* What the record takes on an ext4 disk. */
static uint64_t count_new_blocks(const struct sync_receiver *receiver,
                                 const struct sync_record *record)
{
    if (record->kind == SYNC_SYMLINK)
        return strlen(record->other) > LONGEST_INLINE_LINK;
    if (record->kind != SYNC_DATA)
        return record->kind == SYNC_FOLDER ||
               (record->kind == SYNC_MOUNT_POINT && S_ISDIR(record->mode));
    uint64_t start = (uint64_t)record->number;
    uint64_t first = MAX(start / BLOCK_SIZE, howmany((uint64_t)receiver->next_offset, BLOCK_SIZE));
    uint64_t end = howmany(start + record->length, BLOCK_SIZE);
    return end - MIN(first, end);
}

static int count(struct sync_receiver *receiver, const struct sync_record *record,
                 struct error *err)
{
    const struct sync_receive_options *options = receiver->options;
    receiver->totals.entries += record->name && record->kind != SYNC_ENTER;
    receiver->totals.bytes += record->length;
    receiver->totals.scanned += record->kind == SYNC_SCANNED ? SYNC_SCAN_STEP : 0;
    receiver->block_bytes += count_new_blocks(receiver, record) * BLOCK_SIZE;
    if (passes_cap(receiver->block_bytes, options->max_bytes, BYTES_FACTOR, SPARE_BYTES))
        return error_set(err, "the sync has more data than a disk of %" PRIu64 " bytes holds",
                         options->max_bytes);
    if (passes_cap(receiver->totals.entries, options->max_files, RECORDS_FOR_A_FILE, SPARE_RECORDS))
        return error_set(err, "the sync has more entries than a disk of %" PRIu64 " files holds",
                         options->max_files);
    return 0;
}

static enum sync_result conclude(struct sync_receiver *receiver, const struct sync_record *end)
{
    if (end->number != 0) {
        errno = end->number < INT16_MAX ? (int)end->number : EIO;
        error_errno(receiver->err, "the sync's sender could not read its files");
    }
    return end->number != 0 || receiver->has_failed ? SYNC_FAILED : SYNC_COMPLETE;
}

static enum sync_result receive_records(struct sync_receiver *receiver, struct sync_reader *reader)
{
    const struct sync_receive_options *options = receiver->options;
    for (struct sync_record record;;) {
        if (sync_read(reader, &record, receiver->err) < 0 ||
            count(receiver, &record, receiver->err) < 0)
            return SYNC_BROKEN;
        if (!may_come_next(receiver, &record)) {
            error_set(receiver->err, "the sync has a record out of order");
            return SYNC_BROKEN;
        }
        if (record.kind != SYNC_END && record.kind != SYNC_SCANNED)
            apply(receiver, &record);
        if (options->on_progress && sync_reader_is_between_batches(reader))
            options->on_progress(options->context, &receiver->totals);
        if (record.kind == SYNC_END)
            return conclude(receiver, &record);
    }
}

enum sync_result sync_receive(int root, int stream, const struct sync_receive_options *options,
                              struct sync_totals *totals, struct error *err)
{
    struct sync_reader reader = {.fd = stream};
    struct sync_receiver receiver = {
        .root = root, .options = options, .file.pending = PENDING_FILE_NONE, .err = err};
    enum sync_result result = receive_records(&receiver, &reader);
    publish_abort(&receiver.file.pending);
    for (size_t id = 0; id < SYNC_CURSOR_COUNT; id++)
        cursor_close(&receiver.cursors[id].place);
    arena_free(&receiver.arena);
    sync_reader_free(&reader);
    if (totals)
        *totals = receiver.totals;
    return result;
}
