/*
 * WATCH. Events go to the supervisor at once, within its credit; a watch that runs out of credit
 * fails, so no event is lost unnoticed.
 *
 * inotify watches one folder at a time. A recursive watch therefore scans each folder that appears:
 * it watches the folder, and then reports what is already in it.
 *
 * A watch keeps its folder's path and no descriptor, which would hide that folder's removal.
 */
#include "programs/executor/file_watch.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/path.h"
#include "base/text.h"
#include "programs/executor/describer.h"
#include "programs/executor/file_jobs.h"
#include "programs/executor/watched_dirs.h"
#include "runtime/files/upload_temp.h"

enum {
    EVENT_BUFFER_SIZE = 64 * 1024,
    MAX_READS = 80 /* enough for a full queue of the kernel's, with the longest names */
};

enum scan_cause {
    SCAN_AT_START, /* nothing is reported */
    SCAN_OF_MOVED,
    SCAN_OF_NEW
};

struct dir_scan {
    STAILQ_ENTRY(dir_scan) in_watch;
    enum scan_cause cause;
    char path[];
};

struct watch_state {
    struct active_job *job;
    TAILQ_ENTRY(watch_state) in_executor;
    const char *path;
    bool is_recursive;
    struct describer describer;
    struct watched_dirs dirs;

    STAILQ_HEAD(, dir_scan) scans;
    size_t scan_count;
    struct dir_reader reader; /* of the first scan, once that has begun */

    struct buffer unsent;
    size_t marks_due;
};

static TAILQ_HEAD(, watch_state) watches = TAILQ_HEAD_INITIALIZER(watches);

static void send_events(struct watch_state *watch)
{
    if (watch->unsent.length == 0)
        return;
    job_reply_data(watch->job, WATCH_EVENTS, watch->unsent.data, watch->unsent.length);
    buffer_set_length(&watch->unsent, 0);
}

static void fail_watch(struct watch_state *watch, int errnum, const char *path)
{
    send_events(watch);
    job_fail_at(watch->job, errnum, path, false);
}

static const char *path_beneath(struct arena *arena, const char *dir, const char *name)
{
    return *dir && *name ? path_join(arena, dir, name) : arena_strdup(arena, *dir ? dir : name);
}

/* Only the watch's own folder may be a link. */
static int find(const struct watch_state *watch, const char *path, struct location *out)
{
    AUTO_ARENA struct arena arena = {0};
    return locate(out, watch->job->root, path_beneath(&arena, watch->path, path),
                  LOCATE_HOME | (*path ? 0 : LOCATE_LAST_LINK));
}

static bool describe(const struct watch_state *watch, struct arena *arena, const char *path,
                     struct dir_entry *out)
{
    AUTO_LOCATION struct location location;
    return find(watch, path, &location) == 0 &&
           describer_describe(&watch->describer, arena, location.dir, location.name, out) == 0;
}

static void report(struct watch_state *watch, enum file_event_kind kind, const char *path)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer encoded = {0};
    struct file_event event = {kind, *path ? path : "."};
    if (strlen(path) >= PATH_MAX) {
        fail_watch(watch, ENAMETOOLONG, NULL);
        return;
    }
    if ((watch->describer.flags & FILE_WANTS_DETAILS) && kind != EVENT_REMOVE &&
        kind != EVENT_RENAME)
        event.has_entry = describe(watch, &arena, path, &event.entry);
    file_event_encode(&event, &encoded);
    if (watch->unsent.length + encoded.length > MAX_DATA_SIZE)
        send_events(watch);
    if (watch->unsent.length + encoded.length > watch->job->credit)
        fail_watch(watch, ERRNO_LOST_EVENTS, NULL);
    else
        buffer_append(&watch->unsent, encoded.data, encoded.length);
}

static void queue_scan(struct watch_state *watch, const char *path, enum scan_cause cause)
{
    size_t size = strlen(path) + 1;
    if (watch->scan_count >= MAX_WATCHED_DIRS || size > PATH_MAX) {
        fail_watch(watch, size > PATH_MAX ? ENAMETOOLONG : ERRNO_TOO_MANY_DIRS, NULL);
        return;
    }
    struct dir_scan *scan = must_alloc(sizeof *scan + size);
    scan->cause = cause;
    memcpy(scan->path, path, size);
    STAILQ_INSERT_TAIL(&watch->scans, scan, in_watch);
    watch->scan_count++;
}

static void end_scan(struct watch_state *watch)
{
    struct dir_scan *scan = STAILQ_FIRST(&watch->scans);
    STAILQ_REMOVE_HEAD(&watch->scans, in_watch);
    watch->scan_count--;
    free(scan);
    dir_close(&watch->reader);
}

