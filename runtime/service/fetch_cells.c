/* What the routes under /v1/cells ask about cells that the frontend has no sandbox of. */
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/text.h"
#include "runtime/kept/fork.h"
#include "runtime/kept/tenant.h"
#include "runtime/service/fetch.h"
#include "runtime/service/pausable.h"
#include "runtime/service/spool.h"
#include "runtime/state/outcome.h"

enum {
    EMPTY_TAR_SIZE = 2 * 512, /* the blocks of zeros that end one */
    MAX_AMENDED_RESULT_SIZE = 4 * 1024 * 1024
};

static json_t *time_as_json(time_t when)
{
    struct tm parts;
    char text[TIMESTAMP_SIZE];
    strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&when, &parts));
    return json_string(text);
}

static json_t *labels_of(const struct kept_cell *cell)
{
    json_t *labels = json_object_get(cell->settings.request, "labels");
    return json_object_size(labels) > 0 ? labels : NULL;
}

static json_t *describe_paused(const struct kept_cell *cell)
{
    const char *cause = json_get_string(cell->ending, "cause");
    time_t expires = cell->active_at + (time_t)(cell->expiry_ms / 1000);
    json_t *description = json_pack(
        "{s:s, s:s, s:s, s:o, s:o?, s:s?, s:s*, s:O*, s:o, s:{s:I, s:I}, s:o, s:O*, s:O*}",
        "cell_id", cell->id, "state", "paused", "cause", cause ? cause : "crashed", "paused_at",
        time_as_json(cell->active_at), "expires", cell->expiry_ms ? time_as_json(expires) : NULL,
        "policy_name", cell->settings.policy, "workspace_name", cell->workspace, "labels",
        labels_of(cell), "files", kept_cell_summarize(cell), "used", "wall_time_ms",
        (json_int_t)cell->used.wall_ms, "cpu_time_ms", (json_int_t)cell->used.cpu_ms, "sandboxes",
        cell->sandboxes ? json_incref(cell->sandboxes) : json_array(), "forked_from",
        cell->forked_from, "error", json_object_get(cell->ending, "error"));
    static const char *const flags[] = {"auto_pause", "auto_resume", "workspace_is_home",
                                        "public_ports"};
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        json_object_set_new(
            description, flags[i],
            json_boolean(json_is_true(json_object_get(cell->settings.request, flags[i]))));
    json_object_set(description, "started_at", json_object_get(cell->ending, "started_at"));
    return description;
}

/* It began to resume after the frontend had looked, or it is another service's. */
static json_t *describe_running(const struct kept_cell *cell)
{
    return json_pack("{s:s, s:s, s:O*}", "cell_id", cell->id, "state", "preparing", "labels",
                     labels_of(cell));
}

/* The request is {cells, open, filters}: those that the frontend lists, and the set of their ids.
 */
static int list_cells(const struct fetch *fetch, struct kept_cell *all)
{
    const struct worker *worker = fetch->worker;
    AUTO_JSON *given = json_loadb(worker->request, worker->request_length, 0, NULL);
    json_t *listed = json_object_get(given, "cells");
    string_list ids = {0};
    if (kept_cells_list(all, &ids, fetch->err) < 0)
        return -1;
    LIST_EACH (id, ids) {
        AUTO_KEPT_CELL struct kept_cell cell = pausable_cell(worker, *id);
        struct error removed_meanwhile;
        if (!json_object_get(json_object_get(given, "open"), *id) &&
            kept_cell_open(&cell, &removed_meanwhile) == 0 && cell.is_kept &&
            labels_match(labels_of(&cell), json_object_get(given, "filters")))
            json_array_append_new(listed, kept_cell_is_running(&cell) ? describe_running(&cell)
                                                                      : describe_paused(&cell));
    }
    return fetch_answer_with_json(fetch, json_pack("{s:O}", "cells", listed));
}

/* If its supervisor was killed, this waits until that sandbox is recovered. */
static int lock_paused(const struct fetch *fetch, struct kept_cell *cell)
{
    if (kept_cell_lock(cell, KEPT_TO_CHANGE, fetch->err) < 0)
        return -1;
    if (!cell->is_kept)
        return kept_cell_refuse_unknown(cell, fetch->err);
    if (kept_cell_last_sandbox(cell))
        fetch_await_recovery(fetch, kept_cell_last_sandbox(cell));
    return 0;
}

