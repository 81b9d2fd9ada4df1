#include "runtime/service/pausable.h"

#include <inttypes.h>
#include <sys/param.h>

#include "audit/tenant/history.h"
#include "base/text.h"
#include "runtime/image/reference.h"
#include "runtime/kept/tenant.h"
#include "runtime/service/fetch.h"
#include "runtime/service/quota.h"

enum {
    SANDBOX_DIGITS = 8
};

struct kept_cell pausable_cell(const struct worker *worker, const char *id)
{
    struct kept_cell cell = kept_cell_named(worker->arena, worker->state_dir, worker->tenant, id);
    cell.caller = json_object_get(worker->assignment, "caller");
    cell.quota =
        (struct kept_quota){quota_of(worker, "kept_cells"), quota_of(worker, "kept_cell_bytes"),
                            quota_of(worker, "cell_expiry")};
    return cell;
}

/* For a request that has been parsed once, so that it is known to be sound. */
static json_t *request_as_json(const struct worker *worker)
{
    size_t mark = utf8_bom_length(worker->request, worker->request_length);
    json_t *object =
        json_loadb(worker->request + mark, worker->request_length - mark, JSON_ALLOW_NUL, NULL);
    return object ? object : json_object();
}

int pausable_prepare_new(const struct worker *worker, const struct tenant_policy *entry,
                         struct request *request, struct pausing *out, struct error *err)
{
    AUTO_KEPT_CELL struct kept_cell other = pausable_cell(worker, request->task_id);
    *out = (struct pausing){pausable_cell(worker, request->task_id),
                            {entry->name, request_as_json(worker)}};
    out->cell.workspace = request->workspace;
    json_object_del(out->settings.request, "cell_id");
    json_object_del(out->settings.request, "input_files");
    /* Its commands start beside those files, and must still do so once it is resumed. */
    if (request->inputs.files.count > 0 && !request->default_cwd)
        json_object_set_new(out->settings.request, "cwd", json_string("."));
    request->pausing = out;
    /* A fork that has not run yet is not in the log. */
    if (kept_cell_open(&other, err) == 0)
        return error_coded(err, ERROR_DUPLICATE_TASK, "the cell id '%s' is in use", other.id);
    return 0;
}

static const struct tenant_policy *find_policy(const struct worker *worker, const char *name,
                                               struct error *err)
{
    const struct tenant_policy *entry =
        config_find_policy(worker->config, worker->tenant, name ? name : "");
    if (!entry)
        error_coded(err, ERROR_UNKNOWN_POLICY,
                    "the tenant has no policy '%.100s' now; name one that it has with ?policy=NAME",
                    name ? name : "");
    return entry;
}

static int check_changes(const struct worker *worker, const struct policy *policy,
                         struct error *err)
{
    struct diagnostics diags = {.arena = worker->arena};
    struct limit limits[LIMIT_COUNT];
    struct request changes;
    if (request_parse_cell(worker->arena, "request", worker->request, worker->request_length,
                           &changes, err) < 0)
        return -1;
    if (changes.task_id || changes.inputs.files.count > 0)
        return error_coded(err, ERROR_INVALID_REQUEST,
                           "request: only a new cell takes 'cell_id' and 'input_files'");
    if (changes.idle_ms > quota_of(worker, "cell_idle"))
        return error_coded(err, ERROR_WIDENS_POLICY, "idle_seconds is more than the tenant's %g",
                           (double)quota_of(worker, "cell_idle") / 1000);
    changes.captures = true;
    if (request_apply_limits(&changes, policy, limits, &diags) < 0 ||
        !image_choose_for_request(worker->arena, policy, &changes, &diags))
        return error_from_diagnostics(err, ERROR_WIDENS_POLICY, &diags);
    return 0;
}

int pausable_change_settings(const struct worker *worker, const struct kept_cell *cell,
                             const char *policy, struct kept_settings *out, struct error *err)
{
    const struct tenant_policy *entry =
        find_policy(worker, policy ? policy : cell->settings.policy, err);
    if (!entry || check_changes(worker, entry->policy, err) < 0)
        return -1;
    *out = (struct kept_settings){entry->name, json_copy(cell->settings.request)};
    json_object_update_new(out->request, request_as_json(worker));
    json_object_del(out->request, "cell_id");
    json_object_del(out->request, "input_files");
    return 0;
}

