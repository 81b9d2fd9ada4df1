/* `sealcell audit erase`. */
#include "audit/maintain/erase.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "audit/maintain/exclusion.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/text.h"
#include "programs/sealcell/audit/audit.h"
#include "programs/sealcell/audit/ship.h"
#include "programs/sealcell/cli/output.h"
#include "programs/sealcell/cli/tenant_flag.h"
#include "runtime/erase/task_files.h"
#include "runtime/erase/unfinished.h"
#include "runtime/state/state_dir.h"

enum {
    DEFAULT_WAIT_SECONDS = 30,
    MAX_WAIT_DIGITS = 5
};

struct erase_job {
    struct arena *arena;
    struct erase_request request;
    uint64_t wait_ms;
    struct audit_log *log;
    struct erase_plan plan;
    json_t *erasures, *removed;
};

static int read_job(const struct invocation *invocation, struct erase_job *job, struct error *err)
{
    struct erase_request *request = &job->request;
    const char *reason = option_value(invocation, "reason");
    const char *wait = option_value(invocation, "wait");
    if (!reason || !reason[strspn(reason, " \t\r\n")])
        return error_set(err, "say why with --reason TEXT; it is signed, and stays in the log");
    if (strlen(reason) > MAX_ERASURE_REASON || !utf8_is_valid(reason, strlen(reason)))
        return error_set(err, "--reason must be UTF-8 text of at most %d bytes",
                         MAX_ERASURE_REASON);
    if (wait && (!*wait || wait[strspn(wait, "0123456789")] || strlen(wait) > MAX_WAIT_DIGITS))
        return error_set(err, "--wait: '%s' is not a number of seconds below 100000", wait);
    job->wait_ms = (wait ? strtoull(wait, NULL, 10) : DEFAULT_WAIT_SECONDS) * 1000;
    request->reason = reason;
    request->task = invocation->operands.items[0];
    request->archives = option_values(invocation, "archive");
    if (!(request->tenant = read_tenant_flag(invocation, err)))
        return -1;
    return state_dir_path(invocation->arena, &request->state_dir, err);
}

/* Also covers the archives of an interrupted attempt. One that has been moved is named as left. */
static int make_plan(struct erase_job *job, string_list earlier_archives, struct error *err)
{
    string_list archives = {0}, missing = {0};
    LIST_EACH (path, job->request.archives)
        LIST_PUSH(job->arena, archives, *path);
    LIST_EACH (path, earlier_archives) {
        if (access(*path, F_OK) < 0 && errno == ENOENT)
            LIST_PUSH(job->arena, missing, *path);
        else
            LIST_PUSH(job->arena, archives, *path);
    }
    job->request.archives = archives;
    if (erase_plan_make(&job->request, &job->plan, err) < 0)
        return -1;
    LIST_EACH (path, missing)
        erase_plan_leave(&job->plan, "archive", *path);
    return 0;
}

static int erase(struct erase_job *job, struct error *err)
{
    const struct erase_request *request = &job->request;
    struct unfinished_erasure note = {request->tenant, request->task};
    AUTO_FD int lock = maintenance_lock(request->state_dir, LOCK_EX, err);
    if (lock < 0)
        return -1;
    bool is_resumed = unfinished_erasure_read(job->arena, request->state_dir, &note);
    if (make_plan(job, note.archives, err) < 0)
        return -1;
    note.archives = (string_list){0};
    LIST_EACH (archive, job->plan.archives)
        LIST_PUSH(job->arena, note.archives, archive->path);
    struct erased_tasks tasks = {request->state_dir, request->tenant, job->plan.tasks};
    if (task_files_check_unused(&tasks, err) < 0 ||
        task_files_mark_projects(&tasks, job->plan.projects, err) < 0 ||
        unfinished_erasure_write(request->state_dir, &note, err) < 0)
        return -1;
    if (audit_erase(job->log, &job->plan, job->erasures, err) < 0) {
        if (!is_resumed && !job->plan.has_begun)
            unfinished_erasure_remove(request->state_dir, &note, &(struct error){0});
        return -1;
    }
    tasks.deadline_ms = clock_now_ms() + job->wait_ms;
    if (task_files_erase(&tasks, job->removed, err) < 0 ||
        audit_log_wipe(job->log, job->wait_ms, err) < 0) {
        error_context(err, "the records are erased, but their text is not yet off the disk");
        return error_remedy(err, "run the command again to finish");
    }
    return unfinished_erasure_remove(request->state_dir, &note, err);
}

