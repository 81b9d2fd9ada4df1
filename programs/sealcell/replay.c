/* sealcell replay and recording */
#include "runtime/replay/replay.h"

#include "base/fs/fd.h"
#include "compiler/plan/environment.h"
#include "programs/sealcell/audit/ship.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/cli/output.h"
#include "programs/sealcell/run.h"
#include "runtime/state/state_dir.h"
#include "runtime/task/recovery.h"
#include "runtime/task/replay_verdict.h"

static int refuse_writes(const struct plan *plan, struct error *err)
{
    LIST_EACH (grant, plan->grants)
        if (grant->rule && (grant->rights & RIGHT_WRITE))
            return error_coded(err, ERROR_REPLAY_WRITES,
                               "the recorded policy lets the task write to %s, which is not "
                               "recorded, and a replay would change it again; --allow-writes "
                               "permits that",
                               grant->path);
    return 0;
}

static int compile(const struct invocation *invocation, const struct replay *replay,
                   struct compiled *compiled, struct error *err)
{
    struct diagnostics diags = {.arena = invocation->arena};
    const char *backend = option_value(invocation, "backend");
    if (compile_for_host(invocation->arena, replay->policy, replay->limits,
                         backend ? backend : json_get_string(replay->contents, "backend"),
                         &replay->request.inputs, compiled, &diags, err) < 0)
        return -1;
    if (plan_check_command(compiled->plan, replay->request.argv[0], &diags) < 0)
        return error_from_diagnostics(err, ERROR_COMMAND_DENIED, &diags);
    return option_value(invocation, "allow-writes") ? 0 : refuse_writes(compiled->plan, err);
}

static void print_excerpt(const char *label, const json_t *excerpt)
{
    AUTO_BUFFER struct buffer bytes = {0};
    AUTO_BUFFER struct buffer shown = {0};
    json_bytes_decode(excerpt, &bytes);
    text_append_printable(&shown, buffer_text(&bytes), bytes.length);
    printf("    %s: %s\n", label, bytes.length ? buffer_text(&shown) : "(it ends here)");
}

static void print_verdict(const struct task *task, const json_t *differences)
{
    const char *original = task->request->replay->original;
    if (json_array_size(differences) == 0)
        printf("%s matches %s in exit status, stdout, stderr and artifacts\n", task->id, original);
    else
        printf("%s differs from %s\n", task->id, original);
    size_t index;
    const json_t *difference;
    json_array_foreach (differences, index, difference) {
        cli_print_line(stdout, "  %s: %s", cli_field(difference, "what"),
                       cli_field(difference, "message"));
        if (json_object_get(difference, "line")) {
            print_excerpt("recorded", json_object_get(difference, "recorded"));
            print_excerpt("replayed", json_object_get(difference, "replayed"));
        }
    }
}

static int report(const struct invocation *invocation, struct task *task)
{
    const struct replay *replay = task->request->replay;
    AUTO_JSON *differences = json_array();
    struct error err;
    bool can_tell = verdict_compare(task, differences, &err) == 0;
    bool matches = json_array_size(differences) == 0;
    if (!invocation->json && !can_tell)
        return cli_fail(invocation, &err);
    if (!invocation->json) {
        print_verdict(task, differences);
        return matches ? EXIT_YES : EXIT_NO;
    }
    json_object_set_new(task->observed, "replay",
                        json_pack("{s:s, s:s, s:o, s:O}", "task", replay->original, "sha256",
                                  replay->sha256, "matches",
                                  can_tell ? json_boolean(matches) : json_null(), "differences",
                                  differences));
    if (!can_tell)
        json_object_set_new(task->observed, "error", json_from_error(&err));
    if (!option_value(invocation, "output"))
        json_object_set_new(task->observed, "artifacts_folder", json_null());
    task_print_result(task, stdout);
    return !can_tell ? EXIT_CANNOT_TELL : matches ? EXIT_YES : EXIT_NO;
}

static int run_compiled(const struct invocation *invocation, const struct compiled *compiled,
                        const struct request *request)
{
    struct task task;
    struct error err;
    int status = task_run(&task, invocation->arena, compiled, request, &err) < 0
                     ? cli_fail(invocation, &err)
                     : report(invocation, &task);
    task_free(&task);
    return status;
}

/* A recording is stored before its digest is logged, by the supervisor or else by recovery. */
static int await_digest(struct arena *arena, const char *task, struct error *err)
{
    const char *state_dir;
    if (request_check_task_id(task, err) < 0 || state_dir_prepare(arena, &state_dir, err) < 0)
        return -1;
    if (!recording_store_exists(state_dir, DEFAULT_TENANT, task))
        return 0;
    return recovery_await_task(state_dir, DEFAULT_TENANT, task, err);
}

