/* sealcell image build */
#include "programs/sealcell/image_build.h"

#include "programs/sealcell/audit/ship.h"
#include "programs/sealcell/cli/output.h"
#include "programs/sealcell/run.h"
#include "runtime/image/layer.h"
#include "runtime/image/store.h"
#include "runtime/task/task.h"

#define BUILD_LINES "user root; writable image"

struct image_build {
    const struct invocation *invocation;
    struct request request;
    struct compiled compiled;
    struct task task;
    bool was_begun, has_run;
};

static json_t *describe_origin(const struct task *task)
{
    return json_pack("{s:s, s:o, s:s, s:s}", "kind", "build", "from",
                     image_to_json(task->plan->target.image), "task_id", task->id, "policy_sha256",
                     task->plan->policy->sha256);
}

static json_t *describe_image(const struct task *task, json_t *taken)
{
    const struct image *base = task->plan->target.image;
    json_t *env = json_array(), *image = json_copy(taken);
    LIST_EACH (variable, base->env)
        json_array_append_new(env, json_sprintf("%s=%s", variable->name, variable->value));
    json_object_update_new(image, json_pack("{s:o, s:s*, s:o}", "env", env, "working_dir",
                                            base->working_dir, "origin", describe_origin(task)));
    return image;
}

static json_t *run_build_task(void *context, const struct image_staging *staging, struct error *err)
{
    struct image_build *build = context;
    struct layer_copy *copy = arena_alloc(build->invocation->arena, sizeof *copy);
    copy->to = staging->root;
    build->request.keeps_layer = copy;
    build->was_begun = true;
    if (task_run(&build->task, build->invocation->arena, &build->compiled, &build->request, err) <
        0)
        return NULL;
    build->has_run = true;
    AUTO_JSON *taken = copy->taken;
    if (taken && task_exit_status(&build->task) == 0)
        return describe_image(&build->task, taken);
    error_set(err, "the task failed");
    return NULL;
}

/* The first operand is the name, and the rest are the command. */
static int prepare(struct image_build *build, struct diagnostics *diags, struct error *err)
{
    struct invocation of_task = *build->invocation;
    const char *base = option_value(&of_task, "from");
    of_task.operands.items++;
    of_task.operands.count--;
    if (run_make_request(&of_task, &build->request, err) < 0)
        return -1;
    const struct policy *policy = run_load_policy_with(&of_task, BUILD_LINES, base, diags, err);
    if (!policy)
        return -1;
    if (!policy->image)
        return error_coded(err, ERROR_INVALID_USAGE, "name the image to start from, with --from");
    return compile_request(of_task.arena, policy, option_value(&of_task, "backend"),
                           &build->request, &build->compiled, diags, err);
}

/* `entry` is NULL if no image was stored, and `err` then says why. */
static int report(const struct image_build *build, json_t *entry, struct error *err)
{
    const struct task *task = &build->task;
    const int status = task_exit_status(task);
    const bool was_not_stored = !entry && status == 0;
    if (build->invocation->json) {
        AUTO_JSON *result = task_result(task);
        json_object_set(result, "built", entry ? entry : json_null());
        if (was_not_stored)
            json_object_set_new(result, "error", json_from_error(err));
        task_print_with_output(task, result, stdout);
    } else {
        run_print_notes(task);
        if (entry)
            cli_print_line(stdout, "%s@%s", cli_field(entry, "name"), cli_field(entry, "digest"));
        else
            cli_print_line(stderr, "sealcell: no image was made%s%s", was_not_stored ? ": " : "",
                           was_not_stored ? err->message : "");
    }
    const int signal = build->request.keeps_layer->cancel_signal;
    if (signal != 0 && status != EXIT_NOT_CLEAN && task->is_recorded)
        return outcome_exit_status(&(struct outcome){REASON_CANCELLED, .cancel_signal = signal});
    return was_not_stored ? EXIT_REFUSED : status;
}

static int build_image(const struct invocation *invocation)
{
    struct image_build build = {invocation};
    const struct image_source source = {"build", run_build_task, &build};
    struct diagnostics diags = {.arena = invocation->arena};
    AUTO_JSON *entry = NULL;
    struct error err;
    if (prepare(&build, &diags, &err) == 0)
        image_add(build.compiled.state_dir, invocation->operands.items[0], &source, &entry, &err);
    int status = build.has_run ? report(&build, entry, &err)
                               : cli_fail_with_diagnostics(invocation, &err, &diags);
    if (build.was_begun)
        task_free(&build.task);
    compiled_leave(&build.compiled);
    if (build.has_run)
        audit_ship_in_background(invocation->arena);
    return status;
}

const struct command image_build_command = {
    .name = "build",
    .summary = "Run a command in an image, and keep the result as a new one",
    .operands = "NAME --from IMAGE -- COMMAND [ARG]...",
    .fewest_operands = 1,
    .max_operands = SIZE_MAX,
    .details = "The command is a task with '" BUILD_LINES "'. The image is stored only if it\n"
               "exits with 0. Exits as 'sealcell run' does.",
    .example = "sealcell image build tools:2 --from tools:1 --input . -- ./install.sh",
    .options =
        (const struct option_spec[]){
            {"from", "IMAGE", "start from this image; by default the policy's"},
            {"policy", "NAME|FILE", "medium (the default), high, or a policy file"},
            {"with", "TEXT", "lay these policy lines over it; may be repeated", .repeatable = true},
            {"backend", "NAME", "namespace or gvisor; by default the policy's isolation"},
            {"input", "FILE|DIR", "start in a private copy of this folder, tar or zip"},
            RUN_LABEL_OPTION,
            {"no-network", NULL, "turn the policy's network and credentials off"},
            {0},
        },
    .more_options = run_limit_options,
    .failure_status = EXIT_REFUSED,
    .run = build_image,
};
