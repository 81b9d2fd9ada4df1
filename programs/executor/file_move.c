/*
 * MOVE. Within one mount it is a rename. Between two, the source is copied to a temporary name
 * beside the target and then looked over again. Only if it is unchanged does the copy take its
 * name, and the source go.
 */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "programs/executor/file_jobs.h"
#include "runtime/files/unpack_protocol.h"

enum {
    PIECES_PER_STEP = 4
};

enum move_phase {
    MOVE_COPYING,
    MOVE_CHECKING,
    MOVE_REMOVING /* the source, or after a failure the copy */
};

struct move_state {
    enum move_phase phase;
    struct location from, to;
    dev_t device;
    uint64_t root_stamp;
    const char *temp_name;
    unsigned flags;
    struct walk walk;
    bool has_left_root, has_copy, has_replaced_target, is_removal_over;
    /* A sum over the source's entries, for each of the two passes. */
    uint64_t stamps[MOVE_REMOVING];

    int copy_dir; /* the copy of the folder that the walk is in; -1 at the root */
    int file;
    struct pending_file copy;
    struct stat opened;

    int errnum;
    const char *failed_member;
};

static uint64_t stamp_of(const struct stat *status)
{
    const struct timespec changed = status->st_ctim, modified = status->st_mtim;
    const int64_t parts[] = {status->st_size, changed.tv_sec, changed.tv_nsec, modified.tv_sec,
                             modified.tv_nsec};
    return checksum_add(0, parts, sizeof parts);
}

static int copy_status(int copy, const struct stat *status)
{
    const struct timespec times[] = {status->st_atim, status->st_mtim};
    return fchmod(copy, status->st_mode & ACCESSPERMS) < 0 ? -1 : futimens(copy, times);
}

static int copy_piece(struct move_state *state)
{
    static char piece[MAX_DATA_SIZE];
    ssize_t got = read(state->file, piece, sizeof piece);
    if (got != 0)
        return got < 0 ? -1 : fd_write_all(state->copy.fd, piece, (size_t)got);
    fd_close(&state->file);
    if (copy_status(state->copy.fd, &state->opened) < 0 || publish_commit(&state->copy) < 0)
        return -1;
    publish_abort(&state->copy);
    state->has_copy = true;
    return 0;
}

static int begin_file_copy(struct move_state *state, int dir, const char *name)
{
    state->file = open_regular_at(state->walk.dir, state->walk.name, &state->opened);
    if (state->file < 0)
        return -1;
    bool is_alone = state->walk.depth == 0;
    return publish_begin(&state->copy, dir, name,
                         is_alone ? upload_options(state->flags) : (struct publish_options){0});
}

static int copy_link(const struct walk *walk, int dir, const char *name)
{
    AUTO_ARENA struct arena arena = {0};
    struct dir_entry entry;
    if (describe_at(&arena, walk->dir, walk->name, &entry) < 0)
        return -1;
    return entry.target ? symlinkat(entry.target, dir, name) : fail_with(ERRNO_CHANGED);
}

static int change_copy_dir(struct move_state *state, int dir, const char *name)
{
    int next = fd_open_dir(dir, name);
    fd_close(&state->copy_dir);
    return (state->copy_dir = next) < 0 ? -1 : 0;
}

static int copy_entry(struct move_state *state, const struct stat *status)
{
    const struct walk *walk = &state->walk;
    int dir = walk->depth == 0 ? state->to.dir : state->copy_dir;
    const char *name = walk->depth == 0 ? state->temp_name : walk->name;
    if (!S_ISDIR(status->st_mode) && !S_ISLNK(status->st_mode))
        return begin_file_copy(state, dir, name);
    int made = S_ISDIR(status->st_mode) ? mkdirat(dir, name, S_IRWXU) : copy_link(walk, dir, name);
    state->has_copy |= made == 0;
    return made == 0 && S_ISDIR(status->st_mode) ? change_copy_dir(state, dir, name) : made;
}

