#include "runtime/kept/lower.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/boot_id.h"
#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/fs/tree.h"
#include "base/text.h"
#include "runtime/checkpoint/apply.h"
#include "runtime/kept/tenant.h"

#define LOWER_DIR ".lower"
#define TEMP_PREFIX ".scrap-"
/* In each copy. Whoever uses the files pins their folder, and touches the note. */
#define FILES_DIR "files"
#define NOTE_FILE "note" /* {boot, tree, list_at, excess} */
/* The list of its files is in a pack of its own, since the checkpoint may be pruned. */
#define LIST_DIR "1"
#define LIST_PACK PACK_ID(1, 1)

enum {
    MAX_UNUSED_S = 24 * 60 * 60,
    MAX_TICK_MS = 10,
    BUILD_TIMEOUT_MS = 10 * 60 * 1000,
    /* The difference counts against the sandbox's limits, so it may have only a part of them. */
    DIFFERENCE_PART = 8,
    MAX_DIFFERENT_FILES = 2000,
    MAX_DIFFERENT_BYTES = 64 * 1024 * 1024,
    PAGE = 4096
};

struct lower_search {
    const struct kept_cell *cell;
    const struct plan *plan;
    struct task_folder *folder;
    struct dir_store copies;
    char boot[BOOT_ID_SIZE];
};

static uint64_t allowance(const struct limit *limit, uint64_t cap)
{
    return limit->set ? MIN(limit->value / DIFFERENCE_PART, cap) : cap;
}

static bool is_same(const struct manifest_entry *left, const struct manifest_entry *right)
{
    return left->mode == right->mode && left->link_group == right->link_group &&
           left->modified.tv_sec == right->modified.tv_sec &&
           left->modified.tv_nsec == right->modified.tv_nsec &&
           strcmp(left->sha256, right->sha256) == 0;
}

static bool differs_little(const struct manifest *present, const struct manifest *wanted,
                           const struct plan *plan)
{
    uint64_t same = 0, made = 0, bytes = 0;
    size_t next = 0;
    LIST_EACH (entry, wanted->entries) {
        const struct manifest_entry *old = manifest_seek(present, &next, entry->path);
        same += old != NULL;
        if (old && is_same(old, entry))
            continue;
        made++;
        bytes += entry->size + PAGE;
    }
    uint64_t removed = present->entries.count - same;
    return made + removed <= allowance(&plan->limits[LIMIT_FILES], MAX_DIFFERENT_FILES) &&
           bytes <= allowance(&plan->limits[LIMIT_DISK], MAX_DIFFERENT_BYTES);
}

static bool load_list(int copy, const json_t *note, struct manifest *out)
{
    struct objects objects = OBJECTS_NONE;
    struct object top;
    const char *place = json_get_string(note, "list_at");
    objects_open(&objects, copy);
    bool is_loaded = place && object_parse(place, &top) && manifest_load(&objects, &top, out) == 0;
    objects_free(&objects);
    return is_loaded;
}

/* All goes by the pinned descriptor, since another copy may take this one's name at any time. */
static bool try_copy(const struct lower_search *search, const char *owner)
{
    struct task_folder *folder = search->folder;
    struct arena *arena = search->cell->arena;
    AUTO_FD int files = dir_store_pin(search->copies.fd, path_join(arena, owner, FILES_DIR));
    AUTO_FD int copy = files < 0 ? -1 : fd_open_dir(files, "..");
    AUTO_FD int note_file = copy < 0 ? -1 : openat(copy, NOTE_FILE, O_RDONLY | O_CLOEXEC);
    AUTO_JSON *note = workspace_read_json(note_file);
    if (!text_equal(json_get_string(note, "boot"), search->boot))
        return false;
    if (!text_equal(json_get_string(note, "tree"), folder->base.top.sha256) &&
        !(load_list(copy, note, &folder->in_lower) &&
          differs_little(&folder->in_lower, &folder->base, search->plan))) {
        manifest_free(&folder->in_lower);
        return false;
    }
    futimens(note_file, NULL);
    folder->lower_dir = fd_take(&files);
    folder->lower = arena_printf(arena, "/proc/self/fd/%d", folder->lower_dir);
    return true;
}

static bool is_wanted(const struct kept_cell *cell, const char *name, int copy)
{
    struct stat note;
    return !text_starts_with(name, TEMP_PREFIX) && faccessat(cell->cells.fd, name, F_OK, 0) == 0 &&
           fstatat(copy, NOTE_FILE, &note, 0) == 0 && time(NULL) - note.st_mtime <= MAX_UNUSED_S;
}

