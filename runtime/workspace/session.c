/*
 * A session keeps these files in the workspace's folder:
 * - `session`, while the task's work is unsaved;
 * - `hidden`, the paths of the checkpoint that the task is denied;
 * - `unsynced`, the boot after which a folder on the host cannot be trusted;
 * - `in-guest`, while a microVM may have changes that the host's copy lacks.
 */
#include "runtime/workspace/session.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/boot_id.h"
#include "base/fs/fd.h"
#include "base/ipc/fd_passing.h"
#include "base/text.h"
#include "runtime/checkpoint/hidden.h"
#include "runtime/workspace/prune.h"

#define SESSION_FILE "session"
/* Names the boot in which a folder on the host got writes that a power cut may leave half done. */
#define UNSYNCED_NOTE "unsynced"
/* Exists while a guest has changes that the host's copy of the files may lack. */
#define IN_GUEST_NOTE "in-guest"
#define SAVER_SOCKET "saver"
/* The list is too long for the session's own file, which says only whether there is one. */
#define HIDDEN_LIST "hidden"

enum {
    SAVER_TIMEOUT_MS = 2 * 60 * 1000,
    MAX_HIDDEN_LIST_SIZE = INT32_MAX /* room for all the paths that a checkpoint may have */
};

/* It is not synced until its first autosave, so a power cut can leave it empty. */
int session_read(const struct workspace_store *store, json_t **out, struct error *err)
{
    *out = workspace_store_read_json(store, SESSION_FILE);
    if (*out || errno == ENOENT)
        return 0;
    if (errno != EBADMSG)
        return workspace_store_fail(store, err);
    *out = json_object();
    return 0;
}

json_t *session_peek(const struct workspace_store *store)
{
    json_t *session;
    return session_read(store, &session, &(struct error){0}) < 0 ? json_object() : session;
}

/* By descriptor, since the folder's own path may be too long for an address. */
static int use_saver_socket(const struct workspace_store *store, bool listens)
{
    struct sockaddr_un address = {AF_UNIX};
    const struct sockaddr *generic = (const struct sockaddr *)&address;
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" SAVER_SOCKET,
             store->checkpoints.fd);
    AUTO_FD int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0 || (listens ? bind(fd, generic, sizeof address) < 0 || listen(fd, SOMAXCONN) < 0
                           : connect(fd, generic, sizeof address) < 0))
        return -1;
    return fd_take(&fd);
}

static int note_unsynced(const struct workspace_store *store, struct error *err)
{
    char boot[BOOT_ID_SIZE];
    if (boot_id_read(boot, err) < 0)
        return -1;
    AUTO_JSON *note = json_pack("{s:s}", "boot", boot);
    return workspace_store_publish(store, UNSYNCED_NOTE, note, DIR_STORE_NO_SYNC, err);
}

static bool may_be_torn(const struct workspace_store *store)
{
    char boot[BOOT_ID_SIZE];
    AUTO_JSON *note = workspace_store_read_json(store, UNSYNCED_NOTE);
    if (!note)
        return errno != ENOENT;
    return boot_id_read(boot, &(struct error){0}) == 0 &&
           !text_equal(json_get_string(note, "boot"), boot);
}

/* For files that could not be saved, so that they outlast a restart. It needs no free space. */
static void sync_in_place(const struct workspace_store *store, int files)
{
    AUTO_FD int dir = fd_open_dir(files, ".");
    if (!workspace_store_was_fenced(store, &(struct error){0}) && syncfs(dir) == 0)
        unlinkat(store->checkpoints.fd, UNSYNCED_NOTE, 0);
}

static int note_hidden(const struct workspace_store *store, json_t *hidden, struct error *err)
{
    AUTO_JSON *list = json_array();
    const char *path;
    const json_t *unused;
    json_object_foreach (hidden, path, unused)
        json_array_append_new(list, json_text(path));
    return workspace_store_publish(store, HIDDEN_LIST, list, DIR_STORE_NO_SYNC, err);
}

