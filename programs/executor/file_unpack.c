/*
 * UNPACK. The members go to a temporary folder first. Once the archive is whole and recorded, one
 * pass looks for conflicts, and a second moves them into place. No link is followed in either
 * folder, so no member can reach outside.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "programs/executor/file_jobs.h"

enum unpack_phase {
    UNPACK_RECEIVING,
    UNPACK_CHECKING,
    UNPACK_MOVING,
    UNPACK_CLEANING
};

/* Members mostly follow one another in one folder, so that stays open. */
struct parent_cache {
    int root, dir;
    struct buffer path;
};

struct unpack_state {
    enum unpack_phase phase;
    struct location location; /* its `dir` holds the temporary folder */
    const char *temp_name;    /* NULL unless that exists */
    struct parent_cache temp, target;
    struct walk walk;

    struct buffer inbox, member; /* the second has the latest path */
    size_t taken;
    int file;
    struct dir_entry entry; /* of `file`; its size counts down */
    bool is_whole, has_moved;
    int errnum;
};

static int open_beneath(int root, const char *path, size_t length, bool makes_dirs)
{
    AUTO_ARENA struct arena arena = {0};
    int dir = fd_open_dir(root, ".");
    for (char *rest = length ? arena_strndup(&arena, path, length) : NULL; rest && dir >= 0;) {
        AUTO_FD int parent = dir;
        const char *name = strsep(&rest, "/");
        dir = open_dir_at(parent, name);
        if (dir < 0 && errno == ENOENT && makes_dirs && mkdirat(parent, name, ACCESSPERMS) == 0)
            dir = open_dir_at(parent, name);
    }
    return dir;
}

static size_t parent_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) : 0;
}

/* The cache owns the descriptor. */
static int parent_of(struct parent_cache *cache, const char *path, bool makes_dirs)
{
    size_t length = parent_length(path);
    if (cache->dir >= 0 && cache->path.length == length &&
        memcmp(buffer_text(&cache->path), path, length) == 0)
        return cache->dir;
    fd_close(&cache->dir);
    buffer_set_length(&cache->path, 0);
    buffer_append(&cache->path, path, length);
    return cache->dir = open_beneath(cache->root, path, length, makes_dirs);
}

static void cache_close(struct parent_cache *cache)
{
    fd_close(&cache->root);
    fd_close(&cache->dir);
    buffer_free(&cache->path);
}

static int finish_file(struct unpack_state *state)
{
    const struct timespec times[] = {state->entry.modified, state->entry.modified};
    if (fchmod(state->file, (state->entry.mode & ACCESSPERMS) | S_IRUSR) < 0 ||
        futimens(state->file, times) < 0)
        return -1;
    return close(fd_take(&state->file));
}

static int make_member_dir(int dir, const char *name, mode_t mode)
{
    if (mkdirat(dir, name, S_IRWXU) < 0 && errno != EEXIST)
        return -1;
    AUTO_FD int made = open_dir_at(dir, name);
    return made < 0 ? -1 : fchmod(made, (mode & ACCESSPERMS) | S_IRWXU);
}

static int make_member(struct unpack_state *state, const struct dir_entry *entry, int dir)
{
    const char *name = path_basename(entry->name), *target = entry->target;
    if (entry->type == ENTRY_DIR)
        return make_member_dir(dir, name, entry->mode);
    if (entry->type == ENTRY_LINK)
        return symlinkat(target, dir, name);
    if (entry->type == ENTRY_HARD_LINK) {
        AUTO_FD int from = open_beneath(state->temp.root, target, parent_length(target), false);
        return from < 0 ? -1 : linkat(from, path_basename(target), dir, name, 0);
    }
    state->file = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    state->entry =
        (struct dir_entry){.size = entry->size, entry->mode, .modified = entry->modified};
    if (state->file < 0)
        return -1;
    return entry->size == 0 ? finish_file(state) : 0;
}

