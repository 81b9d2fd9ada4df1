/* sealcell project log, diff, undo and forget */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/workspace/common.h"
#include "runtime/project/history/changes.h"
#include "runtime/project/history/history.h"
#include "runtime/project/history/undo.h"
#include "runtime/state/registry.h"
#include "runtime/state/state_dir.h"
#include "runtime/task/recovery.h"
#include "runtime/workspace/acts.h"
#include "runtime/workspace/lock.h"

#define DIR_DETAILS "DIR is the project or a folder in it, and is the current folder unless given."

enum {
    MAX_SHOWN_PATHS = 10
};

/* The folder may have been deleted, even under the shell's feet. */
static const char *resolve_what_exists(struct arena *arena, const char *given)
{
    AUTO_FREE char *resolved = realpath(given, NULL);
    const char *shell_dir = getenv("PWD");
    if (resolved)
        return arena_strdup(arena, resolved);
    if (errno != ENOENT || !*given)
        return NULL;
    if (text_equal(given, "."))
        return shell_dir && *shell_dir == '/' ? resolve_what_exists(arena, shell_dir) : NULL;
    char *path = arena_strdup(arena, given);
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
    const char *name = path_basename(path);
    const char *parent = resolve_what_exists(arena, name == path ? "." : path_parent(arena, path));
    if (!parent || text_equal(name, "."))
        return parent;
    return text_equal(name, "..") ? path_parent(arena, parent) : path_join(arena, parent, name);
}

/* A task that was killed must be dead, and its step ended, before its project is looked at. */
static int recover_tasks(const char *state_dir, struct error *err)
{
    AUTO_FD int registry = registry_open(state_dir, err);
    AUTO_JSON *recovered = json_array();
    if (registry < 0)
        return -1;
    return recovery_has_work(state_dir, registry)
               ? recovery_run(state_dir, RECOVER_ORPHANS, recovered, err)
               : 0;
}

/* A mistyped name must not stand for the project around it, so only what exists is looked above. */
static int locate(const struct invocation *invocation, struct project_store *store,
                  struct error *err)
{
    struct arena *arena = invocation->arena;
    bool is_named = invocation->operands.count > 0;
    const char *given = is_named ? invocation->operands.items[0] : ".";
    const char *state_dir, *path = resolve_what_exists(arena, given);
    struct stat status;
    if (!path) {
        error_errno(err, "cannot find '%.500s'", given);
        return error_classify(err, ERROR_INVALID_USAGE);
    }
    if (state_dir_prepare(arena, &state_dir, err) < 0 || recover_tasks(state_dir, err) < 0)
        return -1;
    const char *project = path;
    bool looks_above = !is_named || (stat(path, &status) == 0 && S_ISDIR(status.st_mode));
    while (looks_above && !text_equal(project, "/") && !project_store_exists(state_dir, project))
        project = path_parent(arena, project);
    return project_store_locate(store, arena, state_dir, text_equal(project, "/") ? path : project,
                                err);
}

static int open_to_read(const struct invocation *invocation, struct project_store *store,
                        struct error *err)
{
    if (locate(invocation, store, err) < 0 || project_store_open(store, err) < 0)
        return -1;
    AUTO_JSON *holder = workspace_live_holder(&store->files);
    if (project_store_has_open_step(store) && !holder &&
        (project_store_lock(store, NULL, err) < 0 || project_history_catch_up(store, err) < 0))
        return -1;
    return project_store_list_steps(store, err);
}

static json_t *describe_step(const struct project_step *step)
{
    static const char *const copied[] = {"changed", "added",       "modified", "deleted",
                                         "git",     "interrupted", "late",     "expires"};
    json_t *result = json_pack("{s:s, s:O*, s:O, s:O?, s:o, s:o?}", "task", step->id, "undoes",
                               json_object_get(step->before, "undoes"), "started",
                               json_object_get(step->before, "time"), "ended",
                               json_object_get(step->after, "time"), "before",
                               project_checkpoint_digest(step->before), "after",
                               step->after ? project_checkpoint_digest(step->after) : NULL);
    for (size_t i = 0; i < COUNT_OF(copied); i++)
        json_object_set(result, copied[i], json_object_get(step->after, copied[i]));
    return result;
}

static void append_counts(struct buffer *out, const json_t *counts, bool has_changed)
{
    static const char *const kinds[][2] = {
        {"added", "added"}, {"modified", "modified"}, {"deleted", "deleted"}, {"git", "in .git"}};
    size_t start = out->length;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (json_get_integer(counts, kinds[i][0]) > 0)
            buffer_printf(out, "%s%lld %s", out->length > start ? ", " : "",
                          (long long)json_get_integer(counts, kinds[i][0]), kinds[i][1]);
    if (out->length == start)
        buffer_puts(out, has_changed ? "only folders" : "none");
}

