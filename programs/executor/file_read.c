/*
 * READ and PACK. A file is sent up to the size that it had when it was opened, and its last bytes
 * only if it is still as it was then. Its times cannot tell an append from a rewrite, so one that
 * has grown is read a second time, and the two checksums are compared.
 */
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/version.h"
#include "programs/executor/file_jobs.h"
#include "runtime/files/unpack_protocol.h"

enum {
    SMALL_READ_TRIES = 3,
    BYTES_PER_STEP = 256 * 1024,
    SAMPLED_END_SIZE = 4096
};

struct read_state {
    int file; /* -1 between members */
    struct stat opened;
    uint64_t left;
    bool may_reread;
    uint64_t sum, end_sum; /* of what has been read; of its last bytes, as they were at first */
    struct buffer held;    /* its last piece, while it is read again */
    uint64_t reread, reread_sum;
    struct walk walk; /* of a PACK */
    struct location location;
    bool is_pack;
};

/*
 * Returns 0, or 1 if it has grown and may be read again, or -1. A file that is replaced or deleted
 * loses a link, which changes its ctime but not its content.
 */
static int check_unchanged(const struct read_state *state)
{
    const struct stat *opened = &state->opened;
    struct stat now;
    if (stat_regular_at(state->file, "", &now) < 0)
        return -1;
    if (now.st_size > opened->st_size && state->may_reread)
        return 1;
    bool is_same = now.st_size == opened->st_size && is_same_time(now.st_mtim, opened->st_mtim) &&
                   (is_same_time(now.st_ctim, opened->st_ctim) || now.st_nlink != opened->st_nlink);
    return is_same ? 0 : fail_with(ERRNO_CHANGED);
}

/* From `offset`, or for -1 from where the file stands. */
static int read_exactly(int file, off_t offset, char *out, size_t size)
{
    for (size_t at = 0; at < size;) {
        ssize_t got = offset < 0 ? read(file, out + at, size - at)
                                 : pread(file, out + at, size - at, offset + (off_t)at);
        if (got <= 0)
            return got < 0 ? -1 : fail_with(ERRNO_CHANGED);
        at += (size_t)got;
    }
    return 0;
}

int checksum_file(int file, uint64_t size, uint64_t *out)
{
    char piece[MAX_DATA_SIZE];
    *out = 0;
    for (size_t length; (length = MIN(sizeof piece, size)) > 0; size -= length) {
        if (read_exactly(file, -1, piece, length) < 0)
            return -1;
        *out = checksum_add(*out, piece, length);
    }
    return 0;
}

/* A rewrite that comes before the first reading has got that far would not show in the second. */
static int sum_end(const struct read_state *state, uint64_t *out)
{
    char end[SAMPLED_END_SIZE];
    *out = 0;
    if (!state->may_reread || state->opened.st_size <= MAX_DATA_SIZE)
        return 0;
    if (read_exactly(state->file, state->opened.st_size - SAMPLED_END_SIZE, end, sizeof end) < 0)
        return -1;
    *out = checksum_add(0, end, sizeof end);
    return 0;
}

static int begin_content(struct read_state *state, uint64_t size)
{
    state->sum = state->reread = state->reread_sum = 0;
    if (sum_end(state, &state->end_sum) < 0)
        return -1;
    state->left = size;
    return 0;
}

/* Returns 1 if there is more to do, 0 if the file has only grown, or -1. */
static int reread_piece(struct read_state *state)
{
    char piece[MAX_DATA_SIZE];
    uint64_t end_sum, whole = (uint64_t)state->opened.st_size;
    size_t size = MIN(sizeof piece, whole - state->reread);
    if (read_exactly(state->file, (off_t)state->reread, piece, size) < 0)
        return -1;
    state->reread_sum = checksum_add(state->reread_sum, piece, size);
    state->reread += size;
    if (state->reread < whole)
        return 1;
    if (sum_end(state, &end_sum) < 0)
        return -1;
    bool is_same = state->reread_sum == state->sum && end_sum == state->end_sum;
    return is_same ? 0 : fail_with(ERRNO_CHANGED);
}

static void send_header(struct active_job *job, const struct dir_entry *entry)
{
    AUTO_BUFFER struct buffer header = {0};
    member_encode(entry, &header);
    job_reply_data(job, MEMBER_HEADER, header.data, header.length);
}

static int send_piece(struct active_job *job, struct read_state *state)
{
    char piece[MAX_DATA_SIZE];
    size_t size = MIN(sizeof piece, state->left);
    if (read_exactly(state->file, -1, piece, size) < 0)
        return -1;
    state->sum = checksum_add(state->sum, piece, size);
    state->left -= size;
    int has_grown = state->left == 0 ? check_unchanged(state) : 0;
    if (has_grown > 0)
        buffer_append(&state->held, piece, size);
    else if (has_grown == 0)
        job_reply_data(job, MEMBER_CONTENT, piece, size);
    return has_grown < 0 ? -1 : 0;
}

static int send_held_once_reread(struct active_job *job, struct read_state *state)
{
    int more = reread_piece(state);
    if (more != 0)
        return more;
    job_reply_data(job, MEMBER_CONTENT, state->held.data, state->held.length);
    buffer_free(&state->held);
    return 0;
}

/* Cuts `content` to the size that the file had, if it has only grown. */
static int check_small(struct read_state *state, struct buffer *content)
{
    size_t size = (size_t)state->opened.st_size;
    int more = check_unchanged(state);
    if (more <= 0)
        return more;
    if (content->length < size)
        return fail_with(ERRNO_CHANGED);
    if (content->length > size)
        buffer_set_length(content, size);
    state->sum = checksum_add(0, content->data, size);
    while (more > 0)
        more = reread_piece(state);
    return more;
}

