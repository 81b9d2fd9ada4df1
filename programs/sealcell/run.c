/* sealcell run */
#include "programs/sealcell/run.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "audit/receipt/make.h"
#include "base/fs/fd.h"
#include "base/fs/text_file.h"
#include "base/text.h"
#include "compiler/compile.h"
#include "compiler/explain/program.h"
#include "compiler/plan/readonly.h"
#include "policy-lang/profiles.h"
#include "programs/sealcell/audit/ship.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/cli/output.h"
#include "programs/sealcell/run_files.h"
#include "programs/sealcell/run_home.h"
#include "programs/sealcell/run_lifeline.h"
#include "programs/sealcell/run_publish.h"
#include "programs/sealcell/run_summary.h"
#include "runtime/egress/records.h"
#include "runtime/files/unpack.h"
#include "runtime/image/store.h"
#include "runtime/task/task.h"

/* --output is where artifacts go. */
static const char *limit_flag(enum limit_id id)
{
    return id == LIMIT_OUTPUT ? "output-limit" : limit_kinds[id].name;
}

const struct option_spec *run_limit_options(struct arena *arena)
{
    struct option_spec *options = arena_alloc(arena, (LIMIT_COUNT + 1) * sizeof *options);
    for (enum limit_id id = 0; id < LIMIT_COUNT; id++)
        options[id] =
            (struct option_spec){limit_flag(id), limit_kinds[id].example,
                                 arena_printf(arena, "narrow the %s", limit_kinds[id].summary)};
    return options;
}

int run_read_request(const struct invocation *invocation, struct buffer *text,
                     struct request *request, struct error *err)
{
    const char *path = option_value(invocation, "request");
    bool from_stdin = text_equal(path, "-");
    if (invocation->operands.count > 0)
        return error_coded(err, ERROR_INVALID_USAGE, "give a command or --request, not both");
    if (from_stdin ? fd_read_named(STDIN_FILENO, "the request", MAX_REQUEST_SIZE, text, err) < 0
                   : file_read(AT_FDCWD, path, MAX_REQUEST_SIZE, text, err) < 0)
        return error_classify(err, ERROR_INVALID_REQUEST);
    text_file_decode(text);
    return request_parse(invocation->arena, from_stdin ? "request" : path, buffer_text(text),
                         text->length, request, err);
}

static int request_from_operands(const struct invocation *invocation, struct request *request,
                                 struct error *err)
{
    if (invocation->operands.count == 0)
        return error_coded(err, ERROR_INVALID_USAGE, "there is no command to run; for example: %s",
                           invocation->command->example);
    *request = (struct request){.cwd = ""};
    request->argv =
        arena_alloc(invocation->arena, (invocation->operands.count + 1) * sizeof(char *));
    for (size_t i = 0; i < invocation->operands.count; i++)
        request->argv[i] = arena_strdup(invocation->arena, invocation->operands.items[i]);
    return 0;
}

int run_apply_labels(const struct invocation *invocation, struct request *request,
                     struct error *err)
{
    string_list labels = option_values(invocation, "label");
    LIST_EACH (label, labels) {
        if (labels_add_text(invocation->arena, &request->labels, *label, err) < 0) {
            error_context(err, "--label");
            return error_classify(err, ERROR_INVALID_USAGE);
        }
    }
    return 0;
}

int run_apply_flags(const struct invocation *invocation, struct request *request, struct error *err)
{
    const char *task_id = option_value(invocation, "task-id");
    if (task_id && request->task_id)
        return error_set(err, "--task-id: the request has a task_id already");
    if (task_id && request_check_task_id(task_id, err) < 0)
        return error_context(err, "--task-id");
    request->task_id = task_id ? task_id : request->task_id;
    request->forgoes_network |= option_value(invocation, "no-network") != NULL;
    request->traces = option_value(invocation, "trace") != NULL;
    request->captures = invocation->json;
    inputs_choose(&request->inputs, option_value(invocation, "input"));
    for (enum limit_id id = 0; id < LIMIT_COUNT; id++) {
        const char *text = option_value(invocation, limit_flag(id));
        uint64_t value;
        if (!text)
            continue;
        if (limit_parse(id, text, &value, err) < 0)
            return error_context(err, "--%s", limit_flag(id));
        request_narrow(request, id, value);
    }
    if (run_apply_labels(invocation, request, err) < 0 ||
        run_publish_apply_flags(invocation, request, err) < 0 ||
        run_files_apply_flags(invocation, request, err) < 0)
        return -1;
    return run_home_apply_flag(invocation, request, err);
}

int run_make_request(const struct invocation *invocation, struct request *request,
                     struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    if ((option_value(invocation, "request") ? run_read_request(invocation, &text, request, err)
                                             : request_from_operands(invocation, request, err)) < 0)
        return -1;
    return run_apply_flags(invocation, request, err) < 0 ? error_classify(err, ERROR_INVALID_USAGE)
                                                         : 0;
}