/* Otherwise an older checkpoint would pass for the cell's files. */
static int save_what_is_held(const struct fetch *fetch, const struct kept_cell *cell)
{
    const char *task = kept_cell_last_sandbox(cell);
    bool is_unsaved = false;
    for (enum kept_part part = 0; part < KEPT_PART_COUNT && task; part++) {
        AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
        const char *name = kept_cell_locate_part(cell, part, &store, fetch->err);
        if (!name)
            return -1;
        json_decref(task_folder_recover(&store, name, task, &is_unsaved));
    }
    if (is_unsaved)
        return error_coded(fetch->err, ERROR_CHECKPOINT_FAILED,
                           "the cell's last changes are held, and cannot be saved yet; is the "
                           "state folder full?");
    return 0;
}

/* NULL where the log has none: the cell has not run yet, or its records are archived. */
static json_t *last_result(const struct fetch *fetch, const struct kept_cell *cell)
{
    const char *task = kept_cell_last_sandbox(cell);
    return task ? fetch_logged_result(fetch, task) : NULL;
}

static int answer_paused(const struct fetch *fetch, struct kept_cell *cell)
{
    if (lock_paused(fetch, cell) < 0)
        return -1;
    json_t *status = describe_paused(cell);
    const char *part;
    json_t *files;
    json_object_foreach (json_object_get(status, "files"), part, files)
        json_object_update(files, json_object_get(json_object_get(cell->ending, "left_out"), part));
    json_object_set_new(status, "result", last_result(fetch, cell));
    return fetch_answer_with_json(fetch, status);
}

/* For a cell that is not stored. Its result may date from when it was, and offer a resume. */
static int answer_ended(const struct fetch *fetch)
{
    AUTO_BUFFER struct buffer text = {0};
    AUTO_FD int file = spool_open_file(fetch->spool, SPOOL_RESULT);
    AUTO_JSON *result = file >= 0 && fd_read_all(file, MAX_AMENDED_RESULT_SIZE, &text) == 0
                            ? json_loadb(buffer_text(&text), text.length, JSON_ALLOW_NUL, NULL)
                            : NULL;
    if (!text_equal(json_get_string(result, "reason"), reason_name(REASON_PAUSED)))
        return fetch_result(fetch);
    json_object_set_new(result, "hint",
                        json_string("the cell was paused, and then it was deleted or it expired, "
                                    "so its files are gone, except for any named workspace"));
    return fetch_answer_with_json(fetch, json_incref(result));
}

static int answer_status(const struct fetch *fetch, struct kept_cell *cell)
{
    if (answer_paused(fetch, cell) == 0)
        return 0;
    if (fetch->err->code == ERROR_CELL_RUNNING)
        return fetch_answer_with_json(fetch, describe_running(cell));
    return fetch->err->code == ERROR_NOT_FOUND ? answer_ended(fetch) : -1;
}

static int remove_cell(const struct fetch *fetch, struct kept_cell *cell)
{
    if (lock_paused(fetch, cell) < 0)
        return fetch->err->code == ERROR_NOT_FOUND ? answer_ended(fetch) : -1;
    AUTO_JSON *answer =
        json_pack("{s:s, s:s, s:o, s:o*}", "cell_id", cell->id, "state", "removed", "removed",
                  kept_cell_summarize(cell), "result", last_result(fetch, cell));
    if (kept_cells_remove(cell, "command", fetch->err) < 0)
        return -1;
    return fetch_answer_with_json(fetch, json_incref(answer));
}

/* As remove_cell, for a client that wants no result. */
static int discard_cell(const struct fetch *fetch, struct kept_cell *cell)
{
    if (lock_paused(fetch, cell) < 0 || kept_cells_remove(cell, "command", fetch->err) < 0)
        return -1;
    return fetch_answer_with_json(fetch, json_object());
}

