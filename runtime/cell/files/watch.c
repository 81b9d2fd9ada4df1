/*
 * Watching a folder. `watch` streams the events as lines of JSON, and the watch ends with the call.
 * A watch from `watch_open` lasts until `watch_close` or the cell's end, and each `watch_poll`
 * takes the events of all that has happened before it.
 *
 * Events wait here as the executor encoded them. It has credit for only so many, and fails the
 * watch rather than drop one. The failure is reported after the events that came before it.
 */
#include <stdlib.h>

#include "base/digest.h"
#include "base/text.h"
#include "runtime/cell/files/files.h"

enum {
    MAX_WATCHES = 32,
    WATCH_WINDOW = 2 * 1024 * 1024,
    BYTES_PER_WRITE = 64 * 1024,
    WATCH_ID_SIZE = 17
};

struct file_watch {
    struct cell_job job; /* it stays open after a failure, so the cell's jobs list every watch */
    char *path;
    char id[WATCH_ID_SIZE]; /* empty for a stream */
    struct cell_call *call; /* its stream, or the call that waits for a mark; may be NULL */
    bool is_in_place;
    size_t marks_due;
    struct buffer events;
    struct error failure; /* once the job is finished */
};

static job_listener hear_watch;

static struct file_watch **watch_of(const struct cell_call *call)
{
    return call->state;
}

static void attach(struct file_watch *watch, struct cell_call *call)
{
    watch->call = call;
    *watch_of(call) = watch;
}

static struct cell_call *detach(struct file_watch *watch)
{
    struct cell_call *call = watch->call;
    if (call)
        *watch_of(call) = NULL;
    watch->call = NULL;
    return call;
}

static void free_watch(struct file_watch *watch)
{
    detach(watch);
    job_close(&watch->job);
    buffer_free(&watch->events);
    free(watch->path);
    free(watch);
}

/* The next watch after `previous`, or the first for NULL. */
static struct file_watch *next_watch(const struct cell *cell, const struct file_watch *previous)
{
    struct cell_job *job =
        previous ? TAILQ_NEXT(&previous->job, in_cell) : TAILQ_FIRST(&cell->executor.jobs);
    while (job && job->hear != hear_watch)
        job = TAILQ_NEXT(job, in_cell);
    return job ? job->owner : NULL;
}

static json_t *describe_event(const struct file_event *event)
{
    static const char *const types[] = {[EVENT_CREATE] = "create",
                                        [EVENT_WRITE] = "write",
                                        [EVENT_REMOVE] = "remove",
                                        [EVENT_RENAME] = "rename",
                                        [EVENT_CHMOD] = "chmod"};
    return json_pack("{s:s, s:o, s:o*}", "type", types[event->kind], "path", json_text(event->path),
                     "entry", event->has_entry ? file_describe_entry(&event->entry) : NULL);
}

static void append_json(struct buffer *out, json_t *owned)
{
    json_append_canonical(out, owned);
    json_decref(owned);
}

/* Moves events to `out` until that has `enough` bytes, and gives the executor their room back. */
static void take_events(struct file_watch *watch, char separator, size_t enough, struct buffer *out)
{
    struct slice rest = {buffer_text(&watch->events), watch->events.length};
    for (size_t start = out->length; rest.length > 0 && out->length < enough;) {
        AUTO_ARENA struct arena arena = {0};
        struct file_event event;
        file_event_decode(&arena, &rest, &event);
        if (out->length > start)
            buffer_putc(out, separator);
        append_json(out, describe_event(&event));
    }
    size_t taken = watch->events.length - rest.length;
    frames_consume(&watch->events, taken);
    if (taken > 0)
        job_grant(&watch->job, taken);
}

static void end_stream(struct cell_call *call, const struct error *err)
{
    AUTO_BUFFER struct buffer line = {0};
    append_json(&line, json_pack("{s:o}", "error", cell_describe_error(err)));
    buffer_putc(&line, '\n');
    free_watch(*watch_of(call));
    call_write(call, line.data, line.length);
    call_end_stream(call);
}

static void stream_events(struct cell_call *call)
{
    AUTO_BUFFER struct buffer lines = {0};
    struct file_watch *watch = *watch_of(call);
    if (!watch || call_backlog(call) > 0)
        return;
    if (watch->events.length > 0) {
        take_events(watch, '\n', BYTES_PER_WRITE, &lines);
        buffer_putc(&lines, '\n');
        call_write(call, lines.data, lines.length);
    } else if (watch->job.is_finished) {
        end_stream(call, &watch->failure);
    }
}

static void answer_poll(struct file_watch *watch)
{
    AUTO_BUFFER struct buffer answer = {0};
    struct cell_call *call = detach(watch);
    if (watch->events.length == 0 && watch->job.is_finished) {
        call_refuse(call, &watch->failure);
        return;
    }
    buffer_puts(&answer, "{\"path\":");
    append_json(&answer, json_text(watch->path));
    buffer_puts(&answer, ",\"events\":[");
    take_events(watch, ',', SIZE_MAX, &answer);
    buffer_puts(&answer, "]}\n");
    call_answer(call, answer.data, answer.length);
}

static void announce(struct file_watch *watch)
{
    static const char first_line[] = "{\"type\":\"ready\"}\n";
    struct cell_call *call = watch->call;
    watch->is_in_place = true;
    if (*watch->id)
        call_answer_json(detach(watch), json_pack("{s:s}", "watch_id", watch->id));
    else if (call_begin_stream(call, NULL, stream_events))
        call_write(call, first_line, sizeof first_line - 1);
}