/* Returns 1 if its members are to be read, 0 or -1. Opening it first holds a watch to the policy.
 */
static int begin_scan(struct watch_state *watch, const char *path)
{
    AUTO_LOCATION struct location location;
    if (find(watch, path, &location) < 0 ||
        dir_adopt(&watch->reader, open_dir_at(location.dir, location.name)) < 0) {
        /* A folder inside may have gone already, or be one whose names the task may not see. */
        bool is_passed_over = errno == ENOENT || errno == ENOTDIR || errno == ELOOP ||
                              errno == EACCES || errno == ERRNO_IN_PROC;
        return *path && is_passed_over ? 0 : -1;
    }
    int added = watched_dirs_add(&watch->dirs, watch->job->root, watch->reader.fd, path);
    if (added < 0 && *path && errno == EACCES)
        return 0;
    return added > 0 ? watch->is_recursive : added;
}

static void scan_member(struct watch_state *watch, const struct dir_scan *scan)
{
    AUTO_ARENA struct arena arena = {0};
    const struct dir_reader *reader = &watch->reader;
    struct stat status;
    bool is_known_file = reader->type != DT_DIR && reader->type != DT_UNKNOWN;
    if ((scan->cause == SCAN_AT_START && is_known_file) || is_upload_temp(reader->name) ||
        fstatat(reader->fd, reader->name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return;
    const char *path = path_beneath(&arena, scan->path, reader->name);
    if (scan->cause != SCAN_AT_START)
        report(watch, EVENT_CREATE, path);
    if (scan->cause == SCAN_OF_NEW && S_ISREG(status.st_mode) && status.st_size > 0)
        report(watch, EVENT_WRITE, path);
    if (S_ISDIR(status.st_mode))
        queue_scan(watch, path, scan->cause);
}

static void scan_some(struct watch_state *watch)
{
    for (int i = 0; i < ENTRIES_PER_STEP && watch->scan_count > 0 && !watch->job->is_over; i++) {
        const struct dir_scan *scan = STAILQ_FIRST(&watch->scans);
        int more = watch->reader.stream ? 1 : begin_scan(watch, scan->path);
        if (more > 0 && (more = dir_next(&watch->reader)) < 0 && errno == ENOENT)
            more = 0;
        if (more < 0)
            fail_watch(watch, errno, scan->path);
        else if (more == 0)
            end_scan(watch);
        else
            scan_member(watch, scan);
    }
}

static void stop_watching(struct watch_state *watch)
{
    while (watch->scan_count > 0)
        end_scan(watch);
    watched_dirs_remove(&watch->dirs, "");
}

/* Any other folder's changes are also reported by its parent. */
static void take_event_of_root(struct watch_state *watch, uint32_t mask)
{
    if (mask & IN_ATTRIB)
        report(watch, EVENT_CHMOD, "");
    if (mask & (IN_DELETE_SELF | IN_MOVE_SELF)) {
        report(watch, mask & IN_MOVE_SELF ? EVENT_RENAME : EVENT_REMOVE, "");
        stop_watching(watch);
    }
}

/* The kernel calls a file that has no name yet "#INODE". */
static bool is_unnamed(const struct watch_state *watch, const char *path)
{
    AUTO_ARENA struct arena arena = {0};
    const char *name = path_basename(path);
    return *name == '#' && slice_to_number(slice_of(name + 1), &(uint64_t){0}) &&
           !describe(watch, &arena, path, &(struct dir_entry){0});
}

static void take_arrival(struct watch_state *watch, const char *path, uint32_t mask,
                         const struct own_write *own)
{
    bool is_own = own && !(mask & IN_ISDIR) && text_equal(path_basename(path), own->name);
    if (!is_own || own->is_new)
        report(watch, EVENT_CREATE, path);
    if (is_own && own->is_new)
        report(watch, EVENT_CHMOD, path);
    if (is_own)
        report(watch, EVENT_WRITE, path);
    if ((mask & IN_ISDIR) && watch->is_recursive)
        queue_scan(watch, path, mask & IN_CREATE ? SCAN_OF_NEW : SCAN_OF_MOVED);
}

static void take_event_of_member(struct watch_state *watch, const char *path, uint32_t mask,
                                 const struct own_write *own)
{
    if (mask & (IN_CREATE | IN_MOVED_TO))
        take_arrival(watch, path, mask, own);
    if ((mask & (IN_MODIFY | IN_ATTRIB)) && is_unnamed(watch, path))
        return;
    if (mask & IN_MODIFY)
        report(watch, EVENT_WRITE, path);
    if (mask & IN_ATTRIB)
        report(watch, EVENT_CHMOD, path);
    if (mask & IN_DELETE)
        report(watch, EVENT_REMOVE, path);
    if (mask & IN_MOVED_FROM)
        report(watch, EVENT_RENAME, path);
    if ((mask & IN_MOVED_FROM) && (mask & IN_ISDIR))
        watched_dirs_remove(&watch->dirs, path);
}

/* FUSE, which serves a guest's files, calls a file that has no name yet "/". */
static bool is_hidden(const char *name)
{
    return text_equal(name, "/") || is_upload_temp(name);
}

static void take_event(struct watch_state *watch, const struct inotify_event *event,
                       const struct own_write *own)
{
    AUTO_ARENA struct arena arena = {0};
    const char *dir = watched_dirs_find(&watch->dirs, event->wd);
    if (event->mask & IN_Q_OVERFLOW)
        fail_watch(watch, ERRNO_LOST_EVENTS, NULL);
    else if (event->mask & IN_IGNORED)
        watched_dirs_forget(&watch->dirs, event->wd);
    else if (dir && event->len == 0 && !*dir)
        take_event_of_root(watch, event->mask);
    else if (dir && event->len > 0 && !is_hidden(event->name))
        take_event_of_member(watch, path_beneath(&arena, dir, event->name), event->mask, own);
}

/* Returns false if the kernel had none. */
static bool take_some_events(const struct own_write *own)
{
    static _Alignas(struct inotify_event) char events[EVENT_BUFFER_SIZE];
    int inotify = watched_dirs_inotify();
    ssize_t got = inotify < 0 ? 0 : read(inotify, events, sizeof events);
    struct watch_state *watch;
    for (const char *at = events; at - events < got;) {
        const struct inotify_event *event = (const void *)at;
        TAILQ_FOREACH (watch, &watches, in_executor)
            if (!watch->job->is_over)
                take_event(watch, event, own);
        at += sizeof *event + event->len;
    }
    TAILQ_FOREACH (watch, &watches, in_executor)
        send_events(watch);
    return got > 0;
}

void watches_catch_up(const struct own_write *own)
{
    for (int i = 0; i < MAX_READS && take_some_events(own); i++)
        continue;
}

static void start_watch(struct active_job *job, const struct executor_job *first)
{
    struct watch_state *watch = job->state;
    /* Earlier events in a folder that is watched already are not this watch's. */
    watches_catch_up(NULL);
    /* Without the dot, a folder in the workspace that is named "~" would be taken for the home. */
    const char *path = *first->path ? first->path : ".";
    *watch = (struct watch_state){job, .path = arena_strdup(&job->arena, path),
                                  .is_recursive = first->flags & FILE_IS_RECURSIVE, .marks_due = 1};
    describer_open(&watch->describer, job, first->flags);
    STAILQ_INIT(&watch->scans);
    TAILQ_INSERT_TAIL(&watches, watch, in_executor);
    queue_scan(watch, "", SCAN_AT_START);
}

static void hear_watch(struct active_job *job, const struct executor_job *frame)
{
    if (frame->kind != JOB_SYNC)
        return;
    watches_catch_up(NULL);
    ((struct watch_state *)job->state)->marks_due++;
}

static bool want_events(struct active_job *job, struct pollfd entries[JOB_POLL_COUNT])
{
    const struct watch_state *watch = job->state;
    entries[0] = (struct pollfd){watched_dirs_inotify(), POLLIN};
    return watch->scan_count > 0 || watch->marks_due > 0;
}

static void step_watch(struct active_job *job, const struct pollfd entries[JOB_POLL_COUNT])
{
    struct watch_state *watch = job->state;
    if (entries[0].revents)
        take_some_events(NULL);
    scan_some(watch);
    send_events(watch);
    if (watch->scan_count > 0 && watch->marks_due > 0)
        job_reply_credit(job, 0);
    for (; watch->scan_count == 0 && watch->marks_due > 0; watch->marks_due--)
        job_reply_data(job, WATCH_MARK, "", 0);
}

static void release_watch(struct active_job *job)
{
    struct watch_state *watch = job->state;
    stop_watching(watch);
    TAILQ_REMOVE(&watches, watch, in_executor);
    buffer_free(&watch->unsent);
}

const struct job_type watch_job = {
    sizeof(struct watch_state), start_watch, hear_watch, want_events, step_watch, release_watch};
