#include "runtime/cell/protocol/executor.h"

#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/path.h"

/* A frame is its payload's length, then the payload. Both ends run on the same processor. */
typedef uint32_t frame_length;

enum {
    MAX_WAIT_STATUS = 0xffff,
    MAX_ERRNO = 4095,
    READ_SIZE = 128 * 1024
};

/* So that a time in milliseconds is exact in JSON. */
#define MAX_SECONDS ((int64_t)JSON_MAX_INTEGER / 1000 - 1)

#define MOVE_BYTES(wire, bytes, length, cap)                                                       \
    do {                                                                                           \
        WIRE_RANGE(wire, length, 0, cap);                                                          \
        WIRE_SET(wire, bytes, wire_view(wire, bytes, length));                                     \
    } while (0)

static void move_text(struct wire *wire, const char **text)
{
    WIRE_TEXT(wire, *text);
    wire->failed |= !*text;
}

static void move_texts(struct wire *wire, string_list *texts)
{
    WIRE_LIST(wire, *texts);
    LIST_EACH (text, *texts)
        move_text(wire, text);
}

static void move_files(struct wire *wire, struct executor_job *job)
{
    WIRE_LIST(wire, job->files);
    LIST_EACH (file, job->files) {
        move_text(wire, &file->path);
        MOVE_BYTES(wire, file->content, file->length, MAX_CELL_FILE_SIZE);
        WIRE_RANGE(wire, file->executable, 0, 1);
    }
}

static void move_terminal_size(struct wire *wire, struct executor_job *job)
{
    WIRE_RANGE(wire, job->rows, 0, UINT16_MAX);
    WIRE_RANGE(wire, job->cols, 0, UINT16_MAX);
}

static void move_run(struct wire *wire, struct executor_job *job)
{
    move_text(wire, &job->path);
    move_files(wire, job);
    WIRE_RANGE(wire, job->flags, 0, FILE_MAY_LINK);
    move_texts(wire, &job->words);
    wire->failed |= job->words.count == 0;
    move_texts(wire, &job->env);
    WIRE_RANGE(wire, job->has_input, 0, 1);
    WIRE_RANGE(wire, job->output_limit, 0, INT64_MAX);
    WIRE_RANGE(wire, job->output_kills, 0, 1);
    WIRE_RANGE(wire, job->raises_signals, 0, 1);
    move_terminal_size(wire, job);
}

static void move_file_job(struct wire *wire, struct executor_job *job)
{
    move_text(wire, &job->path);
    if (job->kind == JOB_MOVE)
        move_text(wire, &job->to);
    WIRE_RANGE(wire, job->flags, 0, UINT16_MAX);
    WIRE_RANGE(wire, job->mode, 0, ACCESSPERMS);
    WIRE_RANGE(wire, job->depth, 0, MAX_LISTED_DEPTH + 1);
    if (job->flags & FILE_IS_CONDITIONAL) {
        WIRE_RANGE(wire, job->old_size, 0, MAX_CELL_FILE_SIZE);
        WIRE_NUMBER(wire, job->old_checksum);
    }
}

static void move_job(struct wire *wire, struct executor_job *job)
{
    WIRE_RANGE(wire, job->kind, 0, JOB_KIND_COUNT - 1);
    WIRE_RANGE(wire, job->id, 0, INT64_MAX);
    WIRE_RANGE(wire, job->credit, 0, INT32_MAX);
    switch (job->kind) {
    case JOB_RUN:
        move_run(wire, job);
        break;
    case JOB_READ:
    case JOB_WRITE:
    case JOB_LIST:
    case JOB_STAT:
    case JOB_PACK:
    case JOB_UNPACK:
    case JOB_MKDIR:
    case JOB_MOVE:
    case JOB_DELETE:
    case JOB_WATCH:
        move_file_job(wire, job);
        break;
    case JOB_DATA:
        MOVE_BYTES(wire, job->bytes, job->length, MAX_DATA_SIZE);
        break;
    case JOB_SIGNAL:
        WIRE_RANGE(wire, job->signal, 1, NSIG - 1);
        WIRE_RANGE(wire, job->ends_session, 0, 1);
        break;
    case JOB_RESIZE:
        move_terminal_size(wire, job);
        break;
    default:
        break;
    }
}

static bool is_path(const char *text)
{
    return text && *text && strlen(text) < PATH_MAX;
}