/* Every checkpoint of the session has the hidden entries, so the newest one serves. */
static int load_hidden(struct workspace_store *store, json_t *paths, struct manifest *entries,
                       struct error *err)
{
    AUTO_FD int file = openat(store->checkpoints.fd, HIDDEN_LIST, O_RDONLY | O_CLOEXEC);
    AUTO_BUFFER struct buffer text = {0};
    if (file < 0 || fd_read_all(file, MAX_HIDDEN_LIST_SIZE, &text) < 0)
        return workspace_store_fail(store, err);
    AUTO_JSON *list = json_loadb(buffer_text(&text), text.length, 0, NULL);
    errno = EBADMSG;
    if (json_array_size(list) == 0)
        return workspace_store_fail(store, err);
    for (size_t i = 0; i < json_array_size(list); i++) {
        AUTO_BUFFER struct buffer path = {0};
        json_bytes_decode(json_array_get(list, i), &path);
        json_object_set_new_nocheck(paths, buffer_text(&path), json_true());
    }
    if (workspace_store_read_manifest(store, store->newest, entries, err) < 0)
        return -1;
    hidden_keep_only(entries, paths);
    return 0;
}

static int note_in_guest(const struct workspace_store *store, struct error *err)
{
    AUTO_JSON *note = json_object();
    return workspace_store_publish(store, IN_GUEST_NOTE, note, DIR_STORE_NO_SYNC, err);
}

static bool is_in_guest(const struct workspace_store *store)
{
    return faccessat(store->checkpoints.fd, IN_GUEST_NOTE, F_OK, 0) == 0;
}

void session_note_last_sync(const struct workspace_store *store)
{
    if (is_in_guest(store) && !workspace_store_was_fenced(store, &(struct error){0}))
        unlinkat(store->checkpoints.fd, IN_GUEST_NOTE, 0);
}

int session_begin(struct workspace_store *store, struct session_start start, struct error *err)
{
    AUTO_JSON *session =
        json_pack("{s:s, s:b, s:o*, s:I}", "task", start.task, "hides", start.hidden != NULL,
                  "folder", start.dir ? json_text(start.dir) : NULL, "keep_ms",
                  start.keep_ms == KEEP_FOREVER ? -1 : (json_int_t)start.keep_ms);
    unlinkat(store->checkpoints.fd, IN_GUEST_NOTE, 0);
    unlinkat(store->checkpoints.fd, SAVER_SOCKET, 0);
    AUTO_FD int listener = use_saver_socket(store, true);
    if (listener < 0)
        return workspace_store_fail(store, err);
    if ((start.dir && note_unsynced(store, err) < 0) ||
        (start.hidden && note_hidden(store, start.hidden, err) < 0) ||
        (start.is_in_guest && note_in_guest(store, err) < 0) ||
        workspace_store_publish(store, SESSION_FILE, session, DIR_STORE_NO_SYNC, err) < 0)
        return -1;
    return fd_take(&listener);
}

/* It is out of date once the checkpoint that it was on the way to exists. */
static json_t *current_autosave(const struct workspace_store *store, const json_t *session)
{
    json_t *autosave = json_object_get(session, "autosave");
    return json_get_integer(autosave, "checkpoint") == store->newest + 1 ? autosave : NULL;
}

/* The summary of what was saved last, as a new value; NULL if nothing ever was. */
static json_t *last_saved(const struct workspace_store *store, const json_t *session)
{
    json_t *autosave = current_autosave(store, session);
    return autosave ? json_incref(autosave)
                    : workspace_store_read_record(store, store->newest, &(struct error){0});
}

/* What another process of this session has stored is not stored again. */
static int save(struct workspace_store *store, const json_t *session, int root,
                struct capture_options options, struct manifest *out, struct error *err)
{
    AUTO_MANIFEST struct manifest stored = {0};
    struct object top;
    if (workspace_store_was_fenced(store, err) || workspace_store_find_newest(store, err) < 0)
        return -1;
    AUTO_MANIFEST struct manifest hidden = {0};
    AUTO_JSON *hidden_paths = json_object();
    if (json_is_true(json_object_get(session, "hides"))) {
        if (load_hidden(store, hidden_paths, &hidden, err) < 0)
            return -1;
        options.hidden = &hidden;
        options.hidden_paths = hidden_paths;
    }
    AUTO_JSON *last = last_saved(store, session);
    bool is_base =
        options.base && text_equal(json_get_string(last, "tree"), options.base->top.sha256);
    if (last && !is_base && workspace_store_find_tree(store, last, &top) == 0 &&
        manifest_load(&store->objects, &top, &stored) == 0)
        options.also_stored = &stored;
    options.is_upper = store->is_cells && text_equal(store->name, CELL_LAYER_STORE);
    return workspace_store_save(store, store->newest + 1, root, options, out, err);
}

