#include "runtime/task/withholding.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"
#include "compiler/plan/input.h"
#include "compiler/policy/text.h"
#include "compiler/policy/workspace_rules.h"
#include "runtime/project/view/git_dirs.h"

enum {
    MAX_NAMED_IN_A_NOTE = 5
};

struct input_rules withholding_rules(const struct task *task)
{
    return (struct input_rules){&task->plan->withheld,
                                task->request->replay ? NULL : task->plan->policy};
}

static bool may_lie_in(const char *denied, const char *dir)
{
    struct stat status;
    return path_is_within(denied, dir) ||
           (stat(denied, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink > 1);
}

/* A mount cannot hide a file in the live folder: it goes when the host renames over the file. */
static bool must_hide_live_input(const struct task *task)
{
    const struct input_rules rules = withholding_rules(task);
    const char *path = task->plan->input.path;
    /* Landlock's rights on a layer would extend to the sockets and pipes in the live folder. */
    if (task->plan->has_layer)
        return true;
    LIST_EACH (denied, *rules.denied)
        if (may_lie_in(*denied, path))
            return true;
    if (rules.policy && workspace_rule_first(rules.policy, WORKSPACE_DENY))
        return true;
    AUTO_GIT_TREES struct git_trees git;
    AUTO_PATH_FILTER struct path_filter filter;
    AUTO_FD int dir = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    git_trees_open_on_host(&git, path);
    path_filter_begin(&filter, rules.policy, &git);
    return path_filter_survey(&filter, dir, NULL) != 0;
}

static void take_snapshot(struct task *task)
{
    input_snapshot_take(task->arena, task->journal.state_dir, task->plan->input.path,
                        withholding_rules(task), task->signals, &task->snapshot);
    /* Without mounts, nothing keeps the task from changing the copy's modes and times. */
    task->snapshot.is_single_use = task->request->replay || !task->plan->target.rootfs;
}

int withholding_choose_input(struct task *task, struct sandbox_spec *spec, struct error *err)
{
    const struct plan *plan = task->plan;
    /* A named workspace takes a copy, which becomes its seed. */
    bool wants_overlay = plan->target.idmap && !task->request->workspace;
    if (!plan->input.path)
        return 0;
    if (wants_overlay) {
        take_snapshot(task);
        spec->lower = task->snapshot.tree;
        spec->lower_is_input = task->snapshot.tree != NULL;
    }
    /*
     * The live folder would show a secret that is added later. It is shown only where a copy cannot
     * take its place: without mounts, the folder's own path could not lead to the copy.
     */
    task->input_shown = "live";
    if (!task->snapshot.tree && !(plan->target.rootfs && plan_can_show_input_copy(plan)) &&
        !must_hide_live_input(task))
        return 0;
    if (!wants_overlay && plan_can_show_input_copy(plan))
        take_snapshot(task);
    task->input_shown = task->snapshot.tree ? "snapshot" : "none";
    struct diagnostics diags = {.arena = task->arena};
    spec->plan = plan_replace_input(plan, task->snapshot.tree, &diags);
    return spec->plan ? 0 : error_from_diagnostics(err, ERROR_CANNOT_ENFORCE, &diags);
}

void withholding_filter_request(struct task *task)
{
    const struct policy *policy = withholding_rules(task).policy;
    const struct inputs *inputs = &task->request->inputs;
    if (!policy || inputs->files.count == 0 || !workspace_rule_first(policy, WORKSPACE_DENY))
        return;
    struct request *request = arena_alloc(task->arena, sizeof *request);
    *request = *task->request;
    memset(&request->inputs.files, 0, sizeof request->inputs.files);
    LIST_EACH (file, inputs->files) {
        if (workspace_rule_covering(policy, WORKSPACE_DENY, file->path))
            LIST_PUSH(task->arena, task->withheld, {file->path, WITHHELD_DENIED});
        else
            LIST_PUSH(task->arena, request->inputs.files, *file);
    }
    task->request = request;
}

/* An earlier task may have been denied a file that this one has, and git must see its changes. */
static void unmark_files_of_checkpoint(const struct task *task, struct git_trees *git)
{
    LIST_EACH (entry, task->outputs.folder.base.entries)
        if (text_equal(path_basename(entry->path), ".git"))
            git_trees_unmark_present(git, entry->path);
}

int withholding_tell_git(struct task *task, struct error *err)
{
    struct workspace workspace;
    if (task->project ||
        (task->withheld.count == 0 && task->outputs.folder.base.entries.count == 0))
        return 0;
    if (task->backend->open_workspace(task->sandbox, &workspace, err) < 0)
        return -1;
    AUTO_GIT_TREES struct git_trees git;
    git_trees_open(&git, workspace.dir);
    unmark_files_of_checkpoint(task, &git);
    LIST_EACH (withheld, task->withheld)
        withheld->is_tracked = git_trees_mark(&git, withheld->path);
    input_act_as_task(&workspace, true);
    int result = git_trees_save(&git, err);
    input_act_as_task(&workspace, false);
    return result;
}

void withholding_report(const struct task *task, json_t *result)
{
    static const char *const reasons[] = {[WITHHELD_DENIED] = "denied",
                                          [WITHHELD_UNTRACKED] = "untracked",
                                          [WITHHELD_HARD_LINK] = "hard_link",
                                          [WITHHELD_UNSEARCHABLE] = "unsearchable"};
    json_t *listed = json_array();
    size_t bytes = 0;
    LIST_EACH (withheld, task->withheld)
        if (json_array_size(listed) < MAX_LISTED_SKIPS &&
            (bytes += strlen(withheld->path)) <= MAX_LISTED_BYTES)
            json_array_append_new(
                listed, json_pack("{s:o, s:s, s:b}", "path", json_text(withheld->path), "reason",
                                  reasons[withheld->reason], "tracked", withheld->is_tracked));
    size_t unlisted = task->withheld.count - json_array_size(listed);
    if (unlisted > 0)
        json_object_set_new(result, "withheld_unlisted", json_integer((json_int_t)unlisted));
    json_object_set_new(result, "withheld", listed);
}

static const char *name_some(struct arena *arena, string_list paths)
{
    AUTO_BUFFER struct buffer text = {0};
    for (size_t i = 0; i < paths.count && i < MAX_NAMED_IN_A_NOTE; i++)
        buffer_printf(&text, "%s'%.200s'", i ? ", " : "", paths.items[i]);
    if (paths.count > MAX_NAMED_IN_A_NOTE)
        buffer_printf(&text, " and %zu more", paths.count - MAX_NAMED_IN_A_NOTE);
    return arena_strdup(arena, text.data);
}

string_list withholding_notes(struct arena *arena, const struct task *task)
{
    string_list notes = {0}, untracked = {0}, tracked = {0};
    LIST_EACH (withheld, task->withheld) {
        if (withheld->reason == WITHHELD_UNTRACKED)
            LIST_PUSH(arena, untracked, withheld->path);
        else if (withheld->is_tracked)
            LIST_PUSH(arena, tracked, withheld->path);
    }
    if (untracked.count > 0) {
        AUTO_BUFFER struct buffer first = {0};
        policy_append_string(&first, untracked.items[0]);
        LIST_PUSH(arena, notes,
                  arena_printf(arena,
                               "withheld from the %s, as untracked secrets: %s; to let one in, "
                               "add to the policy: filesystem { allow workspace %s }",
                               task->project ? "task" : "input", name_some(arena, untracked),
                               first.data));
    }
    if (tracked.count > 0)
        LIST_PUSH(arena, notes,
                  arena_printf(arena,
                               "withheld, but tracked by git, so the task can still read it in the "
                               "history: %s",
                               name_some(arena, tracked)));
    if (text_equal(task->input_shown, "none") && task->plan->target.rootfs &&
        plan_can_show_input_copy(task->plan) && task->started_at)
        LIST_PUSH(arena, notes,
                  "$SEALCELL_INPUT was empty, because the state folder could not take a private "
                  "copy of the input; the workspace had the files");
    const char *of_git = task->project && !task->plan->target.project_git && task->started_at &&
                                 task_exit_status(task) != 0
                             ? project_git_explain_absence(arena, task->plan->project)
                             : NULL;
    if (of_git)
        LIST_PUSH(arena, notes, of_git);
    return notes;
}