/* A later member replaces an earlier one. */
static int take_header(struct unpack_state *state, const struct reply *frame)
{
    AUTO_ARENA struct arena arena = {0};
    struct dir_entry entry;
    if (state->file >= 0 || !member_decode(&arena, frame->bytes, frame->length, &entry))
        return fail_with(EBADMSG);
    buffer_set_length(&state->member, 0);
    buffer_puts(&state->member, entry.name);
    /* tar writes this for a file that it was given twice. */
    if (entry.type == ENTRY_HARD_LINK && strcmp(entry.name, entry.target) == 0)
        return 0;
    int dir = parent_of(&state->temp, entry.name, true);
    if (dir < 0)
        return -1;
    if (make_member(state, &entry, dir) == 0)
        return 0;
    if (errno != EEXIST || unlinkat(dir, path_basename(entry.name), 0) < 0)
        return -1;
    return make_member(state, &entry, dir);
}

static int take_frame(struct unpack_state *state, const struct reply *frame)
{
    if (frame->kind == REPLY_DONE && state->file < 0) {
        state->is_whole = true;
        return 0;
    }
    if (frame->kind != REPLY_DATA || state->is_whole)
        return fail_with(EBADMSG);
    if (frame->stream == MEMBER_HEADER)
        return take_header(state, frame);
    if (state->file < 0 || frame->length > state->entry.size)
        return fail_with(EBADMSG);
    state->entry.size -= frame->length;
    if (fd_write_all(state->file, frame->bytes, frame->length) < 0)
        return -1;
    return state->entry.size == 0 ? finish_file(state) : 0;
}

static int take_data(struct unpack_state *state, const struct executor_job *data)
{
    struct buffer *inbox = &state->inbox;
    size_t taken = 0;
    buffer_append(inbox, data->bytes, data->length);
    for (;;) {
        AUTO_ARENA struct arena arena = {0};
        struct reply frame;
        ssize_t size = reply_decode(&arena, inbox->data + taken, inbox->length - taken, &frame);
        if (size == 0)
            break;
        if (size < 0 || take_frame(state, &frame) < 0)
            return size < 0 ? fail_with(EBADMSG) : -1;
        taken += (size_t)size;
    }
    frames_consume(inbox, taken);
    return 0;
}

static void begin_cleaning(struct unpack_state *state, int errnum)
{
    state->phase = UNPACK_CLEANING;
    state->errnum = errnum;
    fd_close(&state->file);
    walk_free(&state->walk);
    walk_begin(&state->walk, WALK_ANY_DEPTH, state->location.dir, state->temp_name);
}

static int begin_pass(struct unpack_state *state, enum unpack_phase phase)
{
    state->phase = phase;
    buffer_set_length(&state->member, 0);
    walk_free(&state->walk);
    walk_begin(&state->walk, WALK_ANY_DEPTH, state->location.dir, state->temp_name);
    return walk_enter(&state->walk, fd_open_dir(state->temp.root, "."));
}

static int begin_merge(struct unpack_state *state)
{
    const struct location *location = &state->location;
    if (!state->is_whole)
        return fail_with(EBADMSG);
    if (strcmp(location->name, ".") != 0 &&
        path_make_dirs(location->dir, location->name, ACCESSPERMS) < 0)
        return -1;
    state->target.root = open_dir_at(location->dir, location->name);
    return state->target.root < 0 ? -1 : begin_pass(state, UNPACK_CHECKING);
}

/* Two folders merge, and anything else replaces its like. A folder and a file or link conflict. */
static int merge_entry(struct unpack_state *state)
{
    struct walk *walk = &state->walk;
    struct stat ours, theirs;
    buffer_set_length(&state->member, 0);
    buffer_puts(&state->member, walk->path.data);
    int dir = parent_of(&state->target, walk->path.data, false);
    if (dir < 0 || walk_stat(walk, &ours) < 0)
        return -1;
    bool exists = fstatat(dir, walk->name, &theirs, AT_SYMLINK_NOFOLLOW) == 0;
    if (!exists && errno != ENOENT)
        return -1;
    if (exists && S_ISDIR(ours.st_mode) != S_ISDIR(theirs.st_mode))
        return fail_with(S_ISDIR(ours.st_mode) ? ENOTDIR : EISDIR);
    if (exists && S_ISDIR(ours.st_mode))
        return walk_enter(walk, open_dir_at(walk->dir, walk->name));
    if (state->phase == UNPACK_CHECKING)
        return 0;
    if (renameat(walk->dir, walk->name, dir, walk->name) == 0) {
        state->has_moved = true;
        return 0;
    }
    /* Another call may have made that folder just now. */
    if (S_ISDIR(ours.st_mode) && (errno == ENOTEMPTY || errno == EEXIST))
        return walk_enter(walk, open_dir_at(walk->dir, walk->name));
    return -1;
}

