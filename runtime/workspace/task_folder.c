#include "runtime/workspace/task_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"
#include "runtime/checkpoint/apply.h"
#include "runtime/checkpoint/hidden.h"
#include "runtime/files/input.h"
#include "runtime/workspace/lock.h"
#include "runtime/workspace/session.h"

enum {
    /* A smaller checkpoint is unpacked sooner than an overlay is set up. */
    OVERLAY_FILES = 1000,
    OVERLAY_BYTES = 16 * 1024 * 1024,
    PAGE = 4096
};

void task_folder_free(struct task_folder *folder)
{
    fd_close(&folder->files);
    fd_close(&folder->lower_dir);
    fd_close(&folder->base_pin);
    fd_close(&folder->saver.channel);
    workspace_store_close(&folder->store);
    manifest_free(&folder->base);
    manifest_free(&folder->in_lower);
    json_decref(folder->hidden);
    json_decref(folder->left_out.listed);
    *folder = TASK_FOLDER_NONE;
}

json_t *task_folder_name_checkpoint(const json_t *record)
{
    if (!record)
        return json_null();
    return json_pack("{s:O, s:O, s:O*}", "checkpoint", json_object_get(record, "checkpoint"),
                     "sha256", json_object_get(record, "sha256"), "recovered",
                     json_object_get(record, "recovered"));
}

int task_folder_load(struct task_folder *folder, struct error *err)
{
    struct workspace_store *store = &folder->store;
    if (!store->record)
        return 0;
    const char *dir = arena_printf(store->arena, "%u", store->newest);
    if (store->is_cells && (folder->base_pin = dir_store_pin(store->checkpoints.fd, dir)) < 0)
        return workspace_store_fail(store, err);
    return workspace_store_read_manifest(store, store->newest, &folder->base, err);
}

static bool exceeds_half(const struct limit *limit, uint64_t amount)
{
    return limit->set && amount > limit->value / 2;
}

/*
 * An overlay's lower layer does not count against the disk, so what grew in one may fit only in
 * one. A folder on the host never gets one: recovery must be able to read it as it lies.
 */
bool task_folder_wants_overlay(const struct task_folder *folder, const struct plan *plan)
{
    const json_t *record = folder->store.record;
    uint64_t files = (uint64_t)json_get_integer(record, "files");
    uint64_t bytes = (uint64_t)json_get_integer(record, "bytes") + files * PAGE;
    return plan->target.idmap && plan->disk != DISK_HOST_DIR &&
           (files >= OVERLAY_FILES || bytes >= OVERLAY_BYTES ||
            exceeds_half(&plan->limits[LIMIT_FILES], files) ||
            exceeds_half(&plan->limits[LIMIT_DISK], bytes));
}

void task_folder_add_hidden(struct task_folder *folder, const char *path)
{
    if (!folder->hidden)
        folder->hidden = json_object();
    json_object_set_new_nocheck(folder->hidden, path, json_true());
}

void task_folder_hide_denied(struct task_folder *folder, struct arena *arena,
                             const struct policy *policy, withheld_list *withheld)
{
    hidden_find(arena, &folder->base, policy, withheld);
    LIST_EACH (denied, *withheld)
        task_folder_add_hidden(folder, denied->path);
    if (!folder->hidden)
        return;
    if (folder->in_lower.entries.count == 0)
        folder->in_lower.entries = folder->base.entries;
    hidden_drop(&folder->base, folder->hidden);
}

