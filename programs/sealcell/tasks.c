/* sealcell ps, cancel and recover */
#include "backends/backend.h"
#include "base/text.h"
#include "programs/sealcell/audit/ship.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/cli/output.h"
#include "programs/sealcell/cli/tenant_flag.h"
#include "runtime/files/input_snapshot.h"
#include "runtime/request/request.h"
#include "runtime/state/journal.h"
#include "runtime/state/registry.h"
#include "runtime/state/state_dir.h"
#include "runtime/task/recovery.h"

static void print_tasks(const json_t *tasks)
{
    printf("%-20s %-10s %-12s %-10s %-10s %-19s %s\n", "TASK", "TENANT", "STATE", "BACKEND",
           "POLICY", "STARTED", "COMMAND");
    size_t index;
    const json_t *task;
    json_array_foreach (tasks, index, task) {
        AUTO_BUFFER struct buffer command = {0};
        cli_append_command(&command, json_object_get(task, "command"));
        cli_print_line(
            stdout, "%-20s %-10s %-12s %-10s %-10s %-19.19s %s", cli_field(task, "task_id"),
            cli_field(task, "tenant"), cli_field(task, "state"), cli_field(task, "backend"),
            cli_field(task, "policy"), cli_field(task, "started"), buffer_text(&command));
    }
}

static void print_wrapped(const char *key, json_t *value)
{
    AUTO_JSON *reply = json_pack("{s:O}", key, value);
    cli_print_json(reply);
}

static int ps(const struct invocation *invocation)
{
    const char *state_dir;
    AUTO_JSON *tasks = NULL;
    struct error err;
    if (state_dir_prepare(invocation->arena, &state_dir, &err) < 0 ||
        registry_list(state_dir, &tasks, &err) < 0)
        return cli_fail(invocation, &err);
    if (invocation->json)
        print_wrapped("tasks", tasks);
    else
        print_tasks(tasks);
    return EXIT_YES;
}

static int cancel(const struct invocation *invocation)
{
    const char *task = invocation->operands.items[0];
    const char *state_dir;
    struct error err;
    int cancelled = -1;
    const char *tenant = read_tenant_flag(invocation, &err);
    if (tenant && request_check_task_id(task, &err) == 0 &&
        state_dir_prepare(invocation->arena, &state_dir, &err) == 0)
        cancelled = registry_cancel(state_dir, tenant, task, &err);
    if (cancelled == 0)
        error_coded(&err, ERROR_NOT_RUNNING, "no task '%s' is running; 'sealcell ps' lists them",
                    task);
    if (cancelled <= 0) {
        int status = cli_fail(invocation, &err);
        return cancelled == 0 ? EXIT_NO : status;
    }
    AUTO_JSON *id = json_string(task);
    if (invocation->json)
        print_wrapped("cancelled", id);
    return EXIT_YES;
}

static void print_recovered(const json_t *task)
{
    const json_t *error = json_object_get(task, "error");
    cli_print_line(stdout, "%s: %s", cli_field(task, "task_id"),
                   error ? cli_field(error, "message") : cli_field(task, "state"));
    size_t index;
    const json_t *check;
    json_array_foreach (json_object_get(json_object_get(task, "cleanup"), "checks"), index, check)
        if (!text_equal(cli_field(check, "found"), "gone"))
            cli_print_line(stdout, "  %s is %s", cli_field(check, "resource"),
                           cli_field(check, "found"));
}

static int recover(const struct invocation *invocation)
{
    const char *state_dir;
    AUTO_JSON *tasks = json_array();
    struct error err;
    if (state_dir_prepare(invocation->arena, &state_dir, &err) < 0 ||
        recovery_run(state_dir, RECOVER_ALL, tasks, &err) < 0)
        return cli_fail(invocation, &err);
    backends_recover(invocation->arena);
    input_snapshots_trim(state_dir);
    audit_ship_in_background(invocation->arena);
    int status = EXIT_YES;
    size_t index;
    const json_t *task;
    json_array_foreach (tasks, index, task) {
        if (json_object_get(task, "error"))
            status = EXIT_CANNOT_TELL;
        else if (status == EXIT_YES && state_from_name(cli_field(task, "state")) != STATE_DESTROYED)
            status = EXIT_NO;
        if (!invocation->json)
            print_recovered(task);
    }
    if (invocation->json)
        print_wrapped("tasks", tasks);
    else if (json_array_size(tasks) == 0)
        puts("nothing to recover");
    return status;
}

const struct command ps_command = {
    .name = "ps",
    .summary = "List the tasks that are not yet destroyed",
    .details = "A task whose supervisor died shows as 'crashed' until the next 'run' or 'recover'.",
    .example = "sealcell ps --json",
    .run = ps,
};

const struct command cancel_command = {
    .name = "cancel",
    .summary = "End a running task, and wait for its teardown",
    .operands = "TASK",
    .fewest_operands = 1,
    .max_operands = 1,
    .details = "The task gets SIGTERM, its grace period, then SIGKILL.\n"
               "Exits 1 (not_running) if there is no such task to end.",
    .example = "sealcell cancel t-5f0c1e9a7b3d2c48",
    .options = (const struct option_spec[]){TENANT_OPTION, {0}},
    .run = cancel,
};

const struct command recover_command = {
    .name = "recover",
    .summary = "Finish the teardown of crashed and quarantined tasks",
    .details = "Exits 0 if all of them are now destroyed, and 1 if any is still quarantined.",
    .example = "sealcell recover",
    .run = recover,
};
