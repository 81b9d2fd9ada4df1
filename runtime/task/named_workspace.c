#include "runtime/task/named_workspace.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/tree.h"
#include "base/text.h"
#include "runtime/checkpoint/apply.h"
#include "runtime/checkpoint/hidden.h"
#include "runtime/egress/leases.h"
#include "runtime/task/task.h"
#include "runtime/workspace/lock.h"
#include "runtime/workspace/prune.h"
#include "runtime/workspace/session.h"
#include "runtime/workspace/tree_cache.h"

enum {
    LEASE_MARGIN_MS = 30 * 60 * 1000, /* time to unpack and to store, on top of the task's own */
    /* A smaller checkpoint is unpacked sooner than an overlay is set up. */
    OVERLAY_FILES = 1000,
    OVERLAY_BYTES = 16 * 1024 * 1024,
    PAGE = 4096
};

static json_t *name_checkpoint(const json_t *record)
{
    if (!record)
        return json_null();
    return json_pack("{s:O, s:O, s:O*}", "checkpoint", json_object_get(record, "checkpoint"),
                     "sha256", json_object_get(record, "sha256"), "recovered",
                     json_object_get(record, "recovered"));
}

static bool exceeds_half(const struct limit *limit, uint64_t amount)
{
    return limit->set && amount > limit->value / 2;
}

/*
 * An overlay's lower layer does not count against the disk, so what grew in one may fit only in
 * one. A folder on the host never gets one: recovery must be able to read it as it lies.
 */
static bool wants_overlay(const struct task *task)
{
    const struct plan *plan = task->plan;
    const json_t *record = task->outputs.named.store.record;
    uint64_t files = (uint64_t)json_get_integer(record, "files");
    uint64_t bytes = (uint64_t)json_get_integer(record, "bytes") + files * PAGE;
    return plan->target.idmap && plan->disk != DISK_HOST_DIR &&
           (files >= OVERLAY_FILES || bytes >= OVERLAY_BYTES ||
            exceeds_half(&plan->limits[LIMIT_FILES], files) ||
            exceeds_half(&plan->limits[LIMIT_DISK], bytes));
}

/* --input only seeds a new workspace. The folder is still there for the task to read. */
static void set_input_aside(struct task *task)
{
    struct request *request = arena_alloc(task->arena, sizeof *request);
    *request = *task->request;
    request->inputs.dir = request->inputs.archive = NULL;
    task->request = request;
    json_object_set_new(task->outputs.named.summary, "input_unused", json_true());
}

int named_workspace_lock(struct task *task, struct error *err)
{
    struct named_workspace *workspace = &task->outputs.named;
    struct workspace_store *store = &workspace->store;
    const struct limit *limits = task->plan->limits;
    const char *name = task->request->workspace;
    struct workspace_claim claim = {task->id, KEEP_FOREVER, .creates = true};
    if (!name)
        return 0;
    if (limits[LIMIT_WALL].set)
        claim.lease_ms = limits[LIMIT_WALL].value + limits[LIMIT_GRACE].value + LEASE_MARGIN_MS;
    if (workspace_store_locate(store, task->arena, task->journal.state_dir, task->journal.tenant,
                               err) < 0 ||
        workspace_lock(store, name, &claim, err) < 0)
        return -1;
    store->caller = task->request->caller;
    if (workspace_store_has_expired(store))
        return error_coded(err, ERROR_WORKSPACE_EXPIRED,
                           "workspace '%s' has expired; 'sealcell workspace restore %s %u' renews "
                           "it, and 'sealcell workspace rm %s' frees the name",
                           name, name, store->newest, name);
    workspace->summary = json_pack("{s:s, s:s, s:o}", "name", name, "owner", store->tenant,
                                   "before", name_checkpoint(store->record));
    /* The seed of a first task that never began. */
    if (!store->record)
        return tree_remove(path_join(task->arena, store->checkpoints.path, "0"), err);
    if (task->request->inputs.dir || task->request->inputs.archive)
        set_input_aside(task);
    return 0;
}

