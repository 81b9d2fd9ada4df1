#include "runtime/project/guard/watcher.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"
#include "runtime/ipc/ipc_msg.h"
#include "runtime/project/guard/sweep.h"

enum {
    MAX_READS = 256,  /* in one go, which is more than a full queue takes */
    MAX_WARNINGS = 5, /* of new secrets, while the task runs */
    JUDGE_AGAIN_INTERVAL_MS = 1000,
    SAVE_TIMEOUT_MS = 2000,
    SAVE_RETRY_MS = 5
};

struct watcher {
    struct watcher_setup setup;
    struct sweep sweep;
    json_t *announced; /* paths, as keys */
    bool has_lost_events;
    bool has_seen_a_change; /* or else the tree is as it was surveyed */
    bool is_task_dead;
    uint64_t judge_again_at;
    size_t secrets_reported;
};

static void announce(struct watcher *watcher, const char *path)
{
    json_object_set_new_nocheck(watcher->announced, path, json_true());
    watcher->has_seen_a_change = true;
}

/* Vim and Emacs rename the file to NAME~ and write a new one. Most other editors rename over it. */
static void count_event(struct watcher *watcher, struct known_path *known,
                        const struct inotify_event *event)
{
    struct replacement *replacement = &known->replacement;
    if (!replacement->has_begun && !(event->mask & (IN_MODIFY | IN_CLOSE_WRITE)))
        guard_note_cover(watcher->setup.state, known->path, true);
    if (!replacement->has_begun)
        return;
    if (event->mask & (IN_DELETE | IN_MOVED_FROM)) {
        replacement->was_removed = true;
        replacement->cookie = replacement->arrivals == 0 ? event->cookie : 0;
    }
    replacement->was_created |= (event->mask & IN_CREATE) != 0;
    replacement->arrivals += (event->mask & (IN_CREATE | IN_MOVED_TO)) != 0;
    /* Inotify merges two closes in a row into one, and truncate(2) closes nothing. */
    bool is_after_save =
        (event->mask & IN_MODIFY) && replacement->writers >= replacement->was_created;
    replacement->writers += is_after_save || (event->mask & IN_CLOSE_WRITE);
}

static void note_for_covers(struct watcher *watcher, const char *path,
                            const struct inotify_event *event)
{
    bool is_backup = (event->mask & IN_MOVED_TO) && path[strlen(path) - 1] == '~';
    LIST_EACH (known, watcher->setup.state->tree.known) {
        if (known->kind != KNOWN_READONLY && known->kind != KNOWN_CONFIG)
            continue;
        if (is_backup && event->cookie == known->replacement.cookie)
            known->replacement.was_removed = false;
        if (text_equal(known->path, path))
            count_event(watcher, known, event);
    }
}

static void note_event(struct watcher *watcher, const struct inotify_event *event)
{
    struct tree_watch *watch = watcher->setup.watch;
    struct guarded_tree *tree = &watcher->setup.state->tree;
    if (event->mask & IN_Q_OVERFLOW) {
        watcher->has_lost_events = watcher->has_seen_a_change = true;
        LIST_EACH (known, tree->known)
            known->replacement.was_removed |= known->replacement.has_begun;
    }
    if (event->wd < 0 || (size_t)event->wd >= watch->capacity || !watch->paths[event->wd].path)
        return;
    struct watched_path *watched = &watch->paths[event->wd];
    if (event->mask & IN_IGNORED) {
        free(watched->path);
        watched->path = NULL;
    } else if (event->len == 0) {
        announce(watcher, watched->path);
    } else {
        AUTO_ARENA struct arena arena = {0};
        if ((event->mask & (IN_CREATE | IN_MOVED_TO)) && !(event->mask & IN_ISDIR))
            new_secrets_consider(watcher->setup.secrets, watched->path, event->name);
        bool may_matter =
            !watched->is_ordinary || (event->mask & IN_ISDIR) || name_may_matter(tree, event->name);
        if (!may_matter && !(event->mask & IN_MOVED_TO))
            return;
        const char *path = path_join(&arena, watched->path, event->name);
        note_for_covers(watcher, path, event);
        /* A .git makes its folder a checkout, which can give a role to what is there already. */
        if (may_matter && (event->mask & (IN_CREATE | IN_MOVED_TO)))
            announce(watcher, name_is(event->name, ".git") ? watched->path : path);
    }
}