/* Returns 1 if the file is too large for that. It reads to the end, since /sys states no true size.
 */
static int send_if_small(struct active_job *job, struct read_state *state)
{
    AUTO_BUFFER struct buffer content = {0};
    fd_close(&state->file);
    state->file = open_regular_at(state->location.dir, state->location.name, &state->opened);
    if (state->file < 0 || begin_content(state, 0) < 0)
        return -1;
    if (state->opened.st_size > MAX_CONTENT_SIZE)
        return 1;
    if (fd_read_all(state->file, MAX_CONTENT_SIZE, &content) < 0)
        return errno == EFBIG ? fail_with(ERRNO_CHANGED) : -1;
    if (check_small(state, &content) < 0)
        return -1;
    job_reply(job, (struct reply){REPLY_CONTENT, .bytes = content.data, .length = content.length});
    return 0;
}

static int find_source(struct active_job *job, const struct executor_job *first)
{
    struct read_state *state = job->state;
    state->file = -1;
    state->may_reread = first->flags & FILE_MAY_REREAD;
    return locate(&state->location, job->root, first->path, LOCATE_HOME | LOCATE_LAST_LINK);
}

static void start_read(struct active_job *job, const struct executor_job *first)
{
    struct read_state *state = job->state;
    int result = find_source(job, first);
    for (int tries = result < 0 ? 0 : SMALL_READ_TRIES; tries > 0; tries--)
        if ((result = send_if_small(job, state)) >= 0 || errno != ERRNO_CHANGED)
            break;
    if (result < 0) {
        job_finish(job, -1);
    } else if (result > 0) {
        const struct dir_entry entry = entry_from_status(state->location.name, &state->opened);
        state->left = entry.size;
        send_header(job, &entry);
    }
}

static void start_pack(struct active_job *job, const struct executor_job *first)
{
    struct read_state *state = job->state;
    struct walk *walk = &state->walk;
    state->is_pack = true;
    if (find_source(job, first) < 0) {
        job_finish(job, -1);
        return;
    }
    walk_begin(walk, WALK_SORTED, state->location.dir, state->location.name);
    walk->max_entries = UNPACK_MAX_MEMBERS;
    if (walk_enter(walk, open_dir_at(walk->dir, walk->name)) < 0)
        job_finish(job, -1);
}

static int send_member(struct active_job *job, struct read_state *state)
{
    AUTO_ARENA struct arena arena = {0};
    struct walk *walk = &state->walk;
    struct dir_entry entry;
    if (describe_at(&arena, walk->dir, walk->name, &entry) < 0)
        return -1;
    if (entry.type == ENTRY_OTHER)
        return 0;
    if (walk->path.length > UNPACK_MAX_PATH_LENGTH ||
        walk->depth > UNPACK_MAX_DEPTH + (entry.type != ENTRY_DIR))
        return fail_with(E2BIG);
    const char *path = arena_strdup(&arena, walk->path.data);
    if (entry.type == ENTRY_FILE) {
        if ((state->file = open_regular_at(walk->dir, walk->name, &state->opened)) < 0)
            return -1;
        entry = entry_from_status(path, &state->opened);
        if (begin_content(state, entry.size) < 0)
            return -1;
    } else if (entry.type == ENTRY_DIR &&
               walk_enter(walk, open_dir_at(walk->dir, walk->name)) < 0) {
        return -1;
    }
    entry.name = path;
    send_header(job, &entry);
    return 0;
}

/* Returns 1 if there is more to do, 0 or -1. What is deleted before its turn is left out. */
static int send_next(struct active_job *job, struct read_state *state)
{
    if (state->left > 0)
        return send_piece(job, state) < 0 ? -1 : 1;
    if (state->held.length > 0)
        return send_held_once_reread(job, state) < 0 ? -1 : 1;
    fd_close(&state->file);
    int found = state->is_pack ? walk_next_in_tree(&state->walk) : 0;
    return found > 0 && send_member(job, state) < 0 && errno != ENOENT ? -1 : found;
}

static bool has_credit(struct active_job *job, struct pollfd entries[JOB_POLL_COUNT])
{
    (void)entries;
    return job->credit >= MAX_DATA_SIZE;
}

static void step_read(struct active_job *job, const struct pollfd entries[JOB_POLL_COUNT])
{
    struct read_state *state = job->state;
    uint64_t before = job->credit;
    int more = 1;
    (void)entries;
    for (int i = 0; more > 0 && i < ENTRIES_PER_STEP && has_credit(job, NULL) &&
                    before - job->credit < BYTES_PER_STEP;
         i++)
        more = send_next(job, state);
    if (more < 0)
        job_fail_at(job, errno, buffer_text(&state->walk.path), false);
    else if (more == 0)
        job_finish(job, 0);
    else if (job->credit == before)
        job_reply_credit(job, 0);
}

static void release_read(struct active_job *job)
{
    struct read_state *state = job->state;
    fd_close(&state->file);
    buffer_free(&state->held);
    walk_free(&state->walk);
    location_free(&state->location);
}

const struct job_type read_job = {sizeof(struct read_state), start_read, .want = has_credit,
                                  .step = step_read, .release = release_read};
const struct job_type pack_job = {sizeof(struct read_state), start_pack, .want = has_credit,
                                  .step = step_read, .release = release_read};
