/* READ and PACK. A file's last bytes are sent only if it is still as it was when it was opened. */
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "programs/executor/file_jobs.h"
#include "runtime/files/unpack_protocol.h"

enum {
    SMALL_READ_TRIES = 3,
    BYTES_PER_STEP = 256 * 1024
};

struct read_state {
    int file; /* -1 between members */
    struct stat opened;
    uint64_t left;
    struct walk walk; /* of a PACK */
    struct location location;
    bool is_pack;
};

static bool is_same_time(struct timespec one, struct timespec other)
{
    return one.tv_sec == other.tv_sec && one.tv_nsec == other.tv_nsec;
}

/* A file that is replaced or deleted loses a link, which changes its ctime but not its content. */
static int check_unchanged(int file, const struct stat *opened)
{
    struct stat now;
    if (stat_regular_at(file, "", &now) < 0)
        return -1;
    bool is_same = now.st_size == opened->st_size && is_same_time(now.st_mtim, opened->st_mtim) &&
                   (is_same_time(now.st_ctim, opened->st_ctim) || now.st_nlink != opened->st_nlink);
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
    ssize_t got = read(state->file, piece, MIN(sizeof piece, state->left));
    if (got <= 0)
        return got < 0 ? -1 : fail_with(ERRNO_CHANGED);
    state->left -= (uint64_t)got;
    if (state->left == 0 && check_unchanged(state->file, &state->opened) < 0)
        return -1;
    job_reply_data(job, MEMBER_CONTENT, piece, (size_t)got);
    return 0;
}

/* Returns 1 if the file is too large for that. It reads to the end, since /sys states no true size.
 */
static int send_if_small(struct active_job *job, struct read_state *state)
{
    AUTO_BUFFER struct buffer content = {0};
    fd_close(&state->file);
    state->file = open_regular_at(state->location.dir, state->location.name, &state->opened);
    if (state->file < 0)
        return -1;
    if (state->opened.st_size > MAX_CONTENT_SIZE)
        return 1;
    if (fd_read_all(state->file, MAX_CONTENT_SIZE, &content) < 0)
        return errno == EFBIG ? fail_with(ERRNO_CHANGED) : -1;
    if (check_unchanged(state->file, &state->opened) < 0)
        return -1;
    job_reply(job, (struct reply){REPLY_CONTENT, .bytes = content.data, .length = content.length});
    return 0;
}

static int find_source(struct active_job *job, const struct executor_job *first)
{
    struct read_state *state = job->state;
    state->file = -1;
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
        state->left = entry.size;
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
    walk_free(&state->walk);
    location_free(&state->location);
}

const struct job_type read_job = {sizeof(struct read_state), start_read, .want = has_credit,
                                  .step = step_read, .release = release_read};
const struct job_type pack_job = {sizeof(struct read_state), start_pack, .want = has_credit,
                                  .step = step_read, .release = release_read};
