/*
 * The save that fills the quota may exceed it. To bound that, a save in progress claims its cell's
 * whole disk limit, and others wait if the quota could fill. Without a disk limit, a tenant's saves
 * run one at a time.
 */
#include "runtime/kept/tenant.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "runtime/files/path_filter.h"
#include "runtime/kept/lower.h"

enum {
    RESERVE_TIMEOUT_MS = 30 * 1000
};

int kept_cells_list(struct kept_cell *cell, string_list *ids, struct error *err)
{
    string_list names = {0};
    if (kept_cell_open_store(cell, false, err) < 0)
        return err->code == ERROR_NOT_FOUND ? 0 : -1;
    if (dir_list(cell->arena, cell->cells.fd, ".", &names) < 0)
        return kept_cell_fail(cell, err);
    LIST_EACH (name, names)
        if (**name != '.')
            LIST_PUSH(cell->arena, *ids, *name);
    return 0;
}

/* Forks share their packs by hard links, so `seen` has each file that has been counted. */
static uint64_t measure_checkpoint(int store, const char *name, json_t *seen)
{
    AUTO_DIR struct dir_reader files = {0};
    struct stat status;
    char key[FILE_KEY_SIZE];
    uint64_t bytes = 0;
    if (dir_open(&files, store, name) < 0)
        return 0;
    while (dir_next(&files) > 0) {
        if (fstatat(files.fd, files.name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            json_object_get(seen, path_filter_file_key(&status, key)))
            continue;
        json_object_set_new(seen, key, json_true());
        bytes += (uint64_t)status.st_blocks * 512;
    }
    return bytes;
}

static uint64_t measure(const struct kept_cell *all, const char *id, json_t *seen)
{
    uint64_t bytes = 0;
    for (enum kept_part part = 0; part < KEPT_PART_COUNT; part++) {
        AUTO_DIR struct dir_reader store = {0};
        if (dir_open(&store, all->cells.fd, path_join(all->arena, id, kept_part_names[part])) < 0)
            continue;
        while (dir_next(&store) > 0)
            if (isdigit((unsigned char)*store.name))
                bytes += measure_checkpoint(store.fd, store.name, seen);
    }
    return bytes;
}

int kept_cells_measure(const struct kept_cell *cell, struct kept_totals *out, struct error *err)
{
    AUTO_ARENA struct arena scratch = {0}; /* a cell may be forked for days */
    AUTO_KEPT_CELL struct kept_cell all =
        kept_cell_named(&scratch, cell->state_dir, cell->tenant, NULL);
    AUTO_JSON *seen = json_object();
    string_list ids = {0};
    if (kept_cells_list(&all, &ids, err) < 0)
        return -1;
    *out = (struct kept_totals){ids.count};
    /* The claim is read first, so that a save which ends meanwhile is in one total at least. */
    LIST_EACH (id, ids) {
        out->claimed_bytes += kept_cell_read_claim(&all, *id);
        out->bytes += measure(&all, *id, seen);
    }
    return 0;
}

static int check_totals(const struct kept_quota *quota, const struct kept_totals *totals,
                        uint64_t added, struct error *err)
{
    if (added > 0 && totals->cells + added > quota->cells)
        error_coded(err, ERROR_CELL_QUOTA,
                    "the tenant has %" PRIu64 " kept cells, this needs %" PRIu64
                    " more, and its quota is %" PRIu64,
                    totals->cells, added, quota->cells);
    else if (totals->bytes >= quota->bytes)
        error_coded(err, ERROR_CELL_QUOTA,
                    "the tenant's kept cells take %" PRIu64 " bytes, and its quota is %" PRIu64,
                    totals->bytes, quota->bytes);
    else
        return 0;
    return error_remedy(err, KEPT_QUOTA_REMEDY);
}

int kept_cells_check_quota(struct kept_cell *cell, uint64_t added, struct error *err)
{
    struct kept_totals totals;
    return kept_cells_measure(cell, &totals, err) < 0
               ? -1
               : check_totals(&cell->quota, &totals, added, err);
}

static int lock_tenant(struct kept_cell *cell, struct error *err)
{
    if (kept_cell_open_store(cell, true, err) < 0)
        return -1;
    int lock = dir_store_lock(&cell->cells, LOCK_EX, clock_now_ms() + RESERVE_TIMEOUT_MS, -1);
    return lock < 0 ? kept_cell_fail(cell, err) : lock;
}

int kept_cells_reserve(struct kept_cell *cell, uint64_t added, struct error *err)
{
    AUTO_FD int lock = lock_tenant(cell, err);
    return lock < 0 || kept_cells_check_quota(cell, added, err) < 0 ? -1 : fd_take(&lock);
}

int kept_cells_claim(struct kept_cell *cell, uint64_t bytes, struct error *err)
{
    struct kept_totals totals;
    AUTO_FD int lock = lock_tenant(cell, err);
    if (lock < 0 || kept_cells_measure(cell, &totals, err) < 0 ||
        check_totals(&cell->quota, &totals, 0, err) < 0)
        return -1;
    if (totals.claimed_bytes >= cell->quota.bytes - totals.bytes)
        return 0;
    return kept_cell_set_claim(cell, MIN(bytes, cell->quota.bytes)) < 0 ? kept_cell_fail(cell, err)
                                                                        : 1;
}

int kept_cells_remove(struct kept_cell *cell, const char *cause, struct error *err)
{
    int result = kept_cell_remove(cell, cause, err);
    kept_lower_sweep(cell);
    return result;
}

static const char *why_remove(const struct kept_cell *cell)
{
    return !cell->is_kept ? "cell_ended" : kept_cell_has_expired(cell) ? "expired" : NULL;
}

static void sweep_cell(const struct kept_cell *all, const char *id)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_KEPT_CELL struct kept_cell cell = kept_cell_named(&arena, all->state_dir, all->tenant, id);
    struct error left_for_next_time;
    if (kept_cell_open(&cell, &left_for_next_time) == 0 && why_remove(&cell) &&
        kept_cell_lock(&cell, KEPT_IF_FREE, &left_for_next_time) == 0 && why_remove(&cell))
        kept_cell_remove(&cell, why_remove(&cell), &left_for_next_time);
}

void kept_cells_sweep(const char *state_dir)
{
    AUTO_ARENA struct arena arena = {0};
    string_list tenants = {0};
    dir_list(&arena, AT_FDCWD, path_join(&arena, state_dir, KEPT_CELLS_DIR), &tenants);
    LIST_EACH (tenant, tenants) {
        AUTO_KEPT_CELL struct kept_cell all = kept_cell_named(&arena, state_dir, *tenant, NULL);
        string_list ids = {0};
        struct error left_for_next_time;
        if (kept_cells_list(&all, &ids, &left_for_next_time) < 0)
            continue;
        LIST_EACH (id, ids)
            sweep_cell(&all, *id);
        dir_store_sweep(&all.cells, &left_for_next_time);
        kept_lower_sweep(&all);
    }
}
