#include "runtime/task/spare.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/ipc/late_command.h"
#include "base/text.h"
#include "compiler/plan/environment.h"
#include "runtime/image/store.h"
#include "runtime/image/working_dir.h"
#include "runtime/streams/signals.h"
#include "runtime/task/spare_ledger.h"
#include "runtime/task/steps.h"

static int set_up(struct task *task, uint64_t idle_ms, struct error *err)
{
    struct workspace workspace;
    if (task_create_sandbox(task, idle_ms, err) < 0 ||
        task->backend->finish_preparing(task->sandbox, err) < 0)
        return -1;
    return task->backend->open_workspace(task->sandbox, &workspace, err);
}

int spare_prepare(struct task *task, struct arena *arena, const struct compiled *compiled,
                  const struct request *shape, uint64_t idle_ms, struct error *err)
{
    struct request *waiting = arena_alloc(arena, sizeof *waiting);
    *waiting = *shape;
    waiting->argv = arena_alloc(arena, sizeof *waiting->argv);
    waiting->cwd = waiting->stdin_bytes = "";
    waiting->captures = waiting->stdin_stays_open = true;
    task_init(task, arena, compiled, waiting);
    task->was_spare = true;
    plan_path_fingerprint(task->plan, task->path_fingerprint);
    if (task->plan->network.is_on && task->plan->policy->credentials.count > 0)
        return error_set(err, "a sandbox with credentials cannot be prepared ahead");
    if (task_take_charge(task, err) < 0 || (task->signals = signals_open(err)) < 0 ||
        spare_ledger_create(&task->journal, task->sandbox_id, task->plan, &task->spares, err) < 0 ||
        set_up(task, idle_ms, err) < 0)
        return -1;
    journal_file_prepare(&task->journal.file, task->journal.state_dir);
    return spare_ledger_record_prepared(&task->journal, err);
}

const char *spare_wait(const struct task *task, int socket, uint64_t deadline_ms)
{
    struct pollfd watched[] = {{task->backend->death_notice(task->sandbox), POLLIN},
                               {task->egress.control, POLLIN},
                               {task->signals, POLLIN},
                               {socket, POLLIN}};
    while (clock_now_ms() < deadline_ms) {
        if (poll(watched, COUNT_OF(watched), clock_timeout_ms(deadline_ms)) < 0 && errno != EINTR)
            return SPARE_BROKE;
        if (watched[0].revents || watched[1].revents)
            return SPARE_BROKE;
        if (watched[2].revents)
            return SPARE_CLOSED;
        if (watched[3].revents)
            return NULL;
    }
    return SPARE_EXPIRED;
}

static bool has_shape(const struct task *task, const struct request *request)
{
    struct diagnostics diags = {.arena = task->arena};
    struct limit limits[LIMIT_COUNT];
    const struct plan *plan = task->plan;
    bool is_same =
        request_apply_limits(request, plan->policy, limits, &diags) == 0 &&
        !(request->forgoes_network && plan->network.is_on) &&
        (request->forgoes_network || !task->request->forgoes_network) &&
        request->workspace_is_home == plan->policy->workspace_is_home &&
        (request->image ? text_equal(request->image, task->request->image)
                        : !task->request->image) &&
        text_equal(working_dir_of_task(plan, request), working_dir_of_task(plan, task->request)) &&
        text_equal(request->tenant, task->request->tenant);
    plan_shrink_default_disk(&plan->target, limits);
    for (enum limit_id id = 0; id < LIMIT_COUNT && is_same; id++)
        is_same =
            limits[id].set == plan->limits[id].set && limits[id].value == plan->limits[id].value;
    return is_same;
}

static bool has_current_image(const struct task *task)
{
    const struct plan *plan = task->plan;
    struct error told_by_a_cold_start;
    struct image *image = image_open(task->arena, task->journal.state_dir, plan->policy->image,
                                     &told_by_a_cold_start);
    if (!image)
        return false;
    /* Not by digest: an image of an older version is replaced when it is imported again. */
    struct stat ours, current;
    AUTO_FD int dir = image->dir;
    return fstat(dir, &current) == 0 && fstat(plan->target.image->dir, &ours) == 0 &&
           current.st_dev == ours.st_dev && current.st_ino == ours.st_ino;
}

static bool command_fits(const struct task *task, const struct request *request)
{
    char **environment =
        plan_environment(task->plan, ROOTFS_WORKSPACE, ROOTFS_TMP, &(env_rule_list){0});
    return late_command_fits(request->argv, env_to_texts(task->arena, &request->env), environment);
}

bool spare_fits(const struct task *task, const struct request *request)
{
    /* A spare's read-only parts were chosen while its workspace was empty. */
    if (task->plan->readonly_patterns.count > 0 && inputs_exist(&request->inputs))
        return false;
    return request_suits_spare(request) && has_shape(task, request) &&
           command_fits(task, request) &&
           plan_matches_path_fingerprint(task->plan, task->path_fingerprint) &&
           (!task->plan->policy->image || has_current_image(task));
}

int spare_run(struct task *task, struct request *request, struct error *err)
{
    struct diagnostics diags = {.arena = task->arena};
    if (plan_check_variables(task->plan, &request->env, &diags) < 0)
        return error_from_diagnostics(err, ERROR_WIDENS_POLICY, &diags);
    if (!request->driver && plan_check_command(task->plan, request->argv[0], &diags) < 0)
        return error_from_diagnostics(err, ERROR_COMMAND_DENIED, &diags);
    AUTO_BUFFER struct buffer input = {0};
    late_command_encode(request->argv, env_to_texts(task->arena, &request->env), &input);
    buffer_append(&input, request->stdin_bytes, request->stdin_length);
    streams_give_input(&task->streams, arena_strndup(task->arena, input.data, input.length),
                       input.length);
    task->streams.input.stays_open = request->stdin_stays_open;
    task->request = request;
    if (request->task_id)
        task->journal.task = task->id = request->task_id;
    return task_carry_out(task, err);
}

void spare_discard(struct task *task, const char *why)
{
    struct error left_to_recovery;
    egress_revoke(&task->egress, &task->journal);
    egress_finish(&task->egress);
    if (task->sandbox)
        task->backend->collect(task->sandbox, &task->report);
    if (spare_ledger_fields(&task->ledger))
        spare_ledger_tear_down(task->backend, &task->journal, why, &task->proof, &left_to_recovery);
}