/* Returns whether it read them all. */
static bool read_events(struct watcher *watcher)
{
    _Alignas(struct inotify_event) char bytes[32 * 1024];
    for (int i = 0; i < MAX_READS; i++) {
        ssize_t length = read(watcher->setup.watch->events, bytes, sizeof bytes);
        if (length <= 0)
            return true;
        for (const char *at = bytes; at < bytes + length;) {
            const struct inotify_event *event = (const void *)at;
            note_event(watcher, event);
            at += sizeof *event + event->len;
        }
    }
    return false;
}

/* Waits for the supervisor's next message. Returns whether that is READY. */
static bool hear_supervisor(struct watcher *watcher)
{
    AUTO_IPC_MSG struct ipc_msg message = IPC_MSG_NONE;
    int *channel = &watcher->setup.channel;
    if (fd_wait(*channel, POLLIN, NO_DEADLINE) < 0 || ipc_msg_receive(*channel, &message) <= 0) {
        fd_close(channel);
        return false;
    }
    watcher->is_task_dead |= message.kind == IPC_MSG_CLOSE;
    return message.kind == IPC_MSG_READY;
}

static bool cover_again(struct watcher *watcher, const struct known_path *known)
{
    return ipc_msg_send(watcher->setup.channel, IPC_MSG_ASSIGNMENT, &known->cover,
                        sizeof known->cover, NULL) == 0 &&
           hear_supervisor(watcher);
}

static bool wait_until_saved(int fd)
{
    for (uint64_t deadline = clock_now_ms() + SAVE_TIMEOUT_MS; file_has_writer(fd);) {
        if (clock_now_ms() > deadline)
            return false;
        poll(NULL, 0, SAVE_RETRY_MS);
    }
    return true;
}

static bool looks_like_one_save(const struct replacement *replacement)
{
    return !replacement->was_removed && replacement->arrivals <= 1 &&
           replacement->writers <= replacement->was_created;
}

/*
 * Only the host can take a file from under its mount, but from then until the path is covered again
 * the task can write there too, and inotify does not say who did. So the new file is the user's
 * only if all that happened is what one save does. Git's settings are judged by their text instead.
 */
static enum replacement_verdict judge_replacement(void *context, struct known_path *known, int fd)
{
    struct watcher *watcher = context;
    struct stat status;
    read_events(watcher);
    if (!known->replacement.has_begun)
        guard_note_cover(watcher->setup.state, known->path, true);
    if (known->kind == KNOWN_CONFIG) {
        if (!watcher->is_task_dead)
            cover_again(watcher, known);
        return REPLACED_BY_ANYONE;
    }
    if (fd < 0 || known->replacement.arrivals != 1 || !looks_like_one_save(&known->replacement))
        return REPLACED_BY_ANYONE;
    if (!watcher->is_task_dead && !cover_again(watcher, known))
        return REPLACEMENT_UNDECIDED;
    if (!wait_until_saved(fd) || !read_events(watcher) ||
        !looks_like_one_save(&known->replacement) || fstat(fd, &status) < 0 ||
        status.st_nlink != 1) {
        known->replacement.was_removed = true;
        return REPLACED_BY_ANYONE;
    }
    guard_note_cover(watcher->setup.state, known->path, false);
    return REPLACED_BY_USER;
}

