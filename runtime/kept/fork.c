#include "runtime/kept/fork.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/text.h"
#include "runtime/kept/layer.h"
#include "runtime/kept/tenant.h"
#include "runtime/workspace/acts.h"

enum {
    ID_DIGITS = 16
};

struct fork_source {
    struct workspace_store store;
    unsigned number;
    int pin;          /* keeps the checkpoint from pruning */
    json_t *record;   /* as a fork gets it; NULL if nothing of this part was ever saved */
    number_list dirs; /* that may hold its packs */
};

struct new_cell {
    struct kept_cell cell;
    struct temp_dir staged;
};

struct forking {
    struct kept_cell *parent;
    const struct fork_order *order;
    struct fork_source sources[KEPT_PART_COUNT];
    LIST(struct new_cell) forks;
};

static const char *dir_of(const struct fork_source *source, unsigned number)
{
    return arena_printf(source->store.arena, "%u", number);
}

static int open_source(struct forking *forking, enum kept_part part, struct error *err)
{
    static const char *const not_inherited[] = {"task",    "recovered",   "during_task",  "expires",
                                                "keep_ms", "cloned_from", "restored_from"};
    struct fork_source *source = &forking->sources[part];
    struct workspace_store *store = &source->store;
    unsigned asked = forking->order->checkpoints[part];
    if (kept_cell_open_part(forking->parent, part, store, err) < 0)
        return -1;
    if (!store->record && !asked)
        return 0;
    source->number = asked ? asked : store->newest;
    source->pin = dir_store_pin(store->checkpoints.fd, dir_of(source, source->number));
    if (!(source->record = workspace_store_read_record(store, source->number, err)))
        return -1;
    if (source->pin < 0)
        return workspace_store_fail(store, err);
    for (size_t i = 0; i < COUNT_OF(not_inherited); i++)
        json_object_del(source->record, not_inherited[i]);
    return workspace_store_list_dirs(store, &source->dirs, err);
}

static bool holds_objects(const char *name)
{
    return text_starts_with(name, "pack-") || text_equal(name, "data") || text_equal(name, "index");
}

/* What is pruned meanwhile is nothing that the pinned checkpoint uses. */
static int link_packs(const struct fork_source *source, unsigned number, int to)
{
    AUTO_DIR struct dir_reader files = {0};
    const char *dir = dir_of(source, number);
    if (mkdirat(to, dir, 0700) < 0)
        return -1;
    if (dir_open(&files, source->store.checkpoints.fd, dir) < 0)
        return errno == ENOENT ? 0 : -1;
    int more;
    while ((more = dir_next(&files)) > 0)
        if (holds_objects(files.name) &&
            linkat(files.fd, files.name, to, path_join(source->store.arena, dir, files.name), 0) <
                0 &&
            errno != ENOENT)
            return -1;
    return more;
}

/* Objects name their packs by checkpoint, so a fork goes on from its parent's numbers. */
static int share_part(const struct fork_source *source, int cell_dir, const char *name)
{
    AUTO_BUFFER struct buffer text = {0};
    AUTO_FD int to = mkdirat(cell_dir, name, 0700) < 0 ? -1 : fd_open_dir(cell_dir, name);
    if (to < 0)
        return -1;
    LIST_EACH (number, source->dirs)
        if (*number <= source->number && link_packs(source, *number, to) < 0)
            return -1;
    json_append_canonical(&text, source->record);
    if (publish_bytes(to, path_join(source->store.arena, dir_of(source, source->number), "record"),
                      text.data, text.length, (struct publish_options){.sync_file = true}) < 0)
        return -1;
    LIST_EACH (number, source->dirs)
        if (*number <= source->number && file_sync(to, dir_of(source, *number)) < 0)
            return -1;
    return fsync(to);
}