static void hide_denied_entries(struct task *task)
{
    struct named_workspace *workspace = &task->outputs.named;
    hidden_find(task->arena, &workspace->base, task->plan->policy, &task->withheld);
    if (task->withheld.count == 0)
        return;
    workspace->hidden = json_object();
    LIST_EACH (withheld, task->withheld)
        json_object_set_new_nocheck(workspace->hidden, withheld->path, json_true());
    workspace->whole.entries = workspace->base.entries;
    hidden_drop(&workspace->base, workspace->hidden);
}

int named_workspace_load(struct task *task, struct error *err)
{
    struct named_workspace *workspace = &task->outputs.named;
    struct workspace_store *store = &workspace->store;
    struct error unpacked_instead;
    if (!store->record)
        return 0;
    if (workspace_store_read_manifest(store, store->newest, &workspace->base, err) < 0)
        return -1;
    if (wants_overlay(task))
        workspace->lower = tree_cache_update(store, &workspace->base, &unpacked_instead);
    hide_denied_entries(task);
    return 0;
}

static int complete_overlay(struct task *task, const struct workspace *place, struct error *err)
{
    struct named_workspace *workspace = &task->outputs.named;
    const struct apply_options options = {APPLY_HARD_LINKS, .interrupt = task->signals,
                                          .uid = place->uid, .gid = place->gid};
    workspace->lower_dir = open(workspace->lower, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (workspace->lower_dir < 0)
        return error_errno(err, "cannot open %s", workspace->lower);
    /* The task cannot reach the lower layer, so what is deleted from the overlay is hidden. */
    const struct apply_options removal = {APPLY_LOWER_LAYER, &workspace->whole, task->signals};
    if (workspace->hidden &&
        manifest_apply(&workspace->base, &workspace->store.objects, place->dir, removal, err) < 0)
        return -1;
    LIST_EACH (entry, workspace->base.entries)
        entry->stamp.kind = entry->link_group ? STAMP_NONE : STAMP_LOWER;
    return manifest_apply(&workspace->base, &workspace->store.objects, place->dir, options, err);
}

static int unpack(struct task *task, const struct workspace *place, struct error *err)
{
    struct named_workspace *workspace = &task->outputs.named;
    input_act_as_task(place, true);
    int result = manifest_apply(&workspace->base, &workspace->store.objects, place->dir,
                                (struct apply_options){.interrupt = task->signals}, err);
    input_act_as_task(place, false);
    return result;
}

int named_workspace_fill(struct task *task, struct error *err)
{
    struct named_workspace *workspace = &task->outputs.named;
    struct workspace place;
    if (!workspace->summary)
        return 0;
    if (task->backend->open_workspace(task->sandbox, &place, err) < 0)
        return -1;
    if ((workspace->files = fcntl(place.dir, F_DUPFD_CLOEXEC, 0)) < 0)
        return error_errno(err, "cannot hold the workspace open");
    if ((place.has_lower ? complete_overlay : unpack)(task, &place, err) == 0)
        return 0;
    if (err->errnum == ENOSPC)
        error_remedy(err,
                     "it is more than the task's 'disk' or 'files' limit, or the disk is full");
    return error_context(err, "checkpoint %u of '%s'", workspace->store.newest,
                         workspace->store.name);
}

static struct capture_options options_of(struct named_workspace *workspace)
{
    return (struct capture_options){.base = &workspace->base,
                                    .lower =
                                        workspace->lower_dir >= 0 ? &workspace->lower_dir : NULL,
                                    .skips = &workspace->left_out};
}

static int keep_seed(struct task *task, struct error *err)
{
    struct named_workspace *workspace = &task->outputs.named;
    struct skips listed_at_the_end = {0};
    int result = workspace_store_save(&workspace->store, 0, workspace->files,
                                      (struct capture_options){.skips = &listed_at_the_end},
                                      &workspace->base, err);
    json_decref(listed_at_the_end.listed);
    AUTO_JSON *record = manifest_summary(&workspace->base);
    json_object_set_new(record, "seed", json_true());
    if (task->plan->input_origin)
        json_object_set_new(record, SEED_ORIGIN_KEY, json_text(task->plan->input_origin));
    if (result < 0 ||
        workspace_store_commit(&workspace->store, 0, record, task->request->keep_ms, err) < 0)
        return error_context(err, "cannot keep the workspace's seed");
    return 0;
}

int named_workspace_protect(struct task *task, struct error *err)
{
    struct named_workspace *workspace = &task->outputs.named;
    const struct inputs *inputs = &task->request->inputs;
    struct workspace place;
    if (!workspace->summary)
        return 0;
    if (((inputs->dir || inputs->archive) && keep_seed(task, err) < 0) ||
        task->backend->open_workspace(task->sandbox, &place, err) < 0)
        return -1;
    AUTO_FD int listener = session_begin(&workspace->store, task->id, place.host_path,
                                         workspace->hidden, task->request->keep_ms, err);
    workspace->has_session = listener >= 0;
    workspace->is_on_host = place.host_path;
    struct saver_setup setup = {.store = &workspace->store,
                                .task = task->id,
                                .files = workspace->files,
                                .listener = listener,
                                .death_notice = task->backend->death_notice(task->sandbox),
                                .options = options_of(workspace)};
    /* Twice, since an honest task can replace files that a live save has read already. */
    const struct limit *disk = &task->plan->limits[LIMIT_DISK];
    setup.options.max_stored = disk->set && !place.host_path ? 2 * disk->value : 0;
    if (listener < 0 || saver_start(&workspace->saver, &setup, err) < 0)
        return -1;
    return leases_add_saver(&task->journal, workspace->saver.pid, workspace->store.name, err);
}

string_list named_workspace_notes(struct arena *arena, const json_t *summary)
{
    string_list notes = {0};
    const char *name = json_get_string(summary, "name");
    const json_t *before = json_object_get(summary, "before");
    const json_t *recovered = json_object_get(before, "recovered");
    const char *when = json_get_string(recovered, "time");
    long long number = json_get_integer(before, "checkpoint");
    long long skipped = json_get_integer(recovered, "skipped");
    const char *files =
        skipped
            ? arena_printf(arena, "what it had written, but for paths that cannot be kept (%lld)",
                           skipped)
        : text_equal(json_get_string(recovered, "from"), "files") ? "all that it had written"
        : when ? arena_printf(arena, "its files as of %s, and later changes are lost", when)
               : "nothing of what it had written";
    if (recovered)
        LIST_PUSH(arena, notes,
                  arena_printf(arena,
                               "the task before this one in workspace '%s' was interrupted; "
                               "checkpoint %lld has %s",
                               name, number, files));
    if (json_object_get(summary, "input_unused"))
        LIST_PUSH(arena, notes,
                  arena_printf(arena,
                               "workspace '%s' exists, so this task went on from its checkpoint "
                               "%lld, and not from --input",
                               name, number));
    return notes;
}

int named_workspace_begin_checkpoint(struct task *task, struct error *err)
{
    const struct named_workspace *workspace = &task->outputs.named;
    if (!workspace->summary)
        return error_coded(err, ERROR_INVALID_REQUEST, "a checkpoint needs a named workspace");
    return saver_ask_for_checkpoint(&workspace->saver, err) < 0 ? -1 : workspace->saver.channel;
}

json_t *named_workspace_end_checkpoint(struct task *task, struct error *err)
{
    const struct named_workspace *workspace = &task->outputs.named;
    AUTO_JSON *answer = saver_read_checkpoint(&workspace->saver, err);
    if (!answer)
        return NULL;
    struct skips skips = {.secret_scan = workspace->left_out.secret_scan,
                          .unlisted = (uint64_t)json_get_integer(answer, "skipped_unlisted")};
    size_t index;
    const json_t *skip;
    json_array_foreach (json_object_get(answer, "skipped"), index, skip) {
        AUTO_BUFFER struct buffer path = {0};
        json_bytes_decode(json_object_get(skip, "path"), &path);
        skips_add(&skips, "path", buffer_text(&path), json_get_string(skip, "reason"));
    }
    json_t *made = name_checkpoint(json_object_get(answer, "record"));
    json_object_set_new(made, "name", json_string(workspace->store.name));
    skips_report(&skips, "", made);
    json_decref(skips.listed);
    return made;
}

static int explain_unsaved(struct task *task, bool has_saver, struct error *err)
{
    struct named_workspace *workspace = &task->outputs.named;
    bool was_fenced = workspace_store_was_fenced(&workspace->store, err);
    workspace->is_unsaved = true;
    error_context(err, "the task's changes were not saved");
    if (was_fenced)
        return -1;
    err->code = ERROR_CHECKPOINT_FAILED;
    workspace->is_kept = task->ledger.keeps_files = has_saver || workspace->is_on_host;
    if (!task->ledger.keeps_files)
        return error_remedy(err, "only its last autosave is left");
    return error_remedy(err,
                        "its files are kept, and once that is put right, 'sealcell recover' or "
                        "the next task in the workspace saves them");
}

int named_workspace_save(struct task *task, struct error *err)
{
    struct named_workspace *workspace = &task->outputs.named;
    struct workspace_store *store = &workspace->store;
    if (!workspace->summary)
        return 0;
    bool has_run = task->started_at && task->outcome.reason != REASON_FAILED;
    struct capture_options options = options_of(workspace);
    options.is_live = !task->report.all_dead;
    bool has_saver = workspace->saver.channel >= 0 && saver_pause(&workspace->saver);
    int result = 0;
    if (has_run && session_finish(store, workspace->files, options, err) < 0)
        result = explain_unsaved(task, has_saver, err);
    else if (has_run)
        workspace_prune_if_due(store);
    else if (workspace->has_session)
        session_discard(store, &(struct error){0});
    json_t *summary = json_copy(workspace->summary);
    json_object_set_new(summary, "after",
                        name_checkpoint(has_run && result == 0 ? store->record : NULL));
    skips_report(&workspace->left_out, "", summary);
    json_object_set_new(task->observed, "workspace", summary);
    fd_close(&workspace->files);
    workspace_store_close(store);
    if (task->ledger.keeps_files)
        saver_leave_files(&workspace->saver);
    return result;
}

void named_workspace_free(struct named_workspace *workspace)
{
    fd_close(&workspace->files);
    fd_close(&workspace->lower_dir);
    fd_close(&workspace->saver.channel);
    workspace_store_close(&workspace->store);
    manifest_free(&workspace->base);
    json_decref(workspace->summary);
    json_decref(workspace->hidden);
    json_decref(workspace->left_out.listed);
}

static bool has_session_of(const struct workspace_store *store, const char *task)
{
    AUTO_JSON *session = session_read(store);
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
            return name_checkpoint(record);
    }
    return json_null();
}

json_t *named_workspace_recover(struct journal *journal, const json_t *running)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    struct error err;
    const char *name = leases_workspace(journal);
    if (!name && !(name = json_get_string(json_object_get(running, "workspace"), "name")))
        return NULL;
    if (workspace_store_locate(&store, &arena, journal->state_dir, journal->tenant, &err) < 0 ||
        workspace_store_enter(&store, name, false, &err) < 0) {
        journal->ledger->keeps_files = err.code != ERROR_NO_WORKSPACE;
        return NULL;
    }
    if (has_session_of(&store, journal->task))
        workspace_lock(&store, name, &(struct workspace_claim){.lease_ms = LEASE_MARGIN_MS}, &err);
    journal->ledger->keeps_files = has_session_of(&store, journal->task);
    workspace_store_find_newest(&store, &err);
    return json_pack("{s:s, s:s, s:o}", "name", name, "owner", journal->tenant, "after",
                     find_last_checkpoint_of(&store, journal->task));
}
