/* sealcell mcp */
#include <signal.h>
#include <unistd.h>

#include "base/text.h"
#include "programs/sealcell/audit/ship.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/cli/output.h"
#include "programs/sealcell/run.h"
#include "programs/sealcell/run_files.h"
#include "programs/sealcell/run_summary.h"
#include "runtime/mcp/server.h"

/* Longer than the service's: a person may think for a while, and stdin shows when they have gone.
 */
#define DEFAULT_IDLE "1h"

static void print_end(const struct task *task, void *context)
{
    const struct invocation *invocation = context;
    struct error err;
    if (invocation->json) {
        task_print_result(task, stderr);
        return;
    }
    run_files_print_notes(task);
    cli_print_line(stderr, "sealcell: cell %s ended (%s) and is %s", task->id,
                   reason_name(task->outcome.reason), state_name(task->journal.state));
    if (task->started_at && task_failure(task, &err))
        cli_print_line(stderr, "sealcell: %s", err.message);
    run_summary_print(task, NULL);
}

static void ship_checkpoint(void *context)
{
    const struct invocation *invocation = context;
    audit_ship_in_background(invocation->arena);
}

static int apply_flags(const struct invocation *invocation, struct request *request,
                       struct error *err)
{
    const char *idle = option_value(invocation, "idle");
    if (limit_parse(LIMIT_WALL, idle ? idle : DEFAULT_IDLE, &request->idle_ms, err) < 0)
        return error_context(err, "--idle");
    return run_apply_flags(invocation, request, err);
}

static int serve(const struct invocation *given)
{
    struct invocation invocation = *given;
    struct diagnostics diags = {.arena = given->arena};
    struct mcp_settings settings = {.backend_name = option_value(given, "backend"),
                                    .ended = print_end,
                                    .leave = ship_checkpoint,
                                    .context = &invocation};
    struct error err;
    sigset_t closed_pipe;
    sigemptyset(&closed_pipe);
    sigaddset(&closed_pipe, SIGPIPE);
    sigprocmask(SIG_BLOCK, &closed_pipe, NULL);
    if (apply_flags(given, &settings.request, &err) == 0 &&
        (settings.policy = run_load_policy(given, &diags, &err)) &&
        mcp_serve(STDIN_FILENO, STDOUT_FILENO, &settings, &err) == 0)
        return EXIT_YES;
    /* stdout carries nothing but the protocol. */
    invocation.json = false;
    int status = cli_fail_with_diagnostics(&invocation, &err, &diags);
    return err.code == ERROR_CLEANUP_FAILED ? EXIT_NOT_CLEAN : status;
}

const struct command mcp_command = {
    .name = "mcp",
    .summary = "Give an AI agent a sandbox, as an MCP server on stdin and stdout",
    .details =
        "The tools run, read_file, write_file, edit_file and list_files work in one cell. It is\n"
        "opened at the first call, and destroyed when stdin ends or at SIGTERM. The limits are "
        "the\n"
        "whole cell's. With --json, each cell's result object goes to stderr. Exits with 0; 125 "
        "if\n"
        "sealcell refused or failed; 123 if cleanup could not be proved.",
    .example = "sealcell mcp --input ./project --artifact 'dist/**' --output out",
    .options =
        (const struct option_spec[]){
            RUN_SANDBOX_OPTIONS,
            {"idle", "10m",
             "end a cell that has had no call for this long; the default is " DEFAULT_IDLE},
            {0},
        },
    .more_options = run_limit_options,
    .failure_status = EXIT_REFUSED,
    .run = serve,
};