static int sweep_announced(struct watcher *watcher, struct error *err)
{
    AUTO_JSON *paths = watcher->announced;
    watcher->announced = json_object();
    if (clock_now_ms() >= watcher->judge_again_at) {
        json_object_update(paths, watcher->sweep.to_judge_again);
        json_object_clear(watcher->sweep.to_judge_again);
        watcher->judge_again_at = clock_now_ms() + JUDGE_AGAIN_INTERVAL_MS;
    }
    if (watcher->has_lost_events) {
        watcher->has_lost_events = false;
        return sweep_path(&watcher->sweep, NULL, err);
    }
    int result = 0;
    for (void *at = json_object_iter(paths); at; at = json_object_iter_next(paths, at))
        if (sweep_path(&watcher->sweep, json_object_iter_key(at), err) < 0)
            result = -1;
    return result;
}

static void report_new_secrets(struct watcher *watcher)
{
    const string_list *found = &watcher->setup.secrets->found;
    for (; watcher->secrets_reported < found->count; watcher->secrets_reported++) {
        const char *path = found->items[watcher->secrets_reported];
        guard_note_new_secret(watcher->setup.state, path);
        if (watcher->secrets_reported < MAX_WARNINGS && !watcher->is_task_dead)
            ipc_msg_send(watcher->setup.channel, IPC_MSG_WHOLE, path, strlen(path), NULL);
    }
}

static void wait_for_news(struct watcher *watcher)
{
    const struct watcher_setup *setup = &watcher->setup;
    bool has_work = json_object_size(watcher->announced) > 0 || watcher->has_lost_events;
    bool has_later_work = json_object_size(watcher->sweep.to_judge_again) > 0;
    /* While the supervisor lives, it is the one that knows when every process is dead. */
    struct pollfd watched[] = {{setup->channel >= 0 ? setup->channel : setup->death_notice, POLLIN},
                               {setup->watch->events, POLLIN}};
    uint64_t deadline = has_work ? 0 : has_later_work ? watcher->judge_again_at : NO_DEADLINE;
    if (poll(watched, COUNT_OF(watched), clock_timeout_ms(deadline)) <= 0 || !watched[0].revents)
        return;
    if (setup->channel >= 0)
        hear_supervisor(watcher);
    else
        watcher->is_task_dead = true;
}

static void accompany_task(struct watcher *watcher)
{
    bool has_refused = false;
    while (!watcher->is_task_dead) {
        struct error err;
        read_events(watcher);
        if (sweep_announced(watcher, &err) < 0 && !has_refused)
            has_refused = ipc_msg_send_refusal(watcher->setup.channel, &err) == 0;
        report_new_secrets(watcher);
        if (!watcher->is_task_dead)
            wait_for_news(watcher);
    }
}

/* Those of a rebase are the only guarded files that the task can change without a new name. */
static bool needs_last_sweep(const struct watcher *watcher)
{
    LIST_EACH (known, watcher->setup.state->tree.known)
        if (known->kind == KNOWN_TEXT)
            return true;
    return watcher->has_seen_a_change;
}

/* The supervisor may still die after the report, with its work on the project half done. */
static bool is_dismissed_after_report(struct watcher *watcher)
{
    const struct watcher_setup *setup = &watcher->setup;
    json_t *report = json_incref(setup->state->report);
    return ipc_msg_send_json(setup->channel, IPC_MSG_ANSWER, report, NULL) == 0 &&
           hear_supervisor(watcher);
}

_Noreturn void watcher_main(struct watcher_setup setup)
{
    struct watcher watcher = {setup, .announced = json_object()};
    struct guard_state *state = setup.state;
    struct error err;
    watcher.sweep = (struct sweep){state,    setup.watch,   judge_replacement,
                                   &watcher, json_object(), setup.secrets};
    accompany_task(&watcher);
    if ((!read_events(&watcher) || needs_last_sweep(&watcher)) &&
        sweep_last(&watcher.sweep, &err) < 0)
        json_object_set_new(state->report, "error", json_from_error(&err));
    else
        guard_note_swept(state);
    report_new_secrets(&watcher);
    sweep_carry_settings_back(state, setup.copies);
    if (!is_dismissed_after_report(&watcher))
        setup.heir.take_over(setup.heir.context);
    _exit(0);
}