static void print_step(const json_t *step)
{
    AUTO_BUFFER struct buffer text = {0};
    if (json_is_null(json_object_get(step, "ended")))
        buffer_puts(&text, "still running");
    else
        append_counts(&text, step, json_is_true(json_object_get(step, "changed")));
    if (json_object_get(step, "undoes"))
        buffer_printf(&text, " (undo of %s)", cli_field(step, "undoes"));
    if (json_is_true(json_object_get(step, "interrupted")))
        buffer_puts(&text, " (interrupted)");
    cli_print_line(stdout, "%-18s %-20s %s", cli_field(step, "task"), cli_field(step, "started"),
                   text.data);
}

static int run_log(const struct invocation *invocation)
{
    AUTO_PROJECT_STORE struct project_store store = PROJECT_STORE_NONE;
    struct error err;
    if (open_to_read(invocation, &store, &err) < 0)
        return cli_fail(invocation, &err);
    json_t *steps = json_array();
    if (!invocation->json)
        printf("%-18s %-20s %s\n", "TASK", "STARTED", "CHANGES");
    LIST_EACH (step, store.steps) {
        json_t *described = describe_step(step);
        if (!invocation->json)
            print_step(described);
        json_array_append_new(steps, described);
    }
    return workspace_cli_reply(
        invocation, json_pack("{s:s, s:o}", "project", store.files.project, "tasks", steps));
}

static int run_diff(const struct invocation *invocation)
{
    AUTO_PROJECT_STORE struct project_store store = PROJECT_STORE_NONE;
    const char *id = option_value(invocation, "task");
    const struct project_step *step;
    struct error err;
    if (open_to_read(invocation, &store, &err) < 0 ||
        !(step = project_choose_step(&store, id, &err)))
        return cli_fail(invocation, &err);
    if (!id && !invocation->json && step != &store.steps.items[store.steps.count - 1])
        cli_print_line(
            stderr, "sealcell: these are the changes of %s; later tasks have made none%s", step->id,
            project_store_has_open_step(&store) ? " or are still running" : "");
    /* Only an undo's checkpoints hold secrets: those that it removed or put back. */
    AUTO_LEFT_OUT_JUDGE struct left_out_judge judge;
    left_out_begin(&judge, store.files.project, store.settings, (struct left_out_rules){0});
    const struct patch_request request = {
        project_step_start(&store, step), step->number + 1,
        option_value(invocation, "include-ignored") != NULL,
        json_object_get(step->before, "undoes") ? left_out_has_secret_name : NULL, &judge};
    return workspace_cli_show_patch(invocation, &store.files, request);
}

static const char *explain_reason(const char *reason)
{
    static const char *const words[][2] = {
        {"hidden", "a hidden secret"},
        {"secret_name", "named like a secret"},
        {"cache", "a cache, which the checkpoint left out"},
        {"special_file", "a socket, pipe or device"},
        {"mount", "another file system"},
        {"too_deep", "nested too deeply"},
        {"too_many", "too many files"},
        {"too_large", "too large for a checkpoint, so --force loses it"},
        {"other_worktree", "the work of another worktree"},
        {"not_empty", "a folder that holds what undo may not remove"},
    };
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (text_equal(reason, words[i][0]))
            return words[i][1];
    return reason;
}

static void print_paths(struct arena *arena, const json_t *report, const char *name)
{
    const json_t *list = json_object_get(report, name);
    size_t count = json_array_size(list) +
                   (size_t)json_get_integer(report, arena_printf(arena, "%s_unlisted", name));
    for (size_t i = 0; i < json_array_size(list) && i < MAX_SHOWN_PATHS; i++) {
        AUTO_BUFFER struct buffer path = {0};
        json_bytes_decode(json_object_get(json_array_get(list, i), "path"), &path);
        cli_print_line(stderr, "  %s (%s)", buffer_text(&path),
                       explain_reason(cli_field(json_array_get(list, i), "reason")));
    }
    if (count > MAX_SHOWN_PATHS)
        cli_print_line(stderr, "  and %zu more", count - MAX_SHOWN_PATHS);
}

static void print_undo(struct arena *arena, const json_t *report, bool was_stopped,
                       bool is_of_git_folder)
{
    const char *undone = cli_field(report, "undone");
    AUTO_BUFFER struct buffer counts = {0};
    if (was_stopped) {
        cli_print_line(
            stderr, "sealcell: nothing was undone, because these have changed since %s:", undone);
        print_paths(arena, report, "conflicts");
        cli_print_line(stderr, "sealcell: --force undoes it anyway, and can itself be undone");
        return;
    }
    append_counts(&counts, json_object_get(report, "changes"), true);
    if (json_object_get(report, "undo")) {
        cli_print_line(stdout, "undid %s: %s", undone, counts.data);
        cli_print_line(stdout, "to take that back, run 'sealcell project undo%s' again",
                       is_of_git_folder ? " .git" : "");
    } else {
        cli_print_line(stdout, "there is nothing of %s to undo", undone);
    }
    fflush(stdout);
    if (json_array_size(json_object_get(report, "secrets_removed")) > 0) {
        cli_print_line(stderr, "sealcell: these may be your own, and are now only in the history:");
        print_paths(arena, report, "secrets_removed");
    }
    if (json_array_size(json_object_get(report, "not_undone")) > 0) {
        cli_print_line(stderr, "sealcell: these were not put back as they were:");
        print_paths(arena, report, "not_undone");
    }
}