/* The note goes first, so that what a crash leaves cannot pass for whole. */
static void sweep_copy(const struct kept_cell *cell, const struct dir_store *copies,
                       const char *name, bool evicts)
{
    AUTO_TEMP_DIR struct temp_dir trashed = TEMP_DIR_NONE;
    AUTO_FD int copy = dir_store_claim(copies->fd, name);
    if (copy < 0 || (!evicts && is_wanted(cell, name, copy)))
        return;
    AUTO_FD int files = dir_store_claim(copy, FILES_DIR);
    if (files < 0 && errno != ENOENT)
        return;
    unlinkat(copy, NOTE_FILE, 0);
    if (dir_store_trash(copies, name, DIR_STORE_NO_SYNC, &trashed) == 0)
        dir_store_delete(copies, &trashed, &(struct error){0});
}

/* With the builders' lock. If it `evicts`, every copy goes that no sandbox is using. */
static void sweep_copies(const struct kept_cell *cell, const struct dir_store *copies, bool evicts)
{
    string_list names = {0};
    dir_list(cell->arena, copies->fd, ".", &names);
    LIST_EACH (name, names)
        sweep_copy(cell, copies, *name, evicts);
}

static uint64_t part_above(const struct limit *limit, uint64_t amount)
{
    return limit->set && amount > limit->value ? amount - limit->value : 0;
}

/* How many bytes a copy takes beyond what one sandbox may write. A file counts as a page. */
static uint64_t measure_excess(const struct lower_search *search, int files)
{
    const struct limit *limits = search->plan->policy->limits;
    const json_t *record = search->folder->store.record;
    uint64_t bytes = (uint64_t)json_get_integer(record, "bytes");
    struct tree_size size = {0};
    /* The record counts holes too. */
    if (part_above(&limits[LIMIT_DISK], bytes) > 0) {
        tree_measure(files, UINT64_MAX, &size);
        bytes = size.is_partial ? bytes : MIN(bytes, size.bytes);
    }
    return part_above(&limits[LIMIT_DISK], bytes) +
           PAGE * part_above(&limits[LIMIT_FILES], (uint64_t)json_get_integer(record, "files"));
}

static uint64_t sum_excess(const struct lower_search *search)
{
    struct arena *arena = search->cell->arena;
    string_list names = {0};
    uint64_t sum = 0;
    dir_list(arena, search->copies.fd, ".", &names);
    LIST_EACH (name, names) {
        AUTO_FD int file =
            openat(search->copies.fd, path_join(arena, *name, NOTE_FILE), O_RDONLY | O_CLOEXEC);
        AUTO_JSON *note = workspace_read_json(file);
        sum += (uint64_t)json_get_integer(note, "excess");
    }
    return sum;
}

static int check_excess(const struct lower_search *search, uint64_t excess, struct error *err)
{
    const struct kept_cell *cell = search->cell;
    struct kept_totals totals;
    if (excess == 0)
        return 0;
    if (kept_cells_measure(cell, &totals, err) < 0)
        return -1;
    if (totals.bytes + excess + sum_excess(search) <= cell->quota.bytes)
        return 0;
    sweep_copies(cell, &search->copies, true);
    uint64_t taken = totals.bytes + sum_excess(search);
    if (taken + excess <= cell->quota.bytes)
        return 0;
    error_coded(err, ERROR_CELL_QUOTA,
                "the cell's workspace is %ju bytes past its 'disk' and 'files' limits, the "
                "tenant's kept cells take %ju, and its quota is %ju",
                (uintmax_t)excess, (uintmax_t)taken, (uintmax_t)cell->quota.bytes);
    return error_remedy(err, KEPT_QUOTA_REMEDY);
}