static void move_entry(struct wire *wire, struct dir_entry *entry, enum entry_type last_type)
{
    if (wire->out)
        entry->modified.tv_sec = MAX(-MAX_SECONDS, MIN(entry->modified.tv_sec, MAX_SECONDS));
    WIRE_TEXT(wire, entry->name);
    WIRE_RANGE(wire, entry->type, 0, last_type);
    WIRE_RANGE(wire, entry->size, 0, entry->type == ENTRY_FILE ? JSON_MAX_INTEGER : 0);
    WIRE_RANGE(wire, entry->mode, 0, ALLPERMS);
    WIRE_RANGE(wire, entry->uid, 0, UINT32_MAX);
    WIRE_RANGE(wire, entry->gid, 0, UINT32_MAX);
    WIRE_RANGE(wire, entry->modified.tv_sec, -MAX_SECONDS, MAX_SECONDS);
    WIRE_RANGE(wire, entry->modified.tv_nsec, 0, 999999999);
    wire->failed |= !is_path(entry->name);
    if (entry->type == ENTRY_LINK || entry->type == ENTRY_HARD_LINK) {
        WIRE_TEXT(wire, entry->target);
        wire->failed |= !is_path(entry->target);
    }
}

static bool is_clean(struct arena *arena, const char *path)
{
    const char *clean = path_clean_relative(arena, path);
    return clean && strcmp(clean, path) == 0;
}

void member_encode(const struct dir_entry *entry, struct buffer *out)
{
    struct dir_entry copy = *entry;
    move_entry(&(struct wire){.out = out}, &copy, ENTRY_HARD_LINK);
}

bool member_decode(struct arena *arena, const char *bytes, size_t length, struct dir_entry *out)
{
    struct wire wire = {.next = (const uint8_t *)bytes, .left = length, .arena = arena};
    *out = (struct dir_entry){0};
    move_entry(&wire, out, ENTRY_HARD_LINK);
    return wire_was_read_whole(&wire) && out->type != ENTRY_OTHER && is_clean(arena, out->name) &&
           (out->type != ENTRY_HARD_LINK || is_clean(arena, out->target));
}

static void move_details(struct wire *wire, struct dir_entry *entry)
{
    if (!wire_number(wire, entry->details != NULL, 0, 1))
        return;
    if (!entry->details)
        entry->details = arena_alloc(wire->arena, sizeof *entry->details);
    struct entry_details *details = entry->details;
    WIRE_TEXT(wire, details->owner);
    WIRE_TEXT(wire, details->group);
    WIRE_RANGE(wire, details->size, 0, JSON_MAX_INTEGER);
    WIRE_TEXT(wire, details->resolved);
    if (details->resolved) {
        WIRE_RANGE(wire, details->resolved_type, 0, ENTRY_OTHER);
        WIRE_RANGE(wire, details->resolved_mode, 0, ALLPERMS);
    }
}

/* Whether it is "." or stays beneath the folder that it starts from. */
static bool is_beneath(struct arena *arena, const char *path)
{
    return is_path(path) && (strcmp(path, ".") == 0 || is_clean(arena, path));
}

static void move_event(struct wire *wire, struct file_event *event)
{
    WIRE_RANGE(wire, event->kind, 0, EVENT_CHMOD);
    WIRE_TEXT(wire, event->path);
    WIRE_RANGE(wire, event->has_entry, 0, 1);
    if (event->has_entry) {
        move_entry(wire, &event->entry, ENTRY_OTHER);
        move_details(wire, &event->entry);
    }
}

void file_event_encode(const struct file_event *event, struct buffer *out)
{
    struct file_event copy = *event;
    move_event(&(struct wire){.out = out}, &copy);
}

bool file_event_decode(struct arena *arena, struct slice *rest, struct file_event *out)
{
    struct wire wire = {.next = (const uint8_t *)rest->at, .left = rest->length, .arena = arena};
    *out = (struct file_event){0};
    move_event(&wire, out);
    *rest = slice_from(*rest, rest->length - wire.left);
    return !wire.failed && is_beneath(arena, out->path);
}

static void move_listing(struct wire *wire, struct reply *reply)
{
    int64_t count = wire_number(wire, (int64_t)reply->entries.count, 0, MAX_LISTED_FILES);
    while (reply->entries.count < (size_t)count)
        LIST_PUSH(wire->arena, reply->entries, {0});
    LIST_EACH (entry, reply->entries) {
        move_entry(wire, entry, ENTRY_OTHER);
        move_details(wire, entry);
        wire->failed |= !wire->out && !is_beneath(wire->arena, entry->name);
    }
    WIRE_RANGE(wire, reply->is_truncated, 0, 1);
}

