#include "runtime/project/guard/state.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"
#include "runtime/state/state_dir.h"

#define GUARDS_DIR "project-guards"
#define ASIDE_DIR "moved-aside"

enum {
    GUARD_STATE_VERSION = 1,
    MAX_STATE_SIZE = 512 * 1024 * 1024,
    MAX_REPORTED = 100,
    MAX_REPORTED_BYTES = 64 * 1024,
    LOCK_TIMEOUT_MS = 120 * 1000,
    LOCK_RETRY_MS = 10
};

static const char *file_path(struct arena *arena, const struct guard_state *state)
{
    return arena_printf(arena, "%s/" GUARDS_DIR "/%s", state->state_dir, state->name);
}

const char *guard_state_aside_dir(struct arena *arena, const struct guard_state *state)
{
    return arena_printf(arena, "%s/" ASIDE_DIR "/%s", state->state_dir, state->name);
}

json_t *guard_state_allowing(const struct guard_state *state, const char *path)
{
    const char *shown = guarded_tree_shown(&state->tree, path);
    return *shown == '/' ? json_null() : json_message(shown);
}

/* Not canonical JSON, whose numbers cannot hold an inode's. */
static int append_line(const struct guard_state *state, const json_t *value)
{
    AUTO_FREE char *text = json_dumps(value, JSON_COMPACT);
    AUTO_BUFFER struct buffer line = {0};
    buffer_printf(&line, "%s\n", text ? text : "");
    return fd_write_all(state->file, line.data, line.length);
}

int guard_state_create(struct guard_state *state, struct error *err)
{
    AUTO_FD int dir = state_dir_open_dir(state->state_dir, GUARDS_DIR, err);
    if (dir < 0)
        return -1;
    AUTO_JSON *header = json_pack("{s:i, s:o}", "v", GUARD_STATE_VERSION, "tree",
                                  guarded_tree_to_json(&state->tree));
    state->report = json_object();
    state->file = openat(dir, state->name, O_RDWR | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600);
    if (state->file < 0 || flock(state->file, LOCK_EX) < 0 || append_line(state, header) < 0)
        return error_errno(err, "cannot save the list of the project's protected files");
    return 0;
}

/* The log's record has only so much room, and the task chooses the names. */
static void add_to_report(struct guard_state *state, const char *name, const char *count,
                          json_t *item)
{
    json_t *report = state->report;
    json_object_set_new(report, count, json_integer(json_get_integer(report, count) + 1));
    if (!json_object_get(report, name))
        json_object_set_new(report, name, json_array());
    json_t *list = json_object_get(report, name);
    if (json_array_size(list) < MAX_REPORTED &&
        json_dumpb(list, NULL, 0, 0) + json_dumpb(item, NULL, 0, 0) <= MAX_REPORTED_BYTES)
        json_array_append(list, item);
}

static void apply_note(struct guard_state *state, const json_t *note)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer path = {0};
    json_t *moved = json_object_get(note, "moved"), *dropped = json_object_get(note, "dropped");
    json_t *secret = json_object_get(note, "secret");
    if (moved) {
        add_to_report(state, "moved_aside", "moved_count", moved);
        json_object_set_new(state->report, "folder",
                            json_message(guard_state_aside_dir(&arena, state)));
    }
    if (dropped)
        add_to_report(state, "settings_dropped", "dropped_count", dropped);
    if (secret)
        add_to_report(state, "new_secrets", "new_secrets_count", secret);
    if (json_bytes_decode(json_object_get(note, "cover"), &path))
        LIST_EACH (known, state->tree.known)
            if (text_equal(known->path, buffer_text(&path)))
                known->replacement =
                    (struct replacement){.has_begun = json_is_true(json_object_get(note, "lost"))};
    state->is_swept |= json_is_true(json_object_get(note, "swept"));
}

static void add_note(struct guard_state *state, json_t *note)
{
    apply_note(state, note);
    append_line(state, note);
    json_decref(note);
}

void guard_note_moved(struct guard_state *state, json_t *moved)
{
    add_note(state, json_pack("{s:o}", "moved", moved));
}

void guard_note_dropped(struct guard_state *state, const char *path, const char *key)
{
    add_note(state, json_pack("{s:{s:o, s:o, s:o}}", "dropped", "path",
                              json_message(guarded_tree_shown(&state->tree, path)), "key",
                              json_message(key), "allow", guard_state_allowing(state, path)));
}

void guard_note_new_secret(struct guard_state *state, const char *relative_path)
{
    add_note(state, json_pack("{s:{s:o}}", "secret", "path", json_message(relative_path)));
}

void guard_note_cover(struct guard_state *state, const char *path, bool is_lost)
{
    add_note(state, json_pack("{s:o, s:b}", "cover", json_text(path), "lost", is_lost));
}

void guard_note_swept(struct guard_state *state)
{
    add_note(state, json_pack("{s:b}", "swept", true));
}

static int wait_for_lock(int file, struct error *err)
{
    uint64_t deadline = clock_now_ms() + LOCK_TIMEOUT_MS;
    while (flock(file, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK || clock_now_ms() > deadline)
            return error_errno(err, "the project's watcher has not ended");
        poll(NULL, 0, LOCK_RETRY_MS);
    }
    return 0;
}

int guard_state_load(struct guard_state *state, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer text = {0};
    const char *path = file_path(&arena, state);
    state->report = json_object();
    if ((state->file = open(path, O_RDWR | O_APPEND | O_CLOEXEC)) < 0)
        return errno == ENOENT ? 0 : error_errno(err, "cannot open %s", path);
    if (wait_for_lock(state->file, err) < 0 ||
        fd_read_named(state->file, path, MAX_STATE_SIZE, &text, err) < 0)
        return -1;
    /* Without a whole first line, no task began. */
    const char *line = buffer_text(&text), *end = strchr(line, '\n');
    if (!end)
        return 0;
    AUTO_JSON *header = json_loadb(line, (size_t)(end - line), JSON_ALLOW_NUL, NULL);
    if (json_get_integer(header, "v") != GUARD_STATE_VERSION)
        return error_set(err, "%s is damaged, or from a later release", path);
    int result = guarded_tree_from_json(&state->tree, json_object_get(header, "tree"), err);
    for (line = end + 1; (end = strchr(line, '\n')); line = end + 1) {
        AUTO_JSON *note = json_loadb(line, (size_t)(end - line), 0, NULL);
        apply_note(state, note);
    }
    /* A project that is gone holds nothing. */
    return result == 0 ? 1 : err->errnum == ENOENT || state->is_swept ? 0 : -1;
}

int guard_state_remove(const char *state_dir, const char *name, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    const char *path =
        file_path(&arena, &(struct guard_state){.state_dir = state_dir, .name = name});
    return unlink(path) == 0 || errno == ENOENT ? 0 : error_errno(err, "cannot remove %s", path);
}

void guard_state_free(struct guard_state *state)
{
    guarded_tree_free(&state->tree);
    fd_close(&state->file);
    json_decref(state->report);
    *state = (struct guard_state){.state_dir = state->state_dir, .name = state->name, .file = -1};
}