static int write_note(const struct lower_search *search, int copy, uint64_t excess)
{
    const struct manifest *base = &search->folder->base;
    AUTO_MANIFEST struct manifest list = {.entries = base->entries};
    AUTO_BUFFER struct buffer place = {0};
    AUTO_BUFFER struct buffer text = {0};
    struct objects objects = OBJECTS_NONE;
    AUTO_FD int dir = mkdirat(copy, LIST_DIR, 0700) < 0 ? -1 : fd_open_dir(copy, LIST_DIR);
    objects_open(&objects, copy);
    bool is_stored = dir >= 0 && objects_begin(&objects, dir, LIST_PACK) == 0 &&
                     manifest_store(&objects, &list) == 0;
    objects_free(&objects);
    if (!is_stored)
        return -1;
    object_format(&list.top, &place);
    AUTO_JSON *note =
        json_pack("{s:s, s:s, s:s, s:I}", "boot", search->boot, "tree", base->top.sha256, "list_at",
                  place.data, "excess", (json_int_t)excess);
    json_append_canonical(&text, note);
    return publish_bytes(copy, NOTE_FILE, text.data, text.length, (struct publish_options){0});
}

/* Returns 1 for a whole copy, 0 if it could not be made, and -1 if the quota refuses it. */
static int fill_copy(const struct lower_search *search, int copy, struct error *err)
{
    struct task_folder *folder = search->folder;
    const struct apply_options options = {APPLY_LOWER_LAYER, .interrupt = -1};
    AUTO_FD int files = mkdirat(copy, FILES_DIR, 0700) < 0 ? -1 : fd_open_dir(copy, FILES_DIR);
    if (files < 0 || manifest_apply(&folder->base, &folder->store.objects, files, options,
                                    &(struct error){0}) < 0)
        return 0;
    uint64_t excess = measure_excess(search, files);
    if (check_excess(search, excess, err) < 0)
        return -1;
    /* What the task copies up must get a later change time than anything here has. */
    poll(NULL, 0, MAX_TICK_MS + 1);
    return write_note(search, copy, excess) == 0;
}

/* The copy that it replaces may be in use, so that one is left to a sweep. */
static int make_copy(const struct lower_search *search, const char *owner, struct error *err)
{
    AUTO_TEMP_DIR struct temp_dir staged = TEMP_DIR_NONE;
    AUTO_TEMP_DIR struct temp_dir replaced = TEMP_DIR_NONE;
    int filled =
        dir_store_stage(&search->copies, &staged) < 0 ? 0 : fill_copy(search, staged.fd, err);
    if (filled > 0 && (dir_store_trash(&search->copies, owner, DIR_STORE_NO_SYNC, &replaced) == 0 ||
                       errno == ENOENT))
        dir_store_commit(&search->copies, &staged, owner, DIR_STORE_NO_SYNC);
    dir_store_delete(&search->copies, &staged, &(struct error){0});
    return filled < 0 ? -1 : 0;
}

static int open_copies(const struct kept_cell *cell, struct dir_store *out)
{
    return dir_store_open(out, cell->arena, path_join(cell->arena, cell->cells.path, LOWER_DIR),
                          TEMP_PREFIX);
}

/*
 * A fork's first sandbox has its parent's files, so a copy that it makes is the parent's, where the
 * other forks find it. They wait for it, instead of each making one.
 */
int kept_lower_attach(const struct kept_cell *cell, const struct plan *plan,
                      struct task_folder *folder, struct error *err)
{
    int result = 0;
    struct lower_search search = {cell, plan, folder, DIR_STORE_NONE};
    const char *parent = json_get_string(cell->forked_from, "cell_id");
    const char *owner = parent && cell->sandbox_count <= 1 ? parent : cell->id;
    if (boot_id_read(search.boot, &(struct error){0}) == 0 &&
        open_copies(cell, &search.copies) == 0 && !try_copy(&search, cell->id) &&
        !(parent && try_copy(&search, parent))) {
        AUTO_FD int lock =
            dir_store_lock(&search.copies, LOCK_EX, clock_now_ms() + BUILD_TIMEOUT_MS, -1);
        if (!try_copy(&search, owner)) {
            result = make_copy(&search, owner, err);
            if (result == 0 && try_copy(&search, owner) && lock >= 0)
                sweep_copies(cell, &search.copies, false);
        }
    }
    dir_store_close(&search.copies);
    return result;
}

/* Under the builders' lock, a name cannot pass to a new copy between the look and the removal. */
void kept_lower_sweep(const struct kept_cell *cell)
{
    AUTO_DIR_STORE struct dir_store copies = DIR_STORE_NONE;
    if (faccessat(cell->cells.fd, LOWER_DIR, F_OK, 0) < 0 || open_copies(cell, &copies) < 0)
        return;
    AUTO_FD int lock = dir_store_lock(&copies, LOCK_EX, 0, -1);
    if (lock >= 0)
        sweep_copies(cell, &copies, false);
}