static int merge_some(struct unpack_state *state)
{
    for (int i = 0; i < ENTRIES_PER_STEP; i++) {
        int found = walk_next_in_tree(&state->walk);
        if (found == 0 && state->phase == UNPACK_CHECKING)
            return begin_pass(state, UNPACK_MOVING);
        if (found == 0) {
            begin_cleaning(state, 0);
            return 0;
        }
        if (found < 0 || merge_entry(state) < 0)
            return -1;
    }
    return 0;
}

/* The temporary folder goes inside the named one if that exists, since it may be a mount point. */
static int make_temp_dir(struct active_job *job, const char *path)
{
    struct unpack_state *state = job->state;
    struct location *location = &state->location;
    if (locate(location, job->root, path, LOCATE_HOME | LOCATE_LAST_LINK | LOCATE_MISSING) < 0)
        return -1;
    int existing = open_dir_at(location->dir, location->name);
    if (existing < 0 && errno != ENOENT)
        return -1;
    if (existing >= 0) {
        fd_close(&location->dir);
        location->dir = existing;
        location->name = ".";
    }
    for (int tries = 0; !state->temp_name; tries++) {
        const char *name = upload_temp_name(job);
        if (mkdirat(location->dir, name, S_IRWXU) == 0)
            state->temp_name = name;
        else if (errno != EEXIST || tries > ENTRIES_PER_STEP)
            return -1;
    }
    return (state->temp.root = open_dir_at(location->dir, state->temp_name)) < 0 ? -1 : 0;
}

static void start_unpack(struct active_job *job, const struct executor_job *first)
{
    struct unpack_state *state = job->state;
    state->temp = state->target = (struct parent_cache){-1, -1};
    state->file = -1;
    if (make_temp_dir(job, first->path) < 0)
        job_finish(job, -1);
    else
        upload_open_window(job);
}

static void hear_unpack(struct active_job *job, const struct executor_job *frame)
{
    struct unpack_state *state = job->state;
    if (state->phase != UNPACK_RECEIVING)
        return;
    int result = frame->kind == JOB_DATA       ? take_data(state, frame)
                 : frame->kind == JOB_DATA_END ? begin_merge(state)
                                               : fail_with(ECANCELED);
    if (result < 0)
        begin_cleaning(state, errno);
    else if (frame->kind == JOB_DATA)
        upload_acknowledge(job, &state->taken, frame->length);
}

static bool want_unpack(struct active_job *job, struct pollfd entries[JOB_POLL_COUNT])
{
    (void)entries;
    return ((struct unpack_state *)job->state)->phase != UNPACK_RECEIVING;
}

static void step_unpack(struct active_job *job, const struct pollfd entries[JOB_POLL_COUNT])
{
    struct unpack_state *state = job->state;
    (void)entries;
    if (state->phase != UNPACK_CLEANING && merge_some(state) < 0)
        begin_cleaning(state, errno);
    if (state->phase != UNPACK_CLEANING || remove_some(&state->walk, &(uint64_t){0}) > 0) {
        job_reply_credit(job, 0);
        return;
    }
    state->temp_name = NULL;
    if (state->errnum)
        job_fail_at(job, state->errnum, buffer_text(&state->member), state->has_moved);
    else
        job_finish(job, 0);
}

/* The temporary folder is still there only if the cell is ending, so nothing waits for this. */
static void release_unpack(struct active_job *job)
{
    struct unpack_state *state = job->state;
    if (state->temp_name) {
        begin_cleaning(state, ECANCELED);
        while (remove_some(&state->walk, &(uint64_t){0}) > 0)
            continue;
    }
    walk_free(&state->walk);
    cache_close(&state->temp);
    cache_close(&state->target);
    buffer_free(&state->inbox);
    buffer_free(&state->member);
    location_free(&state->location);
}

const struct job_type unpack_job = {sizeof(struct unpack_state),
                                    start_unpack,
                                    hear_unpack,
                                    want_unpack,
                                    step_unpack,
                                    release_unpack};