static int complete_overlay(struct task_folder *folder, const struct workspace *place,
                            int interrupt, struct error *err)
{
    struct apply_options options = {APPLY_LOWER_LAYER,  &folder->in_lower, interrupt,
                                    .sets_owner = true, place->uid,        place->gid};
    if (folder->lower_dir < 0 &&
        (folder->lower_dir = open(folder->lower, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_errno(err, "cannot open %s", folder->lower);
    /* A capture checks this stamp against the lower layer, so one that is not true does no harm. */
    LIST_EACH (entry, folder->base.entries)
        entry->stamp.kind = entry->link_group ? STAMP_NONE : STAMP_LOWER;
    /* The task cannot reach the lower layer, so what is deleted from the overlay is hidden. */
    if (folder->in_lower.entries.count > 0 &&
        manifest_apply(&folder->base, &folder->store.objects, place->dir, options, err) < 0)
        return -1;
    options.part = APPLY_HARD_LINKS;
    options.present = NULL;
    return manifest_apply(&folder->base, &folder->store.objects, place->dir, options, err);
}

/* Returns whether the entry is a folder that exists already. */
static bool clear_place_of(struct task_folder *folder, const struct manifest_entry *entry)
{
    struct stat found;
    AUTO_FD int existing =
        fd_open_resolving(folder->files, entry->path, O_PATH | O_NOFOLLOW, 0,
                          RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
    if (existing < 0 && errno == ENOENT)
        return false;
    bool is_known = existing >= 0 && fstat(existing, &found) == 0;
    if (is_known && S_ISDIR(found.st_mode) && S_ISDIR(entry->mode))
        return true;
    if (!is_known || !S_ISLNK(found.st_mode) || unlinkat(folder->files, entry->path, 0) < 0)
        task_folder_add_hidden(folder, entry->path);
    return false;
}

/*
 * A tmp folder starts with the links and the mounts of the policy's grants. A stored entry replaces
 * such a link. One that a mount covers is hidden, since it would be written to the host's folder.
 */
static void make_way(struct task_folder *folder, struct manifest *present)
{
    const char *decided = NULL; /* with all beneath it */
    LIST_EACH (entry, folder->base.entries) {
        if (decided && path_is_within(entry->path, decided))
            continue;
        /* Its mode and time differ from the entry's, so they are set. */
        if (clear_place_of(folder, entry))
            LIST_PUSH(&present->arena, present->entries, {entry->path, S_IFDIR});
        else
            decided = entry->path;
    }
    if (folder->hidden)
        hidden_drop(&folder->base, folder->hidden);
}

static int unpack(struct task_folder *folder, const struct workspace *place, int interrupt,
                  struct error *err)
{
    AUTO_MANIFEST struct manifest present = {0};
    fd_close(&folder->lower_dir);
    input_act_as_task(place, true);
    if (place->may_have_mounts)
        make_way(folder, &present);
    int result =
        manifest_apply(&folder->base, &folder->store.objects, place->dir,
                       (struct apply_options){.present = &present, .interrupt = interrupt}, err);
    input_act_as_task(place, false);
    return result;
}

int task_folder_hold(struct task_folder *folder, const struct workspace *place, struct error *err)
{
    folder->files = fcntl(place->dir, F_DUPFD_CLOEXEC, 0);
    return folder->files < 0 ? error_errno(err, "cannot hold the task's folder open") : 0;
}

int task_folder_fill(struct task_folder *folder, const struct workspace *place, int interrupt,
                     struct error *err)
{
    if (task_folder_hold(folder, place, err) < 0)
        return -1;
    if (folder->base.entries.count == 0 && !place->has_lower)
        return 0;
    int result = (place->has_lower ? complete_overlay : unpack)(folder, place, interrupt, err);
    manifest_free(&folder->in_lower);
    return result < 0 ? task_folder_fail_to_fill(folder, err) : 0;
}

int task_folder_fail_to_fill(const struct task_folder *folder, struct error *err)
{
    if (err->errnum == ENOSPC)
        error_remedy(err,
                     "it is more than the task's 'disk' or 'files' limit, or the disk is full");
    return error_context(err, "checkpoint %u of '%s'", folder->store.newest, folder->store.name);
}

static struct capture_options options_of(struct task_folder *folder)
{
    return (struct capture_options){.base = &folder->base,
                                    .lower = folder->lower_dir >= 0 ? &folder->lower_dir : NULL,
                                    .skips = &folder->left_out};
}

int task_folder_protect(struct task_folder *folder, const struct workspace *place,
                        struct folder_protection protection, struct error *err)
{
    const struct session_start start = {.task = protection.task,
                                        .dir = place->host_path,
                                        .hidden = folder->hidden,
                                        .keep_ms = protection.keep_ms,
                                        .is_in_guest = protection.sync_channel >= 0};
    AUTO_FD int listener = session_begin(&folder->store, start, err);
    folder->has_session = listener >= 0;
    folder->is_on_host = place->host_path;
    struct saver_setup setup = {.store = &folder->store,
                                .task = protection.task,
                                .files = folder->files,
                                .listener = listener,
                                .death_notice = protection.death_notice,
                                .sync_channel = protection.sync_channel,
                                .options = options_of(folder),
                                .saves_on_request = protection.saves_on_request};
    /* A live task must see no mode change. Its own namespaces show that the host allows one. */
    const struct plan_target *target = &protection.plan->target;
    setup.needs_user_namespace = geteuid() != 0 && !target->own_uid && target->namespaces;
    /* Twice, since an honest task can replace files that a live save has read already. */
    const struct limit *disk = &protection.plan->limits[LIMIT_DISK];
    setup.options.max_stored = disk->set && !place->host_path ? 2 * disk->value : 0;
    if (listener >= 0 && saver_start(&folder->saver, &setup, err) == 0)
        return 0;
    fd_close(&folder->saver.channel);
    return -1;
}

json_t *task_folder_read_checkpoint(struct task_folder *folder, struct error *err)
{
    AUTO_JSON *answer = saver_read_checkpoint(&folder->saver, err);
    if (!answer)
        return NULL;
    struct skips skips = {.secret_scan = folder->left_out.secret_scan,
                          .unlisted = (uint64_t)json_get_integer(answer, "skipped_unlisted")};
    size_t index;
    const json_t *skip;
    json_array_foreach (json_object_get(answer, "skipped"), index, skip) {
        AUTO_BUFFER struct buffer path = {0};
        json_bytes_decode(json_object_get(skip, "path"), &path);
        skips_add(&skips, "path", buffer_text(&path), json_get_string(skip, "reason"));
    }
    json_t *made = task_folder_name_checkpoint(json_object_get(answer, "record"));
    skips_report(&skips, "", made);
    json_decref(skips.listed);
    return made;
}

int task_folder_save(struct task_folder *folder, bool is_live, bool is_lost, struct error *err)
{
    struct capture_options options = options_of(folder);
    options.is_live = is_live;
    bool has_saver = folder->saver.channel >= 0 && saver_pause(&folder->saver);
    if (!is_lost)
        session_note_last_sync(&folder->store);
    int result = is_lost ? session_finish_without_files(&folder->store, err)
                         : session_finish(&folder->store, folder->files, options, err);
    fd_close(&folder->base_pin);
    if (result == 0)
        return 0;
    folder->is_unsaved = true;
    if (!workspace_store_was_fenced(&folder->store, err)) {
        err->code = ERROR_CHECKPOINT_FAILED;
        folder->is_kept = !is_lost && (has_saver || folder->is_on_host);
    }
    return -1;
}

void task_folder_discard(struct task_folder *folder)
{
    if (folder->saver.channel >= 0)
        saver_pause(&folder->saver);
    if (folder->has_session)
        session_discard(&folder->store, &(struct error){0});
}

void task_folder_release(struct task_folder *folder)
{
    fd_close(&folder->files);
    fd_close(&folder->lower_dir);
    fd_close(&folder->base_pin);
    workspace_store_close(&folder->store);
    if (folder->is_kept)
        saver_leave_files(&folder->saver);
}

static bool has_session_of(const struct workspace_store *store, const char *task)
{
    AUTO_JSON *session = session_peek(store);
    const char *its_task = json_get_string(session, "task");
    return session && (!its_task || text_equal(its_task, task));
}

/* Later tasks may have added checkpoints since. */
static json_t *find_last_checkpoint_of(const struct workspace_store *store, const char *task)
{
    number_list numbers = {0};
    struct error ignored;
    workspace_store_list_checkpoints(store, &numbers, &ignored);
    while (numbers.count > 0) {
        AUTO_JSON *record =
            workspace_store_read_record(store, numbers.items[--numbers.count], &ignored);
        if (text_equal(json_get_string(record, "task"), task))
            return task_folder_name_checkpoint(record);
    }
    return json_null();
}

json_t *task_folder_recover(struct workspace_store *store, const char *name, const char *task,
                            bool *keeps_files)
{
    struct error err;
    if (workspace_store_enter(store, name, false, &err) < 0) {
        *keeps_files |= err.code != ERROR_NO_WORKSPACE;
        return NULL;
    }
    if (has_session_of(store, task))
        workspace_lock(store, name, &(struct workspace_claim){.lease_ms = LEASE_MARGIN_MS}, &err);
    *keeps_files |= has_session_of(store, task);
    workspace_store_find_newest(store, &err);
    return find_last_checkpoint_of(store, task);
}
