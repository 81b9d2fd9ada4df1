#include "runtime/workspace/prune.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "audit/format/timestamp.h"
#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/publish.h"
#include "base/text.h"
#include "runtime/workspace/acts.h"
#include "runtime/workspace/history.h"
#include "runtime/workspace/lock.h"
#include "runtime/workspace/session.h"

enum {
    BLOCK = 4096,
    MAX_BATCH = 200, /* of checkpoints: each takes a descriptor, and room in one audit record */
    CHECKPOINTS_BETWEEN_PRUNINGS = 25
};

struct pack_extent {
    uint64_t pack, start, end;
};

struct marks {
    struct objects *objects;
    struct arena arena;
    LIST(struct pack_extent) used;
    json_t *pieces; /* the set of those seen, so that what checkpoints share is read once */
};

static void marks_free(struct marks *marks)
{
    arena_free(&marks->arena);
    json_decref(marks->pieces);
}

static void mark(struct marks *marks, const struct object *object)
{
    if (object->size > 0)
        LIST_PUSH(&marks->arena, marks->used,
                  {object->pack, object->offset, object->offset + object->size});
}

static int mark_piece(void *context, const struct object *piece)
{
    struct marks *marks = context;
    char place[48];
    snprintf(place, sizeof place, "%" PRIx64 ":%" PRIu64, piece->pack, piece->offset);
    if (json_object_get(marks->pieces, place))
        return 0;
    json_object_set_new(marks->pieces, place, json_true());
    mark(marks, piece);
    return 1;
}

static int mark_tree(struct marks *marks, const struct object *top);

static int mark_line(void *context, enum piece_kind kind, const char *line)
{
    struct marks *marks = context;
    struct manifest_entry entry;
    struct chunk chunk;
    if (kind == PIECE_OF_CHUNKS) {
        if (chunk_parse(line, &chunk) < 0)
            return -1;
        mark(marks, &chunk.object);
        return 0;
    }
    if (manifest_parse_entry(marks->objects, kind, line, &entry) < 0)
        return -1;
    if (entry.is_chunked)
        return mark_tree(marks, &entry.stored);
    mark(marks, &entry.stored);
    return 0;
}

static int mark_tree(struct marks *marks, const struct object *top)
{
    return piece_list_read(marks->objects, top,
                           &(struct piece_visitor){mark_piece, mark_line, marks});
}

static int compare_extents(const void *left_extent, const void *right_extent)
{
    const struct pack_extent *left = left_extent, *right = right_extent;
    if (left->pack != right->pack)
        return left->pack < right->pack ? -1 : 1;
    return (left->start > right->start) - (left->start < right->start);
}

static void sort_marks(struct marks *marks)
{
    if (marks->used.count > 0)
        qsort(marks->used.items, marks->used.count, sizeof(struct pack_extent), compare_extents);
}

/* The index of the pack's first extent, or of where that would be. */
static size_t find_pack(const struct marks *marks, uint64_t pack)
{
    size_t low = 0;
    for (size_t high = marks->used.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (marks->used.items[middle].pack < pack)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Only whole blocks, so that none with data in use is written again. */
static void punch(int file, uint64_t start, uint64_t end)
{
    start += (BLOCK - start % BLOCK) % BLOCK;
    end -= end % BLOCK;
    if (start < end)
        fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)start,
                  (off_t)(end - start));
}