/* What could not be removed afterwards is refused now, while nothing has changed. */
static int check_dir(const struct move_state *state, const struct stat *status)
{
    if (status->st_dev != state->device)
        return fail_with(EBUSY);
    if (!(status->st_mode & S_IWUSR))
        return fail_with(EACCES);
    if (strcmp(state->walk.name, state->temp_name) == 0)
        return fail_with(EINVAL);
    return state->walk.depth > UNPACK_MAX_DEPTH ? fail_with(E2BIG) : 0;
}

static int visit_entry(struct move_state *state)
{
    struct walk *walk = &state->walk;
    struct stat status;
    if (walk_stat(walk, &status) < 0 || (S_ISDIR(status.st_mode) && check_dir(state, &status) < 0))
        return -1;
    state->stamps[state->phase] += stamp_of(&status);
    if (walk->depth == 0)
        state->root_stamp = stamp_of(&status);
    if (state->phase == MOVE_COPYING && copy_entry(state, &status) < 0)
        return -1;
    return S_ISDIR(status.st_mode) ? walk_enter(walk, open_dir_at(walk->dir, walk->name)) : 0;
}

static int leave_dir(struct move_state *state)
{
    struct stat status;
    if (walk_leave(&state->walk) < 0)
        return -1;
    if (state->phase != MOVE_COPYING)
        return 0;
    if (walk_stat(&state->walk, &status) < 0 || copy_status(state->copy_dir, &status) < 0)
        return -1;
    return state->walk.depth > 0 ? change_copy_dir(state, state->copy_dir, "..") : 0;
}

static void begin_phase(struct move_state *state, enum move_phase phase, int dir, const char *name)
{
    state->phase = phase;
    state->has_left_root = false;
    fd_close(&state->file);
    publish_abort(&state->copy);
    fd_close(&state->copy_dir);
    walk_free(&state->walk);
    walk_begin(&state->walk, phase == MOVE_REMOVING ? WALK_ANY_DEPTH : WALK_UNSORTED, dir, name);
}

/* The target may be the source itself, through another mount. Removing that would lose both. */
static int check_source_remains(const struct move_state *state)
{
    struct stat status;
    if (walk_stat(&state->walk, &status) < 0)
        return -1;
    return stamp_of(&status) == state->root_stamp ? 0 : fail_with(ERRNO_CHANGED);
}

static int end_pass(struct move_state *state)
{
    const struct location *to = &state->to;
    if (state->phase == MOVE_CHECKING) {
        if (state->stamps[MOVE_CHECKING] != state->stamps[MOVE_COPYING])
            return fail_with(ERRNO_CHANGED);
        if (location_make_dirs(to) < 0 ||
            renameat(to->dir, state->temp_name, to->dir, to->name) < 0)
            return -1;
        state->has_copy = false;
        state->has_replaced_target = true;
        if (check_source_remains(state) < 0)
            return -1;
    }
    begin_phase(state, state->phase == MOVE_COPYING ? MOVE_CHECKING : MOVE_REMOVING,
                state->from.dir, state->from.name);
    return 0;
}

static int advance(struct move_state *state)
{
    if (state->file >= 0)
        return copy_piece(state);
    if (!state->has_left_root) {
        state->has_left_root = true;
        return visit_entry(state);
    }
    if (state->walk.depth == 0)
        return end_pass(state);
    int found = walk_next(&state->walk);
    return found < 0 ? -1 : found > 0 ? visit_entry(state) : leave_dir(state);
}

static void undo(struct active_job *job)
{
    struct move_state *state = job->state;
    state->errnum = errno;
    state->failed_member = arena_strdup(&job->arena, buffer_text(&state->walk.path));
    publish_abort(&state->copy);
    if (state->has_copy)
        begin_phase(state, MOVE_REMOVING, state->to.dir, state->temp_name);
    else
        job_fail_at(job, state->errnum, state->failed_member, state->has_replaced_target);
}