int session_autosave(struct workspace_store *store, int root, struct capture_options options,
                     json_t *as_of, struct manifest *out, struct error *err)
{
    AUTO_JSON *session = NULL;
    if (session_read(store, &session, err) < 0 || save(store, session, root, options, out, err) < 0)
        return -1;
    AUTO_JSON *last = last_saved(store, session);
    if (text_equal(json_get_string(last, "tree"), out->top.sha256))
        return 0;
    json_t *autosave = manifest_summary(out);
    json_object_update_new(autosave,
                           json_pack("{s:I, s:o}", "checkpoint", (json_int_t)store->newest + 1,
                                     "time", as_of ? json_incref(as_of) : workspace_time_after(0)));
    json_object_set_new(session, "autosave", autosave);
    if (workspace_store_publish(store, SESSION_FILE, session, DIR_STORE_SYNC, err) < 0)
        return -1;
    prune_unused_of(store, store->newest + 1, &out->top);
    return 0;
}

/* Takes the references to `summary` and `extra`. */
static int commit(struct workspace_store *store, const json_t *session, json_t *summary,
                  json_t *extra, struct error *err)
{
    AUTO_JSON *record = summary;
    int64_t keep_ms = json_get_integer(session, "keep_ms");
    struct object top;
    json_object_update_new(record, extra);
    json_object_set(record, "task", json_object_get(session, "task"));
    if (workspace_store_commit(store, store->newest + 1, record,
                               keep_ms < 0 ? KEEP_FOREVER : (uint64_t)keep_ms, err) < 0)
        return -1;
    if (workspace_store_find_tree(store, record, &top) == 0)
        prune_unused_of(store, store->newest, &top);
    return 0;
}

int session_checkpoint(struct workspace_store *store, int root, struct capture_options options,
                       struct manifest *out, struct error *err)
{
    AUTO_JSON *session = NULL;
    if (session_read(store, &session, err) < 0 || save(store, session, root, options, out, err) < 0)
        return -1;
    return commit(store, session, manifest_summary(out), json_pack("{s:b}", "during_task", true),
                  err);
}

/* A session that a power cut brings back is known by its task's checkpoint, and ends again. */
static int end_session(const struct workspace_store *store, struct error *err)
{
    if (workspace_store_was_fenced(store, err))
        return -1;
    if (unlinkat(store->checkpoints.fd, SESSION_FILE, 0) < 0 && errno != ENOENT)
        return workspace_store_fail(store, err);
    unlinkat(store->checkpoints.fd, SAVER_SOCKET, 0);
    unlinkat(store->checkpoints.fd, UNSYNCED_NOTE, 0);
    unlinkat(store->checkpoints.fd, HIDDEN_LIST, 0);
    unlinkat(store->checkpoints.fd, IN_GUEST_NOTE, 0);
    return 0;
}

int session_finish(struct workspace_store *store, int root, struct capture_options options,
                   struct error *err)
{
    AUTO_JSON *session = NULL;
    AUTO_MANIFEST struct manifest manifest = {0};
    if (session_read(store, &session, err) < 0 ||
        save(store, session, root, options, &manifest, err) < 0 ||
        commit(store, session, manifest_summary(&manifest), NULL, err) < 0) {
        sync_in_place(store, root);
        return -1;
    }
    end_session(store, &(struct error){0});
    return 0;
}

static void dismiss_saver(int connection)
{
    if (connection >= 0)
        send_with_fds(connection, "", 1, NULL, 0);
}

int session_discard(struct workspace_store *store, struct error *err)
{
    AUTO_FD int saver = use_saver_socket(store, false);
    if (end_session(store, err) < 0)
        return -1;
    dismiss_saver(saver);
    return 0;
}