static int stage_fork(struct forking *forking, struct error *err)
{
    const struct kept_cell *parent = forking->parent;
    char digits[ID_DIGITS + 1];
    random_hex(digits, sizeof digits);
    const char *id = arena_printf(parent->arena, "c-%s", digits);
    LIST_PUSH(
        parent->arena, forking->forks,
        {kept_cell_named(parent->arena, parent->state_dir, parent->tenant, id), TEMP_DIR_NONE});
    struct new_cell *fork = &forking->forks.items[forking->forks.count - 1];
    struct kept_cell *cell = &fork->cell;
    cell->settings = forking->order->settings;
    json_incref(cell->settings.request);
    cell->is_kept = true;
    cell->layer = json_incref(parent->layer);
    cell->saw_all_under = parent->saw_all_under;
    cell->has_outside_content = parent->has_outside_content;
    cell->expiry_ms = parent->quota.expiry_ms;
    cell->forked_from =
        json_pack("{s:s, s:s*}", "cell_id", parent->id, "task_id", kept_cell_last_sandbox(parent));
    cell->ending = json_pack("{s:s}", "cause", "fork");
    if (kept_cell_stage(cell, KEPT_TO_CHANGE, &fork->staged, err) < 0)
        return -1;
    for (enum kept_part part = 0; part < KEPT_PART_COUNT; part++)
        if (forking->sources[part].record &&
            share_part(&forking->sources[part], cell->dir, kept_part_names[part]) < 0)
            return kept_cell_fail(cell, err);
    return kept_layer_share_image(parent, cell) < 0 ? kept_cell_fail(cell, err) : 0;
}

/* A store is renamed before it is deleted. So if it is still in place, no link was missed. */
static int check_source_stayed(const struct fork_source *source, struct error *err)
{
    struct stat held, named;
    const struct dir_store *checkpoints = &source->store.checkpoints;
    if (!source->record || (fstat(checkpoints->fd, &held) == 0 &&
                            stat(checkpoints->path, &named) == 0 && held.st_ino == named.st_ino))
        return 0;
    return error_coded(err, ERROR_NOT_KEPT, "the cell's files were removed while it was forked");
}

static json_t *describe_origin(const struct forking *forking)
{
    json_t *origin = json_copy(forking->forks.items[0].cell.forked_from);
    for (enum kept_part part = 0; part < KEPT_PART_COUNT; part++) {
        const struct fork_source *source = &forking->sources[part];
        if (source->record)
            json_object_set_new(origin, kept_part_names[part],
                                workspace_summarize(source->number, source->record));
    }
    return origin;
}

static int commit_forks(struct forking *forking, string_list *ids, struct error *err)
{
    struct kept_cell *parent = forking->parent;
    AUTO_STORE_RECORD struct store_record logged = {parent->state_dir, parent->caller};
    AUTO_JSON *origin = describe_origin(forking);
    AUTO_FD int reserved = kept_cells_reserve(parent, forking->forks.count, err);
    LIST_EACH (fork, forking->forks)
        kept_cell_add_act(
            &fork->cell, &logged,
            json_pack("{s:s, s:s, s:O}", "action", "fork", "cause", "command", "forked", origin));
    if (reserved < 0 || store_record_begin(&logged, err) < 0)
        return -1;
    int result = 0;
    for (size_t i = 0; i < forking->forks.count && result == 0; i++) {
        struct new_cell *fork = &forking->forks.items[i];
        result = kept_cell_commit(&fork->cell, &fork->staged, err);
        if (!fork->staged.path)
            LIST_PUSH(parent->arena, *ids, fork->cell.id);
    }
    fd_close(&reserved);
    /* The log then says of the rest only that they were begun. */
    while (ids->count > 0 && json_array_size(logged.acts) > ids->count)
        json_array_remove(logged.acts, ids->count);
    return store_record_end(&logged, ids->count > 0, result, err);
}

static int make_forks(struct forking *forking, string_list *ids, struct error *err)
{
    if (kept_cells_check_quota(forking->parent, forking->order->count, err) < 0)
        return -1;
    for (enum kept_part part = 0; part < KEPT_PART_COUNT; part++)
        if (open_source(forking, part, err) < 0)
            return -1;
    while (forking->forks.count < forking->order->count)
        if (stage_fork(forking, err) < 0)
            return -1;
    for (enum kept_part part = 0; part < KEPT_PART_COUNT; part++)
        if (check_source_stayed(&forking->sources[part], err) < 0)
            return -1;
    return commit_forks(forking, ids, err);
}

int kept_cell_fork(struct kept_cell *parent, const struct fork_order *order, string_list *ids,
                   struct error *err)
{
    struct forking forking = {parent, order};
    for (enum kept_part part = 0; part < KEPT_PART_COUNT; part++)
        forking.sources[part] = (struct fork_source){WORKSPACE_STORE_NONE, .pin = -1};
    int result = make_forks(&forking, ids, err);
    LIST_EACH (fork, forking.forks) {
        dir_store_delete(&fork->cell.cells, &fork->staged, &(struct error){0});
        kept_cell_close(&fork->cell);
    }
    for (enum kept_part part = 0; part < KEPT_PART_COUNT; part++) {
        fd_close(&forking.sources[part].pin);
        json_decref(forking.sources[part].record);
        workspace_store_close(&forking.sources[part].store);
    }
    return result;
}