static int take_what_is_left(struct policy *policy, enum limit_id id, uint64_t used,
                             struct error *err)
{
    struct limit *limit = &policy->limits[id];
    char allowed[LIMIT_TEXT_SIZE];
    if (!limit->set)
        return 0;
    if (used + limit_kinds[id].smallest <= limit->value) {
        limit->value -= used;
        return 0;
    }
    error_coded(err, ERROR_TIME_USED_UP, "the cell has used up the policy's %s of %s",
                limit_kinds[id].name, limit_format(id, limit->value, allowed));
    return error_remedy(err, "its files are kept: POST /v1/cells/ID/fork makes a new cell of them");
}

/* What the cell once asked for may be more than its policy allows now. */
static int read_settings(const struct worker *worker, const struct kept_settings *settings,
                         const struct policy *policy, struct request *out, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    json_append_canonical(&text, settings->request);
    if (request_parse_cell(worker->arena, "the cell's settings", text.data, text.length, out, err) <
        0)
        return -1;
    for (enum limit_id id = 0; id < LIMIT_COUNT; id++)
        if (out->limits[id].set && policy->limits[id].set)
            request_narrow(out, id, policy->limits[id].value);
    out->idle_ms =
        MIN(out->idle_ms ? out->idle_ms : DEFAULT_IDLE_MS, quota_of(worker, "cell_idle"));
    return 0;
}

static bool is_new_to_the_log(const struct worker *worker, const char *task)
{
    struct error err;
    AUTO_JSON *result = fetch_logged_result(&(struct fetch){worker, .err = &err}, task);
    return !result && err.code == ERROR_NOT_FOUND;
}

/*
 * A fork's first sandbox has its id, unless a task has taken that, or an attempt that was killed.
 * The random part keeps any task that a client has named from having taken the other ids.
 */
static const char *name_sandbox(const struct worker *worker, const struct kept_cell *cell)
{
    char digits[SANDBOX_DIGITS + 1];
    if (cell->sandbox_count == 0 && is_new_to_the_log(worker, cell->id))
        return cell->id;
    random_hex(digits, sizeof digits);
    return arena_printf(cell->arena, "%s.%" PRIu64 "-%s", sandbox_id_stem(cell->arena, cell->id),
                        cell->sandbox_count + 1, digits);
}

/* A task would make the workspace anew, and the cell would seem to have lost its files. */
static int check_workspace(const struct worker *worker, const struct kept_cell *cell,
                           struct error *err)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    if (cell->workspace && kept_cell_open_part(cell, KEPT_WORKSPACE, &store, err) < 0)
        return -1;
    return quota_check_workspace(worker, cell->workspace, err);
}

static int lock_paused(struct kept_cell *cell, struct error *err)
{
    if (request_check_task_id(cell->id ? cell->id : "", err) < 0 ||
        kept_cell_lock(cell, KEPT_TO_RUN, err) < 0)
        return -1;
    return cell->is_kept ? 0 : kept_cell_refuse_unknown(cell, err);
}

int pausable_prepare_resumed(const struct worker *worker, struct tenant_policy *entry,
                             struct request *request, struct pausing *out, struct error *err)
{
    const json_t *assignment = worker->assignment;
    struct kept_cell *cell = &out->cell;
    *out = (struct pausing){pausable_cell(worker, json_get_string(assignment, "task_id")),
                            .resumes = true};
    if (lock_paused(cell, err) < 0)
        return -1;
    /* Its user has let it be paused once, and would not expect to lose its files later. */
    if (!json_is_true(json_object_get(assignment, "starts_fork")))
        json_object_set_new(cell->settings.request, "auto_pause", json_true());
    if (pausable_change_settings(worker, cell, json_get_string(assignment, "policy"),
                                 &out->settings, err) < 0)
        return -1;
    struct policy *policy = arena_alloc(worker->arena, sizeof *policy);
    *entry = *find_policy(worker, out->settings.policy, err);
    *policy = *entry->policy;
    entry->policy = policy;
    if (take_what_is_left(policy, LIMIT_WALL, cell->used.wall_ms, err) < 0 ||
        take_what_is_left(policy, LIMIT_CPU, cell->used.cpu_ms, err) < 0 ||
        read_settings(worker, &out->settings, policy, request, err) < 0 ||
        check_workspace(worker, cell, err) < 0)
        return -1;
    request->tenant = worker->tenant;
    request->task_id = name_sandbox(worker, cell);
    request->caller = json_object_get(assignment, "caller");
    request->workspace = cell->workspace;
    request->pausing = out;
    return 0;
}

/* What cannot be removed now is marked as not kept, so no client sees it, and a sweep takes it. */
void pausable_conclude(struct pausing *pausing)
{
    struct kept_cell *cell = &pausing->cell;
    cell->caller = NULL;
    if (cell->dir >= 0 && !cell->is_kept)
        kept_cells_remove(cell, "cell_ended", &(struct error){0});
    kept_cell_close(cell);
}