static int run_replay(const struct invocation *invocation)
{
    AUTO_REPLAY struct replay replay = REPLAY_NONE;
    struct compiled compiled = {0};
    struct error err;
    bool is_ready = await_digest(invocation->arena, invocation->operands.items[0], &err) == 0 &&
                    replay_load(&replay, invocation->arena, invocation->operands.items[0],
                                option_value(invocation, "output"), &err) == 0 &&
                    run_apply_labels(invocation, &replay.request, &err) == 0 &&
                    compile(invocation, &replay, &compiled, &err) == 0;
    int status = is_ready ? run_compiled(invocation, &compiled, &replay.request)
                          : cli_fail(invocation, &err);
    compiled_leave(&compiled);
    if (is_ready)
        audit_ship_in_background(invocation->arena);
    return status;
}

static int open_recording_store(const struct invocation *invocation, struct recording_store *store,
                                struct error *err)
{
    const char *state_dir;
    if (state_dir_prepare(invocation->arena, &state_dir, err) < 0)
        return -1;
    return recording_store_open(store, invocation->arena, state_dir, DEFAULT_TENANT, err);
}

static int run_ls(const struct invocation *invocation)
{
    AUTO_RECORDING_STORE struct recording_store store = RECORDING_STORE_NONE;
    AUTO_JSON *reply = json_pack("{s:[]}", "recordings");
    json_t *rows = json_object_get(reply, "recordings");
    struct error err;
    if (open_recording_store(invocation, &store, &err) < 0 ||
        recording_store_list(&store, rows, &err) < 0)
        return cli_fail(invocation, &err);
    if (invocation->json) {
        cli_print_json(reply);
        return EXIT_YES;
    }
    printf("%-20s %-19s %12s %s\n", "TASK", "TIME", "BYTES", "SHA256");
    size_t index;
    const json_t *row;
    json_array_foreach (rows, index, row)
        cli_print_line(stdout, "%-20s %-19.19s %12lld %.12s", cli_field(row, "task"),
                       cli_field(row, "time"), (long long)json_get_integer(row, "bytes"),
                       cli_field(row, "sha256"));
    return EXIT_YES;
}

static int run_rm(const struct invocation *invocation)
{
    AUTO_RECORDING_STORE struct recording_store store = RECORDING_STORE_NONE;
    AUTO_JSON *reply = json_pack("{s:[]}", "removed");
    struct error err;
    if (open_recording_store(invocation, &store, &err) < 0)
        return cli_fail(invocation, &err);
    /* A mistyped name removes none. */
    LIST_EACH (task, invocation->operands) {
        AUTO_FD int found =
            request_check_task_id(*task, &err) < 0 ? -1 : recording_store_find(&store, *task, &err);
        if (found < 0)
            return cli_fail(invocation, &err);
    }
    LIST_EACH (task, invocation->operands) {
        if (!recording_store_has(&store, *task))
            continue;
        if (recording_store_remove(&store, *task, &err) < 0)
            return cli_fail(invocation, &err);
        json_array_append_new(json_object_get(reply, "removed"), json_string(*task));
    }
    if (invocation->json)
        cli_print_json(reply);
    return EXIT_YES;
}

const struct command replay_command = {
    .name = "replay",
    .summary = "Run a recorded task again, and say whether it does the same",
    .operands = "TASK",
    .fewest_operands = 1,
    .max_operands = 1,
    .details =
        "The policy, inputs and network all come from what 'run --record' kept. Exits 0 if the\n"
        "exit status, output and artifacts match, 1 if they differ, and 2 if it could not tell.",
    .example = "sealcell replay t-5f0c1e9a7b3d2c48",
    .options =
        (const struct option_spec[]){
            {"backend", "NAME", "use this one; the default is the one that it was recorded on"},
            {"output", "DIR", "put artifacts here; otherwise they are only compared"},
            {"allow-writes", NULL, "go ahead though the policy lets it write to the host's files"},
            RUN_LABEL_OPTION,
            {0},
        },
    .run = run_replay,
};

static const struct command ls_command = {
    .name = "ls",
    .summary = "List the recordings",
    .details = "With --json it prints {recordings}, each {task, time, bytes, sha256}.",
    .example = "sealcell recording ls",
    .run = run_ls,
};

static const struct command rm_command = {
    .name = "rm",
    .summary = "Remove recordings; the log keeps their tasks",
    .operands = "TASK...",
    .fewest_operands = 1,
    .max_operands = SIZE_MAX,
    .example = "sealcell recording rm t-5f0c1e9a7b3d2c48",
    .run = run_rm,
};

const struct command recording_command = {
    .name = "recording",
    .summary = "List and remove what 'run --record' keeps",
    .example = "sealcell recording ls",
    .subcommands = (const struct command *const[]){&ls_command, &rm_command, NULL},
};