static bool keep_events(struct file_watch *watch, const struct reply *reply)
{
    AUTO_ARENA struct arena arena = {0};
    for (struct slice rest = {reply->bytes, reply->length}; rest.length > 0;)
        if (!file_event_decode(&arena, &rest, &(struct file_event){0}))
            return false;
    buffer_append(&watch->events, reply->bytes, reply->length);
    return true;
}

/* Returns false for a reply that is out of turn. */
static bool take_reply(struct file_watch *watch, const struct reply *reply)
{
    if (reply->kind == REPLY_DATA && reply->stream == WATCH_EVENTS)
        return keep_events(watch, reply);
    if (reply->kind == REPLY_DATA && reply->length == 0 && watch->marks_due > 0) {
        watch->marks_due--;
        return true;
    }
    return reply->kind == REPLY_CREDIT ||
           file_describe_failure(watch->job.cell, "watch", watch->path, reply, &watch->failure);
}

static int hear_watch(void *owner, const struct reply *reply)
{
    struct file_watch *watch = owner;
    if (!take_reply(watch, reply))
        return -1;
    if (watch->marks_due > 0 && !watch->job.is_finished)
        job_expect_reply(&watch->job);
    else if (!watch->is_in_place && watch->job.is_finished)
        call_refuse(watch->call, &watch->failure);
    else if (!watch->is_in_place)
        announce(watch);
    else if (watch->call && *watch->id)
        answer_poll(watch);
    else if (watch->call)
        stream_events(watch->call);
    return 0;
}

static int check_room(const struct cell *cell, struct error *err)
{
    size_t count = 0;
    for (const struct file_watch *each = NULL; (each = next_watch(cell, each));)
        count++;
    if (count >= MAX_WATCHES)
        return error_coded(err, ERROR_FULL, "the cell has its cap of %d watches", MAX_WATCHES);
    return 0;
}

static int refuse_for_drain(struct error *err)
{
    return error_coded(err, ERROR_DRAINING, "the service is stopping, so the watch has ended");
}

static int start_watch(struct cell_call *call, struct error *err)
{
    static const char *const syscalls[] = {"inotify_init1", "inotify_add_watch", "inotify_rm_watch",
                                           "fchdir", NULL};
    struct executor_job first = {JOB_WATCH, .credit = WATCH_WINDOW};
    bool is_recursive;
    if (file_take_path(call, "path", &first.path, err) < 0 ||
        file_take_switch(call, "recursive", &is_recursive, err) < 0 ||
        file_take_details(call, &first.flags, err) < 0 ||
        file_require_syscalls(call->cell, syscalls, err) < 0 || check_room(call->cell, err) < 0)
        return -1;
    first.flags |= is_recursive ? FILE_IS_RECURSIVE : 0;
    struct file_watch *watch = must_alloc(sizeof *watch);
    *watch = (struct file_watch){.path = must_strdup(first.path), .marks_due = 1};
    attach(watch, call);
    job_open(call->cell, &watch->job, first, hear_watch, watch);
    return 0;
}

static int begin_stream(struct cell_call *call, struct error *err)
{
    return call->cell->is_draining ? refuse_for_drain(err) : start_watch(call, err);
}

static int begin_open(struct cell_call *call, struct error *err)
{
    if (start_watch(call, err) < 0)
        return -1;
    random_hex((*watch_of(call))->id, WATCH_ID_SIZE);
    return 0;
}

static struct file_watch *find_watch(const struct cell_call *call, struct error *err)
{
    const char *id = json_get_string(call->args, "watch_id");
    for (struct file_watch *each = NULL; (each = next_watch(call->cell, each));)
        if (*each->id && each->is_in_place && text_equal(each->id, id))
            return each;
    error_coded(err, ERROR_NOT_FOUND, "there is no such watch; one ends when its cell is paused");
    return NULL;
}

static int begin_poll(struct cell_call *call, struct error *err)
{
    struct file_watch *watch = find_watch(call, err);
    if (!watch)
        return -1;
    if (watch->call)
        return error_coded(err, ERROR_FULL, "another call is reading this watch");
    attach(watch, call);
    if (watch->job.is_finished) {
        answer_poll(watch);
        return 0;
    }
    watch->marks_due++;
    job_send(&watch->job, (struct executor_job){JOB_SYNC});
    job_expect_reply(&watch->job);
    return 0;
}

static int begin_close(struct cell_call *call, struct error *err)
{
    struct file_watch *watch = find_watch(call, err);
    if (!watch)
        return -1;
    if (watch->call)
        answer_poll(watch);
    free_watch(watch);
    call_answer_json(call, json_object());
    return 0;
}

static void release(struct cell_call *call)
{
    struct file_watch *watch = *watch_of(call);
    if (watch && *watch->id && watch->is_in_place)
        detach(watch);
    else if (watch)
        free_watch(watch);
}

void file_watches_drain(struct cell *cell)
{
    struct error err;
    refuse_for_drain(&err);
    for (struct file_watch *watch = next_watch(cell, NULL), *next; watch; watch = next) {
        next = next_watch(cell, watch);
        if (!*watch->id)
            (watch->is_in_place ? end_stream : call_refuse)(watch->call, &err);
    }
}

void file_watches_stop(struct cell *cell)
{
    for (struct file_watch *watch = next_watch(cell, NULL), *next; watch; watch = next) {
        next = next_watch(cell, watch);
        free_watch(watch);
    }
}

const struct call_kind watch_call = {"watch", sizeof(void *), begin_stream, release};
const struct call_kind watch_open_call = {"watch_open", sizeof(void *), begin_open, release};
const struct call_kind watch_poll_call = {"watch_poll", sizeof(void *), begin_poll, release};
const struct call_kind watch_close_call = {"watch_close", .begin = begin_close};