static void step_removal(struct active_job *job)
{
    struct move_state *state = job->state;
    int more = remove_some(&state->walk, &(uint64_t){0});
    state->is_removal_over = more <= 0;
    if (more > 0)
        job_reply_credit(job, 0);
    else if (state->errnum)
        job_fail_at(job, state->errnum, state->failed_member, more < 0);
    else if (more < 0)
        job_fail_at(job, errno, buffer_text(&state->walk.path), true);
    else
        job_finish(job, 0);
}

static void step_move(struct active_job *job, const struct pollfd entries[JOB_POLL_COUNT])
{
    struct move_state *state = job->state;
    (void)entries;
    if (state->phase == MOVE_REMOVING) {
        step_removal(job);
        return;
    }
    for (int work = 0; work < ENTRIES_PER_STEP && state->phase != MOVE_REMOVING;) {
        work += state->file >= 0 ? ENTRIES_PER_STEP / PIECES_PER_STEP : 1;
        if (advance(state) < 0) {
            undo(job);
            break;
        }
    }
    job_reply_credit(job, 0);
}

/* A rename to its own name does nothing, but fails where the source could not be removed. */
static void begin_copying(struct active_job *job)
{
    struct move_state *state = job->state;
    const struct location *from = &state->from;
    struct stat parent;
    if (renameat(from->dir, from->name, from->dir, from->name) < 0 ||
        fstatat(from->dir, "", &parent, AT_EMPTY_PATH) < 0) {
        job_finish(job, -1);
        return;
    }
    state->device = parent.st_dev;
    state->temp_name = upload_temp_name(job);
    begin_phase(state, MOVE_COPYING, from->dir, from->name);
}

/* Missing folders are made only once a rename has shown that both ends are on one mount. */
static int try_rename(const struct location *from, const struct location *to, bool *has_made_dirs)
{
    if (strchr(to->name, '/')) {
        /* A rename to "." always fails, and with EXDEV before any other reason. */
        if (renameat(from->dir, from->name, to->dir, ".") < 0 && errno == EXDEV)
            return -1;
        if (location_make_dirs(to) < 0)
            return -1;
        *has_made_dirs = true;
    }
    return renameat(from->dir, from->name, to->dir, to->name);
}

static void start_move(struct active_job *job, const struct executor_job *first)
{
    struct move_state *state = job->state;
    struct location *from = &state->from, *to = &state->to;
    struct stat status;
    bool has_made_dirs = false;
    from->dir = to->dir = state->copy_dir = state->file = -1;
    state->copy = PENDING_FILE_NONE;
    state->flags = first->flags;
    if (locate(from, job->root, first->path, LOCATE_HOME) < 0 ||
        fstatat(from->dir, from->name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        locate(to, job->root, first->to, LOCATE_HOME | LOCATE_MISSING) < 0)
        job_finish(job, -1);
    else if (try_rename(from, to, &has_made_dirs) == 0)
        job_finish(job, 0);
    else if (errno == EXDEV && (first->flags & FILE_MAY_COPY))
        begin_copying(job);
    else
        job_fail_at(job, errno, NULL, has_made_dirs);
}

/* A move that the cell's end interrupts removes its copy, or its source if the copy is in place. */
static void release_move(struct active_job *job)
{
    struct move_state *state = job->state;
    if (state->has_copy && state->phase != MOVE_REMOVING)
        begin_phase(state, MOVE_REMOVING, state->to.dir, state->temp_name);
    while (state->phase == MOVE_REMOVING && !state->is_removal_over &&
           remove_some(&state->walk, &(uint64_t){0}) > 0)
        continue;
    fd_close(&state->file);
    publish_abort(&state->copy);
    fd_close(&state->copy_dir);
    walk_free(&state->walk);
    location_free(&state->from);
    location_free(&state->to);
}

const struct job_type move_job = {sizeof(struct move_state), start_move, .want = job_is_always_due,
                                  .step = step_move, .release = release_move};