static void move_reply(struct wire *wire, struct reply *reply)
{
    WIRE_RANGE(wire, reply->kind, 0, REPLY_KIND_COUNT - 1);
    WIRE_RANGE(wire, reply->id, 0, INT64_MAX);
    WIRE_RANGE(wire, reply->credit, 0, MAX_CREDIT);
    switch (reply->kind) {
    case REPLY_STARTED:
        WIRE_RANGE(wire, reply->pid, 1, INT32_MAX);
        break;
    case REPLY_DATA:
        WIRE_RANGE(wire, reply->stream, 0, 1);
        MOVE_BYTES(wire, reply->bytes, reply->length, MAX_DATA_SIZE);
        break;
    case REPLY_ENDED:
        WIRE_RANGE(wire, reply->status, 0, MAX_WAIT_STATUS);
        WIRE_RANGE(wire, reply->output_bytes, 0, JSON_MAX_INTEGER);
        WIRE_RANGE(wire, reply->cpu_time_ms, 0, JSON_MAX_INTEGER);
        break;
    case REPLY_CONTENT:
        MOVE_BYTES(wire, reply->bytes, reply->length, MAX_CONTENT_SIZE);
        break;
    case REPLY_LISTING:
        move_listing(wire, reply);
        break;
    case REPLY_FAILED:
        WIRE_RANGE(wire, reply->step, 0, STEP_EXEC);
        WIRE_RANGE(wire, reply->errnum, 1, MAX_ERRNO);
        WIRE_RANGE(wire, reply->file, 0, INT32_MAX);
        if (reply->step == STEP_FILE) {
            WIRE_TEXT(wire, reply->member);
            WIRE_RANGE(wire, reply->is_partial, 0, 1);
        }
        break;
    default:
        break;
    }
}

/* Returns where the payload starts. */
static size_t begin_frame(struct buffer *out)
{
    buffer_append(out, &(frame_length){0}, sizeof(frame_length));
    return out->length;
}

static void end_frame(struct buffer *out, size_t start)
{
    frame_length length = (frame_length)(out->length - start);
    memcpy(out->data + start - sizeof length, &length, sizeof length);
}

void job_encode(const struct executor_job *job, struct buffer *out)
{
    struct executor_job copy = *job;
    size_t start = begin_frame(out);
    move_job(&(struct wire){.out = out}, &copy);
    end_frame(out, start);
}

void reply_encode(const struct reply *reply, struct buffer *out)
{
    struct reply copy = *reply;
    size_t start = begin_frame(out);
    move_reply(&(struct wire){.out = out}, &copy);
    end_frame(out, start);
}

/* Returns as the decoders do, and points the wire at the payload. */
static ssize_t open_frame(struct wire *wire, const char *bytes, size_t length, size_t cap)
{
    frame_length payload;
    if (length < sizeof payload)
        return 0;
    memcpy(&payload, bytes, sizeof payload);
    if (payload > cap)
        return -1;
    wire->next = (const uint8_t *)bytes + sizeof payload;
    wire->left = payload;
    return length - sizeof payload < payload ? 0 : (ssize_t)(sizeof payload + payload);
}

ssize_t job_decode(struct arena *arena, const char *bytes, size_t length, struct executor_job *out)
{
    struct wire wire = {.arena = arena};
    ssize_t size = open_frame(&wire, bytes, length, MAX_JOB_SIZE);
    *out = (struct executor_job){0};
    if (size <= 0)
        return size;
    move_job(&wire, out);
    return wire_was_read_whole(&wire) ? size : -1;
}

ssize_t reply_decode(struct arena *arena, const char *bytes, size_t length, struct reply *out)
{
    struct wire wire = {.arena = arena};
    ssize_t size = open_frame(&wire, bytes, length, MAX_REPLY_SIZE);
    *out = (struct reply){0};
    if (size <= 0)
        return size;
    move_reply(&wire, out);
    return wire_was_read_whole(&wire) ? size : -1;
}

ssize_t frames_read(int fd, struct buffer *inbox)
{
    ssize_t got = read(fd, buffer_reserve(inbox, READ_SIZE), READ_SIZE);
    if (got > 0)
        buffer_set_length(inbox, inbox->length + (size_t)got);
    return got;
}

void frames_consume(struct buffer *inbox, size_t length)
{
    if (length == 0)
        return;
    /* A large file's room is not kept: in the executor it counts against the cell's memory. */
    if (length == inbox->length && length > READ_SIZE) {
        buffer_free(inbox);
        return;
    }
    memmove(inbox->data, inbox->data + length, inbox->length - length);
    buffer_set_length(inbox, inbox->length - length);
}

uint64_t checksum_add(uint64_t sum, const void *bytes, size_t length)
{
    for (size_t at = 0; at < length; at += sizeof sum) {
        uint64_t word = 0;
        if (length - at >= sizeof word)
            memcpy(&word, (const char *)bytes + at, sizeof word);
        else
            memcpy(&word, (const char *)bytes + at, length - at);
        sum = (sum + word + 1) * UINT64_C(0x9e3779b97f4a7c15);
        sum ^= sum >> 32;
    }
    return sum;
}
