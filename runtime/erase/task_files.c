#include "runtime/erase/task_files.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/tree.h"
#include "base/text.h"
#include "runtime/files/input_snapshot.h"
#include "runtime/kept/store.h"
#include "runtime/project/history/store.h"
#include "runtime/replay/recording_store.h"
#include "runtime/service/queue_store.h"
#include "runtime/service/spool.h"
#include "runtime/state/registry.h"
#include "runtime/workspace/acts.h"

enum {
    PAUSE_MS = 20,
    LEDGER_WAIT_MS = 2000, /* a supervisor removes it just after the last record */
    MAX_ID_SIZE = 256
};

static int check_task(const struct erased_tasks *tasks, const char *task, const char *cell_id,
                      struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_KEPT_CELL struct kept_cell cell =
        kept_cell_named(&arena, tasks->state_dir, tasks->tenant, cell_id);
    if (access(path_join(&arena, cell.cells.path, cell_id), F_OK) == 0)
        return error_coded(err, ERROR_TASK_UNFINISHED,
                           "cell '%s' is paused or running, and keeps its labels, variables and "
                           "files; delete the cell, then erase it",
                           cell_id);
    AUTO_FD int ledgers = registry_open(tasks->state_dir, err);
    if (ledgers < 0)
        return -1;
    uint64_t deadline_ms = clock_now_ms() + LEDGER_WAIT_MS;
    while (faccessat(ledgers, registry_name(&arena, tasks->tenant, task), F_OK, 0) == 0) {
        if (clock_now_ms() >= deadline_ms)
            return error_coded(err, ERROR_TASK_UNFINISHED,
                               "task '%s' still has a ledger; run 'sealcell recover' first", task);
        poll(NULL, 0, PAUSE_MS);
    }
    return 0;
}

int task_files_check_unused(const struct erased_tasks *tasks, struct error *err)
{
    const char *task = NULL;
    const json_t *cell = NULL;
    json_object_foreach (tasks->ids, task, cell)
        if (check_task(tasks, task, json_string_value(cell), err) < 0)
            return -1;
    return 0;
}

static int mark_history(const char *state_dir, const char *path, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_PROJECT_STORE struct project_store store = PROJECT_STORE_NONE;
    if (!project_store_exists(state_dir, path))
        return 0;
    if (project_store_locate(&store, &arena, state_dir, path, err) < 0)
        return -1;
    /* A damaged history must not stand in the way of an erasure. */
    if (project_store_lock(&store, NULL, err) < 0)
        return err->code == ERROR_WORKSPACE_DAMAGED || err->code == ERROR_NO_CHECKPOINT ? 0 : -1;
    return workspace_mark_erased(&store.files, err);
}

int task_files_mark_projects(const struct erased_tasks *tasks, const json_t *paths,
                             struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const char *path = json_string_value(json_array_get(paths, i));
        if (mark_history(tasks->state_dir, path, err) < 0 ||
            mark_history(tasks->state_dir, path_join(&arena, path, ".git"), err) < 0)
            return -1;
    }
    return 0;
}

static void note_removed(json_t *removed, const char *kind, const char *name)
{
    json_array_append_new(removed, json_pack("{s:s, s:s}", "kind", kind, "name", name));
}

/* A worker holds the entry until it has written the result, which is after the last record. */
static int erase_spool_entry(const struct erased_tasks *tasks, const char *name, json_t *removed,
                             struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    const char *path = spool_path(&arena, tasks->state_dir, tasks->tenant, name);
    AUTO_FD int claimed = dir_store_claim(AT_FDCWD, path);
    for (; claimed < 0; claimed = dir_store_claim(AT_FDCWD, path)) {
        if (errno == ENOENT)
            return 0;
        if (errno != EWOULDBLOCK || clock_now_ms() >= tasks->deadline_ms)
            return error_errno(err, "cannot remove %s", path);
        poll(NULL, 0, PAUSE_MS);
    }
    if (tree_remove(path, err) < 0)
        return -1;
    note_removed(removed, "spool", name);
    return 0;
}

/* A cell's entry has the cell's name, and the result of its newest sandbox. */
static bool is_newest_sandbox(const struct erased_tasks *tasks, const char *task, const char *cell)
{
    AUTO_ARENA struct arena arena = {0};
    char newest[MAX_ID_SIZE] = "";
    const char *path = spool_path(&arena, tasks->state_dir, tasks->tenant, cell);
    file_read_small(AT_FDCWD, path_join(&arena, path, SPOOL_SANDBOX), newest, sizeof newest);
    return text_equal(newest, task);
}

/* Opening the store also deletes what a killed recording or replay left in it. */
static int erase_recording(const struct erased_tasks *tasks, const char *task, json_t *removed,
                           struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_RECORDING_STORE struct recording_store store = RECORDING_STORE_NONE;
    if (recording_store_open(&store, &arena, tasks->state_dir, tasks->tenant, err) < 0)
        return -1;
    if (!recording_store_has(&store, task))
        return 0;
    if (recording_store_remove(&store, task, err) < 0)
        return -1;
    note_removed(removed, "recording", task);
    return 0;
}

static int erase_task(const struct erased_tasks *tasks, const char *task, const char *cell,
                      json_t *removed, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    if (erase_spool_entry(tasks, task, removed, err) < 0 ||
        (is_newest_sandbox(tasks, task, cell) &&
         erase_spool_entry(tasks, cell, removed, err) < 0) ||
        erase_recording(tasks, task, removed, err) < 0)
        return -1;
    return queue_store_forget(tasks->state_dir, registry_name(&arena, tasks->tenant, task), err);
}

int task_files_erase(const struct erased_tasks *tasks, json_t *removed, struct error *err)
{
    const char *task = NULL;
    const json_t *cell = NULL;
    json_object_foreach (tasks->ids, task, cell)
        if (erase_task(tasks, task, json_string_value(cell), removed, err) < 0)
            return error_classify(err, ERROR_STATE_UNAVAILABLE);
    /* Nothing says which tasks a cached input was for, and the next task can copy it again. */
    input_snapshots_clear(tasks->state_dir);
    AUTO_FD int state = open(tasks->state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (state >= 0 && (json_array_size(removed) == 0 || syncfs(state) == 0))
        return 0;
    error_errno(err, "cannot sync %s", tasks->state_dir);
    return error_classify(err, ERROR_STATE_UNAVAILABLE);
}