static void print_left(const json_t *item)
{
    static const struct {
        const char *kind, *noun, *advice;
    } kinds[] = {
        {"archive", "the archive", "erase again with --archive"},
        {"fork", "the forked cell", "it may have the same labels; erase it by its own id"},
        {"workspace", "the workspace", "'sealcell workspace rm' removes it"},
        {"project", "the history of the project", "'sealcell project forget' removes it"},
        {"policy", "the policy", "other tasks ran under it"},
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (text_equal(kinds[i].kind, json_get_string(item, "kind")))
            cli_print_line(stdout, "Left %s %s: %s.", kinds[i].noun, json_get_string(item, "name"),
                           kinds[i].advice);
}

static void print_text(const struct erase_job *job)
{
    size_t i = 0;
    const json_t *item = NULL;
    json_array_foreach (job->erasures, i, item) {
        const char *archive = json_get_string(item, "archive");
        int64_t stubs = json_get_integer(item, "stubs");
        cli_print_line(
            stdout, "Erased %" PRId64 " record%s of task %s%s from %s; record %" PRId64 " says so.",
            stubs, stubs == 1 ? "" : "s", json_get_string(item, "task"),
            json_get_string(item, "snapshot") ? ", and its policy," : "",
            archive ? archive : "the log", json_get_integer(item, "record"));
    }
    if (json_array_size(job->erasures) == 0)
        cli_print_line(stdout, "No record of task %s is left to erase here.", job->request.task);
    json_array_foreach (job->removed, i, item)
        cli_print_line(stdout, "Removed the %s of %s.",
                       text_equal(json_get_string(item, "kind"), "spool")
                           ? "stored result and output"
                           : "recording",
                       json_get_string(item, "name"));
    json_array_foreach (job->plan.left, i, item)
        print_left(item);
    puts("Backups, exports, receipts and feeds that were made before still have the text.");
}

static int run_erase(const struct invocation *invocation)
{
    AUTO_JSON *caller = json_pack("{s:I}", "uid", (json_int_t)getuid());
    AUTO_JSON *reply = json_pack("{s:[], s:[]}", "erasures", "removed");
    struct erase_job job = {.arena = invocation->arena,
                            .request.caller = caller,
                            .erasures = json_object_get(reply, "erasures"),
                            .removed = json_object_get(reply, "removed")};
    struct error err;
    if (read_job(invocation, &job, &err) < 0) {
        error_classify(&err, ERROR_INVALID_USAGE);
        return cli_fail(invocation, &err);
    }
    bool is_done = audit_open_log(invocation, &job.log, &err) == 0 && erase(&job, &err) == 0;
    audit_log_close(job.log);
    if (json_array_size(job.erasures) > 0)
        audit_ship_in_background(invocation->arena);
    int status = is_done ? EXIT_YES : cli_fail(invocation, &err);
    if (is_done && invocation->json) {
        json_object_set(reply, "left", job.plan.left);
        cli_print_json(reply);
    } else if (is_done) {
        print_text(&job);
    }
    erase_plan_free(&job.plan);
    return !is_done && err.code == ERROR_UNKNOWN_TASK ? EXIT_NO : status;
}

const struct command audit_erase_command = {
    .name = "erase",
    .summary = "Remove a task's commands, labels, paths and URLs, and sign that it was done",
    .operands = "TASK",
    .fewest_operands = 1,
    .max_operands = 1,
    .details =
        "This cannot be undone. It covers a cell's later sandboxes, a task's replays, their\n"
        "stored output and their recordings. The log keeps each record's hash, so it still\n"
        "verifies against old checkpoints. If it is interrupted, run it again.\n"
        "Exits 1 for an unknown task. With --json it prints {erasures, removed, left}.\n"
        "An erasure has record, task, stubs, archive and snapshot; the others have kind and name.",
    .example = "sealcell audit erase t-123 --reason 'erasure request 2030-114'",
    .options =
        (const struct option_spec[]){
            {"reason", "TEXT", "why; it stays in the log, so leave personal data out"},
            {"tenant", "NAME", "the task's tenant (default: default)"},
            {"archive", "FILE", "erase from this archive too; may be repeated", true},
            {"wait", "SECONDS", "how long to wait for readers of the old text (default: 30)"},
            {0},
        },
    .run = run_erase,
};