static int run_undo(const struct invocation *invocation)
{
    AUTO_PROJECT_STORE struct project_store store = PROJECT_STORE_NONE;
    AUTO_JSON *report = json_object();
    bool forces = option_value(invocation, "force") != NULL;
    struct error err;
    if (locate(invocation, &store, &err) < 0 || project_store_lock(&store, NULL, &err) < 0 ||
        project_undo(&store, option_value(invocation, "task"), forces, report, &err) < 0)
        return cli_fail(invocation, &err);
    bool was_stopped = !forces && json_array_size(json_object_get(report, "conflicts")) > 0;
    json_object_set_new(report, "project", json_string(store.files.project));
    if (invocation->json)
        cli_print_json(report);
    else
        print_undo(invocation->arena, report, was_stopped, project_store_is_of_git_folder(&store));
    return was_stopped ? EXIT_NO : EXIT_YES;
}

static int forget(struct project_store *store, struct error *err)
{
    if (project_store_lock(store, NULL, err) < 0 && err->code != ERROR_WORKSPACE_DAMAGED)
        return -1;
    return workspace_remove(&store->files, REMOVED_BY_COMMAND, err);
}

static int forget_git_folder(const struct project_store *project, struct error *err)
{
    AUTO_PROJECT_STORE struct project_store store = PROJECT_STORE_NONE;
    struct arena *arena = project->files.arena;
    const char *state_dir = project->files.state_dir;
    const char *known_as = path_join(arena, project->known_as, ".git");
    if (!project_store_exists(state_dir, known_as))
        return 0;
    return project_store_locate(&store, arena, state_dir, known_as, err) < 0 ? -1
                                                                             : forget(&store, err);
}

static int run_forget(const struct invocation *invocation)
{
    AUTO_PROJECT_STORE struct project_store store = PROJECT_STORE_NONE;
    struct error err;
    if (locate(invocation, &store, &err) < 0)
        return cli_fail(invocation, &err);
    /* Finishes any removal that was interrupted, which may have been this project's. */
    workspace_store_sweep(&store.files, &(struct error){0});
    if (forget(&store, &err) < 0 || forget_git_folder(&store, &err) < 0)
        return cli_fail(invocation, &err);
    if (!invocation->json)
        cli_print_line(stdout, "removed the history of %s", store.files.project);
    return workspace_cli_reply(invocation, json_pack("{s:s}", "project", store.files.project));
}

static const struct command log_command = {
    .name = "log",
    .summary = "List a project's tasks and undos, and count what each changed",
    .operands = "[DIR]",
    .max_operands = 1,
    .details = DIR_DETAILS,
    .example = "sealcell project log",
    .run = run_log,
};

static const struct command diff_command = {
    .name = "diff",
    .summary = "Print what the last task changed, as a patch",
    .operands = "[DIR]",
    .max_operands = 1,
    .details = DIR_DETAILS " Tasks that changed nothing are passed over.",
    .example = "sealcell project diff",
    .options = (const struct option_spec[]){{"task", "TASK", "show this task or undo instead"},
                                            {"include-ignored", NULL,
                                             "also cover the files that git ignores"},
                                            {0}},
    .run = run_diff,
};

static const struct command undo_command = {
    .name = "undo",
    .summary = "Put back what the last task or undo changed",
    .operands = "[DIR]",
    .max_operands = 1,
    .details = DIR_DETAILS " If a file that the task changed has been edited since, nothing is "
                           "undone, and the status is 1.",
    .example = "sealcell project undo",
    .options = (const struct option_spec[]){{"task", "TASK", "undo this task or undo instead"},
                                            {"force", NULL,
                                             "also replace the files that were edited since"},
                                            {0}},
    .run = run_undo,
};

static const struct command forget_command = {
    .name = "forget",
    .summary = "Remove a project's checkpoints, and leave its files alone",
    .operands = "[DIR]",
    .max_operands = 1,
    .details = DIR_DETAILS,
    .example = "sealcell project forget ./app",
    .run = run_forget,
};

const struct command project_command = {
    .name = "project",
    .summary = "Show and undo what tasks changed in a folder that 'run --project' gave them",
    .example = "sealcell project undo",
    .subcommands = (const struct command *const[]){&log_command, &diff_command, &undo_command,
                                                   &forget_command, NULL},
};