static int refuse_call(const struct fetch *fetch, struct kept_cell *cell)
{
    if (kept_cell_open(cell, fetch->err) < 0)
        return -1;
    if (!cell->is_kept)
        return kept_cell_refuse_unknown(cell, fetch->err);
    return error_coded(fetch->err, ERROR_CELL_PAUSED,
                       "cell '%s' is paused; POST /v1/cells/%s/resume starts it again", cell->id,
                       cell->id);
}

/* For a cell that was killed as it opened, before its first save. */
static int export_nothing(const struct fetch *fetch)
{
    AUTO_FD int file = memfd_create("empty.tar", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, EMPTY_TAR_SIZE) < 0)
        return error_errno(fetch->err, "cannot hold the answer");
    return fetch_answer_with_file(fetch, fd_take(&file));
}

static int export_cell(const struct fetch *fetch, struct kept_cell *cell)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    const char *folder = fetch_parameter(fetch, "folder");
    enum kept_part part = text_equal(folder, kept_part_names[KEPT_TMP]) ? KEPT_TMP : KEPT_WORKSPACE;
    if (folder && !text_equal(folder, kept_part_names[part]))
        return error_coded(fetch->err, ERROR_INVALID_REQUEST, "folder: must be workspace or tmp");
    if (lock_paused(fetch, cell) < 0 || save_what_is_held(fetch, cell) < 0 ||
        kept_cell_open_part(cell, part, &store, fetch->err) < 0)
        return -1;
    return store.record ? fetch_export(fetch, &store) : export_nothing(fetch);
}

/* `saved` has the checkpoints that the cell's supervisor made for this, if it is running. */
static int prepare_fork(const struct fetch *fetch, struct kept_cell *cell, struct fork_order *order)
{
    const json_t *saved = json_object_get(fetch->worker->assignment, "saved");
    int64_t count = json_get_integer(fetch->worker->assignment, "count");
    if (count < 1 || count > MAX_FORKS)
        return error_coded(fetch->err, ERROR_INVALID_REQUEST, "count: must be 1 to %d", MAX_FORKS);
    order->count = (unsigned)count;
    for (enum kept_part part = 0; part < KEPT_PART_COUNT; part++)
        order->checkpoints[part] =
            (unsigned)json_get_integer(json_object_get(saved, kept_part_names[part]), "checkpoint");
    if (saved ? kept_cell_open(cell, fetch->err) < 0
              : lock_paused(fetch, cell) < 0 || save_what_is_held(fetch, cell) < 0)
        return -1;
    return pausable_change_settings(fetch->worker, cell, fetch_parameter(fetch, "policy"),
                                    &order->settings, fetch->err);
}

/* The answer is in the message, since the frontend reads it. */
static int fork_cell(const struct fetch *fetch, struct kept_cell *cell)
{
    struct fork_order order = {0};
    string_list ids = {0};
    int result =
        prepare_fork(fetch, cell, &order) < 0 ? -1 : kept_cell_fork(cell, &order, &ids, fetch->err);
    json_decref(order.settings.request);
    if (result < 0)
        return -1;
    json_t *forks = json_array();
    LIST_EACH (id, ids) {
        AUTO_KEPT_CELL struct kept_cell fork = pausable_cell(fetch->worker, *id);
        if (kept_cell_open(&fork, fetch->err) == 0)
            json_array_append_new(forks, describe_paused(&fork));
    }
    ipc_msg_send_json(fetch->worker->socket, IPC_MSG_ANSWER, forks, NULL);
    return 0;
}

int fetch_from_cells(const struct fetch *fetch, const char *errand)
{
    static const struct {
        const char *name;
        int (*run)(const struct fetch *fetch, struct kept_cell *cell);
    } errands[] = {
        {"cell_list", list_cells},      {"cell_status", answer_status},
        {"cell_paused", answer_paused}, {"cell_remove", remove_cell},
        {"cell_refusal", refuse_call},  {"cell_export", export_cell},
        {"cell_fork", fork_cell},       {"cell_discard", discard_cell},
    };
    AUTO_KEPT_CELL struct kept_cell cell = pausable_cell(fetch->worker, fetch->name);
    for (size_t i = 0; i < COUNT_OF(errands); i++)
        if (text_equal(errand, errands[i].name))
            return errands[i].run(fetch, &cell);
    return error_set(fetch->err, "the kind of fetch is unknown");
}
