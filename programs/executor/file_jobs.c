/* The file jobs that move no content: LIST, STAT, MKDIR and DELETE. */
#include "programs/executor/file_jobs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/fs/path.h"
#include "programs/executor/describer.h"
#include "runtime/files/upload_temp.h"

enum {
    MAX_LISTED_TEXT_BYTES = 4 * 1024 * 1024
};

void job_fail_at(struct active_job *job, int errnum, const char *member, bool is_partial)
{
    job_reply(job, (struct reply){REPLY_FAILED, .step = STEP_FILE, .errnum = errnum,
                                  .member = member, .is_partial = is_partial});
}

void job_finish(struct active_job *job, int result)
{
    if (result < 0)
        job_reply_file_error(job, 0);
    else
        job_reply(job, (struct reply){REPLY_DONE});
}

bool job_is_always_due(struct active_job *job, struct pollfd entries[JOB_POLL_COUNT])
{
    (void)job, (void)entries;
    return true;
}

/* A task's policy may deny getrandom. */
const char *upload_temp_name(struct active_job *job)
{
    static uint64_t count;
    uint64_t number = 0;
    (void)!getrandom(&number, sizeof number, GRND_NONBLOCK);
    return arena_printf(&job->arena, UPLOAD_TEMP_PREFIX "%016" PRIx64, number + count++);
}

struct list_state {
    struct location location;
    struct walk walk;
    unsigned depth;
    struct describer describer;
    struct reply listing;
    size_t text_bytes;
};

static void start_list(struct active_job *job, const struct executor_job *first)
{
    struct list_state *state = job->state;
    struct walk *walk = &state->walk;
    state->listing.kind = REPLY_LISTING;
    state->depth = first->depth;
    describer_open(&state->describer, job, first->flags);
    if (locate(&state->location, job->root, first->path, LOCATE_HOME | LOCATE_LAST_LINK) < 0) {
        job_finish(job, -1);
        return;
    }
    walk_begin(walk, WALK_UNSORTED, state->location.dir, state->location.name);
    if (walk_enter(walk, open_dir_at(walk->dir, walk->name)) < 0)
        job_finish(job, -1);
}

static int list_entry(struct arena *arena, struct list_state *state)
{
    struct walk *walk = &state->walk;
    struct dir_entry entry;
    if (walk->path.length >= PATH_MAX)
        return fail_with(ENAMETOOLONG);
    if (describer_describe(&state->describer, arena, walk->dir, walk->name, &entry) < 0)
        return -1;
    entry.name = arena_strdup(arena, walk->path.data);
    state->text_bytes += entry_text_size(&entry);
    LIST_PUSH(arena, state->listing.entries, entry);
    if (entry.type != ENTRY_DIR || walk->depth >= state->depth)
        return 0;
    if (walk->depth >= MAX_LISTED_DEPTH)
        return fail_with(E2BIG);
    return walk_enter(walk, open_dir_at(walk->dir, walk->name));
}

/* Returns 1 if there is more to do, 0 or -1. What is deleted before its turn is left out. */
static int list_next(struct arena *arena, struct list_state *state)
{
    int more = walk_next_in_tree(&state->walk);
    if (more <= 0)
        return more;
    state->listing.is_truncated = state->listing.entries.count == MAX_LISTED_FILES ||
                                  state->text_bytes > MAX_LISTED_TEXT_BYTES;
    if (state->listing.is_truncated)
        return 0;
    return list_entry(arena, state) < 0 && errno != ENOENT ? -1 : 1;
}

static void step_list(struct active_job *job, const struct pollfd entries[JOB_POLL_COUNT])
{
    struct list_state *state = job->state;
    int more = 1;
    (void)entries;
    for (int i = 0; more > 0 && i < ENTRIES_PER_STEP; i++)
        more = list_next(&job->arena, state);
    if (more < 0)
        job_fail_at(job, errno, buffer_text(&state->walk.path), false);
    else if (more == 0)
        job_reply(job, state->listing);
    else
        job_reply_credit(job, 0);
}

static void release_list(struct active_job *job)
{
    struct list_state *state = job->state;
    walk_free(&state->walk);
    location_free(&state->location);
}