const struct policy *run_load_policy_with(const struct invocation *invocation, const char *lines,
                                          const char *image, struct diagnostics *diags,
                                          struct error *err)
{
    const char *name = option_value(invocation, "policy");
    string_list with = option_values(invocation, "with");
    if (lines)
        LIST_PUSH(invocation->arena, with, lines);
    run_publish_add_lines(invocation, &with);
    run_home_add_lines(invocation, &with);
    const struct policy *policy =
        policy_load(invocation->arena, name ? name : DEFAULT_PROFILE, &with, diags);
    if (!policy) {
        error_from_diagnostics(err, ERROR_INVALID_POLICY, diags);
        return NULL;
    }
    const char *pinned = option_value(invocation, "policy-sha256");
    if (pinned && !text_equal(pinned, policy->sha256)) {
        error_coded(err, ERROR_POLICY_CHANGED,
                    "the policy %.300s has changed: its sha256 is %s, not %.80s", policy->name,
                    policy->sha256, pinned);
        return NULL;
    }
    policy = image_choose(invocation->arena, policy, image, diags);
    if (!policy)
        error_from_diagnostics(err, ERROR_WIDENS_POLICY, diags);
    return run_home_choose(invocation, policy);
}

const struct policy *run_load_policy(const struct invocation *invocation, struct diagnostics *diags,
                                     struct error *err)
{
    return run_load_policy_with(invocation, NULL, option_value(invocation, "image"), diags, err);
}

static int compile(const struct invocation *invocation, const struct request *request,
                   struct compiled *compiled, struct diagnostics *diags, struct error *err)
{
    const struct policy *policy = run_load_policy(invocation, diags, err);
    if (!policy)
        return -1;
    return compile_request(invocation->arena, policy, option_value(invocation, "backend"), request,
                           compiled, diags, err);
}

static void print_denial(const json_t *denial)
{
    const char *access = json_get_string(denial, "access");
    const char *line = json_get_string(denial, "allow_with");
    int64_t count = json_get_integer(denial, "count");
    bool is_file = text_equal(json_get_string(denial, "kind"), "file");
    if (is_file && !access)
        cli_print_line(stderr, "sealcell: denied %" PRId64 " more, past the cap of %d files", count,
                       MAX_TRACED_FILES);
    else
        cli_print_line(stderr, "sealcell: denied %s %s (%" PRId64 " time%s)%s%s",
                       access ? access : cli_field(denial, "kind"), cli_field(denial, "name"),
                       count, count == 1 ? "" : "s",
                       line      ? "; to allow it, add: "
                       : is_file ? "; no line can allow it"
                                 : "",
                       line ? line : "");
}

static void print_trace(const struct task *task)
{
    const json_t *denials = json_object_get(task->observed, "denials");
    for (size_t i = 0; i < json_array_size(denials); i++)
        print_denial(json_array_get(denials, i));
    if (task->trace.is_partial)
        cli_print_line(stderr,
                       "sealcell: the trace is not whole: a process could not be inspected");
    else if (task->started_at && json_array_size(denials) == 0)
        cli_print_line(stderr, "sealcell: no file or syscall was denied");
}

static void print_uncovered(const struct task *task)
{
    const json_t *paths = json_object_get(task->observed, "uncovered");
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const json_t *entry = json_array_get(paths, i);
        const char *path = json_get_string(entry, "path");
        if (json_is_true(json_object_get(entry, "covered_again")))
            cli_print_line(stderr,
                           "sealcell: the %s path %s was replaced while the task ran, and "
                           "was in its reach until it was covered again",
                           plan_is_readonly_path(task->plan, path) ? "read-only" : "denied", path);
    }
}

void run_print_notes(const struct task *task)
{
    const struct streams *streams = &task->streams;
    const char *venv = NULL;
    bool is_worth_telling = task_exit_status(task) != 0 || task->report.killed_background ||
                            json_object_get(task->observed, "replies_altered") ||
                            program_venv_rules(task->plan, false, &venv);
    const char *hint = is_worth_telling ? task_hint(task) : NULL;
    struct error err;
    if (streams->truncated)
        cli_print_line(stderr, "sealcell: output was cut after %" PRIu64 " of %" PRIu64 " bytes",
                       streams->limit, streams->total);
    if (json_object_get(task->observed, "output_incomplete"))
        cli_print_line(stderr, "sealcell: the guest was lost while its output was waiting to be "
                               "read, so the last of it may be missing");
    if (task->request->traces)
        print_trace(task);
    print_uncovered(task);
    string_list of_egress =
        egress_records_notes(task->arena, task->observed, task_exit_status(task) != 0);
    LIST_EACH (note, of_egress)
        cli_print_line(stderr, "sealcell: %s", *note);
    run_files_print_notes(task);
    if (task_failure(task, &err))
        cli_print_line(stderr, "sealcell: %s", err.message);
    if (hint)
        cli_print_line(stderr, "sealcell: %s", hint);
    run_summary_print(task, hint);
}

