/* sealcell policy learn */
#include <fcntl.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "compiler/compile.h"
#include "programs/sealcell/audit/ship.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/cli/output.h"
#include "programs/sealcell/run.h"
#include "runtime/files/unpack.h"
#include "runtime/learn/draft.h"
#include "runtime/learn/permissive.h"

static struct request make_request(const struct invocation *invocation)
{
    struct request request = {.cwd = ""};
    request.argv =
        arena_alloc(invocation->arena, (invocation->operands.count + 1) * sizeof(char *));
    for (size_t i = 0; i < invocation->operands.count; i++)
        request.argv[i] = arena_strdup(invocation->arena, invocation->operands.items[i]);
    inputs_choose(&request.inputs, option_value(invocation, "input"));
    return request;
}

/* What the command would have without any rule, on a host that may need the same allowances. */
static const struct plan *plan_base(const struct plan *permissive, struct diagnostics *diags)
{
    struct arena *arena = permissive->arena;
    const struct policy *profile = policy_load(arena, LEARNED_BASE, NULL, diags);
    if (!profile)
        return NULL;
    struct policy *base = arena_alloc(arena, sizeof *base);
    *base = *profile;
    base->accept_weaker_limits = permissive->policy->accept_weaker_limits;
    base->accept_weaker_isolation = permissive->policy->accept_weaker_isolation;
    struct plan_target target = permissive->target;
    target.cache_dir = -1;
    return plan_build(arena, base, permissive->limits, &target, diags);
}

static int compile(const struct invocation *invocation, string_list variables,
                   struct request *request, struct compiled *compiled, struct diagnostics *diags,
                   struct error *err)
{
    struct arena *arena = invocation->arena;
    const struct policy *policy = permissive_policy(arena, invocation->operands, variables,
                                                    option_values(invocation, "with"), diags);
    if (!policy)
        return error_from_diagnostics(err, ERROR_INVALID_POLICY, diags);
    if (policy->isolation != ISOLATION_NAMESPACE || policy->image)
        return error_coded(err, ERROR_UNSUPPORTED,
                           "a learning run takes the namespace backend, and no image");
    if (compile_for_host(arena, policy, policy->limits, NULL, &request->inputs, compiled, diags,
                         err) < 0)
        return -1;
    request->learns_beyond = plan_base(compiled->plan, diags);
    return request->learns_beyond ? 0 : error_from_diagnostics(err, ERROR_CANNOT_ENFORCE, diags);
}

/* Stdout is for the policy alone. */
static int run_onto_stderr(struct task *task, struct arena *arena, const struct compiled *compiled,
                           const struct request *request, int saved_stdout, struct error *err)
{
    dup2(STDERR_FILENO, STDOUT_FILENO);
    int result = task_run(task, arena, compiled, request, err);
    dup2(saved_stdout, STDOUT_FILENO);
    return result < 0 || task_failure(task, err) ? -1 : 0;
}

static int print_draft(const struct invocation *invocation, const struct task *task,
                       string_list variables)
{
    struct draft draft = draft_policy(task, variables);
    int status = task_exit_status(task);
    const char *hint = status != 0 ? task_hint(task) : NULL;
    json_t *warnings = json_array();
    LIST_EACH (warning, draft.warnings) {
        cli_print_line(stderr, "sealcell: %s", *warning);
        json_array_append_new(warnings, json_message(*warning));
    }
    if (hint)
        cli_print_line(stderr, "sealcell: %s", hint);
    AUTO_JSON *answer = json_pack("{s:s, s:i, s:o, s:o}", "task_id", task->id, "exit_status",
                                  status, "policy", json_message(draft.text), "warnings", warnings);
    if (invocation->json)
        cli_print_json(answer);
    else
        fputs(draft.text, stdout);
    return status == 0 ? EXIT_YES : EXIT_NO;
}

static int run_and_draft(const struct invocation *invocation, const struct compiled *compiled,
                         const struct request *request, string_list variables)
{
    struct task task;
    struct error err;
    AUTO_FD int saved_stdout = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (saved_stdout < 0) {
        error_errno(&err, "cannot set stdout aside");
        return cli_fail(invocation, &err);
    }
    int status =
        run_onto_stderr(&task, invocation->arena, compiled, request, saved_stdout, &err) < 0
            ? cli_fail(invocation, &err)
            : print_draft(invocation, &task, variables);
    task_free(&task);
    return status;
}

static int learn(const struct invocation *invocation)
{
    struct diagnostics diags = {.arena = invocation->arena};
    struct request request = make_request(invocation);
    struct compiled compiled = {0};
    struct error err;
    string_list variables = option_values(invocation, "env");
    add_mentioned_variables(invocation->arena, invocation->operands, &variables);
    bool is_ready = run_apply_labels(invocation, &request, &err) == 0 &&
                    compile(invocation, variables, &request, &compiled, &diags, &err) == 0;
    int status = is_ready ? run_and_draft(invocation, &compiled, &request, variables)
                          : cli_fail_with_diagnostics(invocation, &err, &diags);
    compiled_leave(&compiled);
    if (is_ready)
        audit_ship_in_background(invocation->arena);
    return status;
}

const struct command policy_learn_command = {
    .name = "learn",
    .summary = "Run a command that you trust, and print a policy that lets it pass",
    .operands = "-- COMMAND [ARG]...",
    .fewest_operands = 1,
    .max_operands = SIZE_MAX,
    .operands_end_options = true,
    .details =
        "The command may read and run your files, and reach any public host. It really writes to\n"
        "your home, /home, /media, /mnt, /opt, /srv, /var/cache, /var/tmp, and what it names in\n"
        "/tmp. sealcell's state stays denied. Its output goes to stderr.\n"
        "Exits 0 if the command passed, 1 if it failed, and 2 if it could not be run.\n"
        "It has medium's limits, and sees the variables that its arguments mention as $NAME.\n"
        "Ports other than 22, 80 and 443 are reached only through the proxy variables.\n"
        "--json gives policy, warnings, exit_status and task_id.",
    .example = "sealcell policy learn --input ./project -- make test",
    .options =
        (const struct option_spec[]){
            {"input", "FILE|DIR", "start in a private copy of this folder, tar or zip"},
            {"env", "NAME", "pass this variable of yours; may be repeated", .repeatable = true},
            {"with", "TEXT", "policy lines for the learning run; may be repeated",
             .repeatable = true},
            RUN_LABEL_OPTION,
            {0},
        },
    .run = learn,
};