static void start_stat(struct active_job *job, const struct executor_job *first)
{
    AUTO_LOCATION struct location location;
    struct describer describer;
    struct dir_entry entry;
    unsigned flags = LOCATE_HOME | (first->flags & FILE_FOLLOWS_LINK ? LOCATE_LAST_LINK : 0);
    describer_open(&describer, job, first->flags);
    if (locate(&location, job->root, first->path, flags) < 0 ||
        describer_describe(&describer, &job->arena, location.dir, location.name, &entry) < 0)
        job_finish(job, -1);
    else
        job_reply(job, (struct reply){REPLY_LISTING, .entries = {&entry, 1}});
}

static int make_dir(const struct workspace_root *root, const char *path)
{
    AUTO_LOCATION struct location location;
    struct stat status;
    if (locate(&location, root, path, LOCATE_HOME | LOCATE_LAST_LINK | LOCATE_MISSING) < 0)
        return -1;
    if (fstatat(location.dir, location.name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        return S_ISDIR(status.st_mode) ? 0 : fail_with(EEXIST);
    return path_make_dirs(location.dir, location.name, ACCESSPERMS);
}

static void start_mkdir(struct active_job *job, const struct executor_job *first)
{
    job_finish(job, make_dir(job->root, first->path));
}

static int remove_entry(const struct walk *walk)
{
    struct stat status;
    if (walk_stat(walk, &status) < 0)
        return -1;
    return unlinkat(walk->dir, walk->name, S_ISDIR(status.st_mode) ? AT_REMOVEDIR : 0);
}

/* A mount point gives EBUSY, and so is not entered. */
static int remove_or_enter(struct walk *walk, uint64_t *removed)
{
    if (remove_entry(walk) == 0) {
        ++*removed;
        return 0;
    }
    if (errno == ENOTEMPTY || errno == EEXIST)
        return walk_enter(walk, open_dir_at(walk->dir, walk->name));
    return errno == ENOENT && walk->depth > 0 ? 0 : -1;
}

int remove_some(struct walk *walk, uint64_t *removed)
{
    for (int i = 0; i < ENTRIES_PER_STEP; i++) {
        int found = walk->depth == 0 ? 1 : walk_next(walk);
        if (found < 0 || (found > 0 && remove_or_enter(walk, removed) < 0) ||
            (found == 0 && (walk_leave(walk) < 0 || remove_entry(walk) < 0)))
            return -1;
        if (walk->depth == 0)
            return 0;
    }
    return 1;
}

struct delete_state {
    struct location location;
    struct walk walk;
    uint64_t removed;
};

static void start_delete(struct active_job *job, const struct executor_job *first)
{
    struct delete_state *state = job->state;
    if (locate(&state->location, job->root, first->path, LOCATE_HOME) < 0) {
        job_finish(job, -1);
        return;
    }
    walk_begin(&state->walk, WALK_ANY_DEPTH, state->location.dir, state->location.name);
    if (!(first->flags & FILE_IS_RECURSIVE))
        job_finish(job, remove_entry(&state->walk));
}

static void step_delete(struct active_job *job, const struct pollfd entries[JOB_POLL_COUNT])
{
    struct delete_state *state = job->state;
    int more = remove_some(&state->walk, &state->removed);
    (void)entries;
    if (more < 0)
        job_fail_at(job, errno, buffer_text(&state->walk.path), state->removed > 0);
    else if (more == 0)
        job_finish(job, 0);
    else
        job_reply_credit(job, 0);
}

static void release_delete(struct active_job *job)
{
    struct delete_state *state = job->state;
    walk_free(&state->walk);
    location_free(&state->location);
}

const struct job_type list_job = {sizeof(struct list_state), start_list, .want = job_is_always_due,
                                  .step = step_list, .release = release_list};
const struct job_type stat_job = {.start = start_stat};
const struct job_type mkdir_job = {.start = start_mkdir};
const struct job_type delete_job = {sizeof(struct delete_state), start_delete,
                                    .want = job_is_always_due, .step = step_delete,
                                    .release = release_delete};