static json_t *make_receipt(const struct task *task, struct error *err)
{
    const struct receipt_request request = {task->journal.tenant, task->id};
    AUTO_STORE struct store store = {0};
    AUTO_BUFFER struct buffer file = {0};
    AUTO_RECEIPT_VERDICT struct receipt_verdict verdict = {0};
    if (store_open_for_reading(&store, task->journal.state_dir, err) < 0 ||
        receipt_make(&store, &request, &file, &verdict, err) < 0)
        return NULL;
    json_t *receipt = json_loadb(file.data, file.length, JSON_ALLOW_NUL, NULL);
    if (!receipt)
        error_set(err, "it is not JSON");
    return receipt;
}

static int print_result_with_receipt(const struct task *task)
{
    struct error err;
    AUTO_JSON *result = task_result(task);
    json_t *receipt = make_receipt(task, &err);
    bool is_only_failure = !receipt && !json_object_get(result, "error");
    json_object_set_new(result, "receipt", receipt ? receipt : json_null());
    if (is_only_failure) {
        error_context(&err, "the task ran, but its receipt cannot be made");
        error_classify(&err, ERROR_AUDIT_UNAVAILABLE);
        json_object_set_new(result, "error", json_from_error(&err));
    }
    task_print_with_output(task, result, stdout);
    return is_only_failure ? EXIT_REFUSED : task_exit_status(task);
}

static int run_compiled(const struct invocation *invocation, const struct compiled *compiled,
                        const struct request *request)
{
    struct task task;
    struct error err;
    int status;
    if (task_run(&task, invocation->arena, compiled, request, &err) < 0) {
        status = cli_fail(invocation, &err);
    } else if (option_value(invocation, "receipt")) {
        status = print_result_with_receipt(&task);
    } else {
        if (invocation->json)
            task_print_result(&task, stdout);
        else
            run_print_notes(&task);
        status = task_exit_status(&task);
    }
    task_free(&task);
    return status;
}

static int run(const struct invocation *given)
{
    struct invocation invocation = *given;
    invocation.json |= option_value(given, "request") || option_value(given, "receipt");
    struct diagnostics diags = {.arena = invocation.arena};
    struct request request;
    struct compiled compiled = {0};
    struct error err;
    bool is_ready = run_lifeline_watch(&invocation, &err) == 0 &&
                    run_make_request(&invocation, &request, &err) == 0 &&
                    compile(&invocation, &request, &compiled, &diags, &err) == 0;
    int status = is_ready ? run_compiled(&invocation, &compiled, &request)
                          : cli_fail_with_diagnostics(&invocation, &err, &diags);
    compiled_leave(&compiled);
    if (is_ready)
        audit_ship_in_background(invocation.arena);
    return status;
}

const struct command run_command = {
    .name = "run",
    .summary = "Run a command in a sandbox",
    .operands = "-- COMMAND [ARG]...",
    .max_operands = SIZE_MAX,
    .operands_end_options = true,
    .details =
        "Exits with the task's status, or 128 + its signal; 124 on a time limit; 125 if sealcell\n"
        "refused or failed; 126 and 127 as a shell does; 123 if cleanup could not be proved.",
    .example = "sealcell run --input ./project --wall 5m -- make test",
    .options =
        (const struct option_spec[]){
            RUN_SANDBOX_OPTIONS,
            {"publish", "[HOST_PORT:]PORT",
             "forward this loopback port, for you alone unless ',shared' follows; may be repeated",
             .repeatable = true},
            {"home", "DIR", "use this folder as $HOME, and keep it for later tasks"},
            {"trace", NULL, "list the files that it was denied, and the lines that allow them"},
            {"record", NULL, "keep its inputs, output and HTTP traffic, for 'sealcell replay'"},
            {"record-limit", "1GiB", "the most that the recording may hold"},
            {"request", "FILE|-", "read a JSON request instead of a command; implies --json"},
            {"receipt", NULL, "add the task's receipt to its result; implies --json"},
            {"task-id", "ID", "name the task; an id is used only once"},
            {"lifeline", "FD", "cancel the task once this pipe or socket has data, or is closed"},
            {0},
        },
    .more_options = run_limit_options,
    .foreign_options =
        (const struct foreign_option[]){
            {"timeout", "use --wall, as in: --wall 30s"},
            {"env", "the policy sets variables: --with 'env { set \"NAME\" \"VALUE\" }'; so does a "
                    "request's 'env'"},
            {"cwd", "give a request a 'cwd', or run: sh -c 'cd DIR && COMMAND'"},
            {"volume", "use --input for a copy, or --with 'filesystem { read \"/PATH\" }'"},
            {"network", "the policy names hosts: --with 'network { allow \"HOST\" port 443 }'"},
            {0},
        },
    .failure_status = EXIT_REFUSED,
    .run = run,
};