static void sweep_pack(const struct marks *marks, int dir, const char *name, uint64_t pack)
{
    size_t at = find_pack(marks, pack);
    if (at == marks->used.count || marks->used.items[at].pack != pack) {
        unlinkat(dir, name, 0);
        return;
    }
    struct stat status;
    AUTO_FD int file = openat(dir, name, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
    /* A backup made with hard links shares the file. */
    if (file < 0 || fstat(file, &status) < 0 || status.st_nlink > 1)
        return;
    uint64_t free_from = 0;
    for (; at < marks->used.count && marks->used.items[at].pack == pack; at++) {
        punch(file, free_from, marks->used.items[at].start);
        free_from = MAX(free_from, marks->used.items[at].end);
    }
    punch(file, free_from, (uint64_t)status.st_size + BLOCK - 1);
}

static bool names_a_pack(const char *name, unsigned number, uint64_t *pack)
{
    bool is_tagged = text_starts_with(name, "pack-");
    *pack = PACK_ID(number, is_tagged ? (uint32_t)strtoul(name + strlen("pack-"), NULL, 16) : 0);
    return is_tagged || text_equal(name, "data");
}

static const char *dir_name(const struct workspace_store *store, unsigned number)
{
    return arena_printf(store->arena, "%u", number);
}

/* A writer that has been fenced out must not touch the packs of the next. */
static int sweep_dir(const struct workspace_store *store, const struct marks *marks,
                     unsigned number, struct error *err)
{
    AUTO_DIR struct dir_reader reader = {0};
    AUTO_FD int tenant_lock = workspace_lock_tenant(store, err);
    uint64_t pack;
    if (tenant_lock < 0 || workspace_store_was_fenced(store, err))
        return -1;
    int more = dir_open(&reader, store->checkpoints.fd, dir_name(store, number)) < 0 ? -1 : 1;
    while (more > 0 && (more = dir_next(&reader)) > 0)
        if (names_a_pack(reader.name, number, &pack))
            sweep_pack(marks, reader.fd, reader.name, pack);
    return more < 0 ? workspace_store_fail(store, err) : 0;
}

static bool has_older_packs(const struct workspace_store *store, unsigned number)
{
    AUTO_DIR struct dir_reader reader = {0};
    uint64_t pack;
    int more = dir_open(&reader, store->checkpoints.fd, dir_name(store, number)) < 0 ? -1 : 1;
    while (more > 0 && (more = dir_next(&reader)) > 0)
        if (names_a_pack(reader.name, number, &pack) && pack != store->objects.new_pack)
            return true;
    return false;
}

void prune_unused_of(struct workspace_store *store, unsigned number, const struct object *top)
{
    if (!has_older_packs(store, number))
        return;
    struct marks marks = {&store->objects, .pieces = json_object()};
    if (mark_tree(&marks, top) == 0) {
        sort_marks(&marks);
        sweep_dir(store, &marks, number, &(struct error){0});
    }
    marks_free(&marks);
}

static bool is_young(const json_t *record, uint64_t younger_ms)
{
    const char *text = json_get_string(record, "time");
    int64_t made_us = 0;
    return younger_ms > 0 && (!text || !timestamp_parse(text, false, &made_us) ||
                              time(NULL) * 1000 - made_us / 1000 < (int64_t)younger_ms);
}

/* Checkpoints to remove. Their claims keep readers out until their records are gone. */
struct prune_batch {
    number_list numbers;
    LIST(int) claims;
    json_t *summaries;
};

static void batch_free(struct prune_batch *batch)
{
    LIST_EACH (claim, batch->claims)
        fd_close(claim);
    json_decref(batch->summaries);
}

static int choose(const struct workspace_store *store, struct retention retention,
                  struct prune_batch *batch, struct error *err)
{
    number_list all = {0};
    if (workspace_store_list_checkpoints(store, &all, err) < 0)
        return -1;
    for (size_t i = 0; i + MAX(retention.newest, 1) < all.count && batch->numbers.count < MAX_BATCH;
         i++) {
        unsigned number = all.items[i];
        AUTO_JSON *record = workspace_store_read_record(store, number, &(struct error){0});
        if (number == 0 || is_young(record, retention.younger_ms))
            continue;
        int claim = dir_store_claim(store->checkpoints.fd, dir_name(store, number));
        if (claim < 0)
            continue;
        LIST_PUSH(store->arena, batch->claims, claim);
        LIST_PUSH(store->arena, batch->numbers, number);
        json_array_append_new(batch->summaries, workspace_summarize(number, record));
    }
    return 0;
}

/* Each removal is on the disk before any of its objects goes. */
static int remove_records(const struct workspace_store *store, number_list numbers,
                          number_list *removed, struct error *err)
{
    LIST_EACH (number, numbers) {
        const char *dir = dir_name(store, *number);
        if (workspace_store_was_fenced(store, err))
            return -1;
        if (unlinkat(store->checkpoints.fd, arena_printf(store->arena, "%s/record", dir), 0) < 0)
            return workspace_store_fail(store, err);
        LIST_PUSH(store->arena, *removed, *number);
    }
    LIST_EACH (number, numbers)
        if (file_sync(store->checkpoints.fd, dir_name(store, *number)) < 0)
            return workspace_store_fail(store, err);
    return 0;
}

/* Sets `last_indexed` to the highest checkpoint whose objects are found through the indexes. */
static int mark_checkpoints(struct workspace_store *store, struct marks *marks,
                            unsigned *last_indexed, struct error *err)
{
    number_list kept = {0};
    struct object top;
    if (workspace_store_list_checkpoints(store, &kept, err) < 0)
        return -1;
    LIST_EACH (number, kept) {
        AUTO_JSON *record = workspace_store_read_record(store, *number, err);
        if (!record)
            return -1;
        if (workspace_store_find_tree(store, record, &top) < 0 || mark_tree(marks, &top) < 0)
            return workspace_store_fail(store, err);
        *last_indexed = MAX(*last_indexed, store->objects.indexes_loaded);
    }
    AUTO_JSON *session = NULL;
    if (session_read(store, &session, err) < 0)
        return -1;
    const json_t *autosave = json_object_get(session, "autosave");
    if (json_get_integer(autosave, "checkpoint") == store->newest + 1 &&
        (workspace_store_find_tree(store, autosave, &top) < 0 || mark_tree(marks, &top) < 0))
        return workspace_store_fail(store, err);
    sort_marks(marks);
    return 0;
}

static int sweep(struct workspace_store *store, struct error *err)
{
    struct marks marks = {&store->objects, .pieces = json_object()};
    number_list dirs = {0};
    unsigned last_indexed = 0;
    objects_forget_all(&store->objects);
    int result = mark_checkpoints(store, &marks, &last_indexed, err) < 0
                     ? -1
                     : workspace_store_list_dirs(store, &dirs, err);
    for (size_t i = 0; i < dirs.count && result == 0; i++) {
        unsigned number = dirs.items[i];
        result = sweep_dir(store, &marks, number, err);
        if (number > last_indexed)
            unlinkat(store->checkpoints.fd, arena_printf(store->arena, "%u/index", number), 0);
        unlinkat(store->checkpoints.fd, dir_name(store, number), AT_REMOVEDIR);
    }
    marks_free(&marks);
    return result;
}

static int remove_batch(struct workspace_store *store, const struct prune_batch *batch,
                        const char *cause, number_list *removed, struct error *err)
{
    AUTO_STORE_RECORD struct store_record logged = {store->state_dir, store->caller};
    /* A cell's older checkpoints are no history: nobody can ask for one. */
    if (!store->is_cells)
        workspace_add_act(store, &logged,
                          json_pack("{s:s, s:s, s:{s:O}}", "action", "prune", "cause", cause,
                                    "removed", "checkpoints", batch->summaries));
    if (store_record_begin(&logged, err) < 0)
        return -1;
    size_t removed_before = removed->count;
    int result = remove_records(store, batch->numbers, removed, err);
    return store_record_end(&logged, removed->count > removed_before, result, err);
}

static int remove_checkpoints(struct workspace_store *store, struct retention retention,
                              const char *cause, number_list *removed, struct error *err)
{
    int result = 0;
    for (bool has_more = true; has_more && result == 0;) {
        struct prune_batch batch = {.summaries = json_array()};
        result = choose(store, retention, &batch, err);
        if (result == 0 && batch.numbers.count > 0)
            result = remove_batch(store, &batch, cause, removed, err);
        has_more = batch.numbers.count == MAX_BATCH;
        batch_free(&batch);
    }
    return result;
}

int retention_parse(const char *keep, const char *older_than, struct retention *out,
                    struct error *err)
{
    *out = keep || older_than ? (struct retention){.newest = 1} : DEFAULT_RETENTION;
    if (history_parse_number(keep, "a number of checkpoints to keep", &out->newest, err) < 0)
        return -1;
    if (out->newest == 0)
        return error_coded(err, ERROR_INVALID_USAGE,
                           "the newest checkpoint always stays, so keep 1 or more");
    if (older_than && (out->younger_ms = history_parse_time(older_than)) == 0)
        return error_coded(err, ERROR_INVALID_USAGE, "'%.40s' is not a time such as 12h or 7d",
                           older_than);
    return 0;
}

/* It sweeps even if nothing was removed, which finishes a pruning that was killed. */
json_t *workspace_prune_by_command(struct workspace_store *store, struct retention retention,
                                   struct error *err)
{
    number_list removed = {0};
    uint64_t before = history_measure(store);
    if (remove_checkpoints(store, retention, "command", &removed, err) < 0 || sweep(store, err) < 0)
        return NULL;
    uint64_t after = history_measure(store);
    json_t *numbers = json_array();
    LIST_EACH (number, removed)
        json_array_append_new(numbers, json_integer(*number));
    return json_pack("{s:s, s:o, s:I, s:I}", "name", store->name, "removed", numbers, "freed_bytes",
                     (json_int_t)(before - MIN(before, after)), "stored_bytes", (json_int_t)after);
}

void workspace_prune(struct workspace_store *store, struct retention retention)
{
    number_list removed = {0};
    struct error ignored;
    if (remove_checkpoints(store, retention, "retention", &removed, &ignored) == 0 &&
        removed.count > 0)
        sweep(store, &ignored);
}

void workspace_prune_if_due(struct workspace_store *store, unsigned before)
{
    if (store->newest / CHECKPOINTS_BETWEEN_PRUNINGS > before / CHECKPOINTS_BETWEEN_PRUNINGS)
        workspace_prune(store, DEFAULT_RETENTION);
}