/* Sets `files` if they are still there. It fails if they may be, but cannot be had. */
static int find_files(const struct workspace_store *store, const json_t *session, int *saver,
                      int *files)
{
    AUTO_BUFFER struct buffer dir = {0};
    *saver = use_saver_socket(store, false);
    if (*saver < 0 && errno != ECONNREFUSED && errno != ENOENT)
        return -1;
    if (*saver >= 0) {
        char byte;
        int fds[MAX_PASSED_FDS];
        if (fd_wait(*saver, POLLIN, clock_now_ms() + SAVER_TIMEOUT_MS) <= 0) {
            errno = ETIMEDOUT;
            return -1;
        }
        if (receive_with_fds(*saver, &byte, 1, fds) < 0 && errno != ECONNRESET)
            return -1;
        *files = fds[0];
    }
    if (*files >= 0 || may_be_torn(store) ||
        !json_bytes_decode(json_object_get(session, "folder"), &dir))
        return 0;
    *files = open(buffer_text(&dir), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return *files < 0 && errno != ENOENT ? -1 : 0;
}

/* Takes the reference to `when`: the time at which the files were as the checkpoint has them. */
static json_t *recovered_from(const char *source, json_t *when)
{
    return json_pack("{s:{s:s, s:o?}}", "recovered", "from", source, "time", when);
}

static int rescue_files(struct workspace_store *store, const json_t *session, int files,
                        struct error *err)
{
    AUTO_MANIFEST struct manifest manifest = {0};
    struct skips skips = {0};
    int result =
        save(store, session, files, (struct capture_options){.skips = &skips}, &manifest, err);
    json_t *extra = recovered_from("files", workspace_time_after(0));
    if (skips.listed)
        json_object_set_new(
            json_object_get(extra, "recovered"), "skipped",
            json_integer((json_int_t)json_array_size(skips.listed) + (json_int_t)skips.unlisted));
    json_decref(skips.listed);
    if (result == 0)
        return commit(store, session, manifest_summary(&manifest), extra, err);
    json_decref(extra);
    sync_in_place(store, files);
    return -1;
}

/* Even where nothing new was saved there is a checkpoint, so that the next task is told. */
static int rescue_last_saved(struct workspace_store *store, const json_t *session,
                             struct error *err)
{
    AUTO_JSON *last = last_saved(store, session);
    AUTO_MANIFEST struct manifest manifest = {0};
    struct object top;
    if (!last) {
        if (workspace_store_save_copy(store, store->newest + 1, NULL, &(struct manifest){0},
                                      &manifest, err) < 0)
            return -1;
    } else if (workspace_store_find_tree(store, last, &top) < 0 ||
               manifest_load(&store->objects, &top, &manifest) < 0) {
        return workspace_store_fail(store, err);
    }
    const char *source = current_autosave(store, session) ? "autosave" : "checkpoint";
    return commit(store, session, manifest_summary(&manifest),
                  recovered_from(source, json_incref(json_object_get(last, "time"))), err);
}

int session_finish_without_files(struct workspace_store *store, struct error *err)
{
    AUTO_JSON *session = NULL;
    if (session_read(store, &session, err) < 0 || workspace_store_was_fenced(store, err) ||
        workspace_store_find_newest(store, err) < 0 || rescue_last_saved(store, session, err) < 0)
        return -1;
    end_session(store, &(struct error){0});
    return 0;
}

static bool has_its_checkpoint(const struct workspace_store *store, const json_t *session)
{
    const char *task = json_get_string(session, "task");
    return task && text_equal(task, json_get_string(store->record, "task")) &&
           !json_object_get(store->record, "during_task");
}

int session_rescue(struct workspace_store *store, const char *task, int files, struct error *err)
{
    AUTO_JSON *session = NULL;
    AUTO_FD int saver = -1;
    AUTO_FD int found = -1;
    if (session_read(store, &session, err) < 0)
        return -1;
    if (!session || (task && !text_equal(task, json_get_string(session, "task"))))
        return 0;
    if (has_its_checkpoint(store, session))
        return session_discard(store, err);
    int result = files < 0 && find_files(store, session, &saver, &found) < 0
                     ? error_errno(err, "cannot reach them")
                 : (files >= 0 || found >= 0) && !is_in_guest(store)
                     ? rescue_files(store, session, files >= 0 ? files : found, err)
                     : rescue_last_saved(store, session, err);
    if (result < 0 || end_session(store, err) < 0) {
        err->code = ERROR_CHECKPOINT_FAILED;
        return error_context(
            err, "an interrupted task's changes to workspace '%s' are not saved yet", store->name);
    }
    dismiss_saver(saver);
    return 0;
}
