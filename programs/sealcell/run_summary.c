#include "programs/sealcell/run_summary.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/path.h"
#include "base/text.h"
#include "compiler/policy/snapshot_read.h"
#include "compiler/policy/workspace_rules.h"
#include "programs/sealcell/cli/output.h"
#include "runtime/project/history/left_out.h"
#include "runtime/state/config_dir.h"

enum {
    MAX_NAMED = 3, /* of each kind; the log has the rest */
    MAX_SHOWN_BYTES = 100
};

struct closing_lines {
    const struct task *task;
    struct arena *arena;
    bool has_policy_line; /* one was suggested */
    bool is_cut;          /* some refusal or file was only counted */
};

static const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

/* The task chose the name, so it is quoted where it could pass for a part of the sentence. */
static const char *show_name(struct arena *arena, const char *name)
{
    if (!name)
        return "(a secret name)";
    AUTO_BUFFER struct buffer text = {0};
    size_t length = strlen(name);
    size_t start =
        length > MAX_SHOWN_BYTES ? utf8_character_start(name, length - MAX_SHOWN_BYTES) : 0;
    buffer_puts(&text, start ? "..." : "");
    text_append_shell_word(&text, name + start);
    return arena_strdup(arena, text.data);
}

static const char *path_of(struct arena *arena, const json_t *entry)
{
    return text_from_json(arena, json_object_get(entry, "path"));
}

/* "a, b, c and 4 more", where `paths` may hold fewer than `total`. */
static const char *name_some(struct arena *arena, string_list paths, int64_t total)
{
    AUTO_BUFFER struct buffer text = {0};
    int64_t named = 0;
    for (; named < (int64_t)paths.count && named < MAX_NAMED; named++)
        buffer_printf(&text, "%s%s", named ? ", " : "", show_name(arena, paths.items[named]));
    if (total > named)
        buffer_printf(&text, "%s%" PRId64 " %s", named ? " and " : "", total - named,
                      named ? "more" : "unnamed");
    return arena_strdup(arena, buffer_text(&text));
}

static bool is_for_secrecy(const json_t *left_out)
{
    const char *reason = json_get_string(left_out, "reason");
    return text_equal(reason, "hidden") || text_equal(reason, "secret_name");
}

/* The task cannot change a hidden file, and a new secret is as likely to be the user's. */
static bool is_secret(const json_t *changes, const json_t *change)
{
    size_t index;
    const json_t *entry;
    json_array_foreach (json_object_get(changes, "left_out"), index, entry)
        if (json_equal(json_object_get(entry, "path"), json_object_get(change, "path")))
            return is_for_secrecy(entry);
    return false;
}

/* Folders, whose paths end in a slash, are not counted, and are named only for lack of files. */
static const char *name_changed(struct arena *arena, const json_t *changes, const char *kind)
{
    string_list files = {0}, dirs = {0};
    int64_t secrets = 0;
    size_t index;
    const json_t *entry;
    json_array_foreach (json_object_get(changes, "paths"), index, entry) {
        const char *path = path_of(arena, entry);
        if (!text_equal(json_get_string(entry, "change"), kind) || !path ||
            path_is_in_git_dir(path))
            continue;
        if (*path && path[strlen(path) - 1] == '/')
            LIST_PUSH(arena, dirs, path);
        else if (is_secret(changes, entry))
            secrets++;
        else
            LIST_PUSH(arena, files, path);
    }
    int64_t count = json_get_integer(changes, kind);
    return count > 0 ? name_some(arena, files, count - secrets)
                     : name_some(arena, dirs, (int64_t)dirs.count);
}

/* Returns whether there was any. */
static bool print_changes(struct arena *arena, const json_t *changes)
{
    static const char *const kinds[] = {"modified", "added", "deleted"};
    AUTO_BUFFER struct buffer text = {0};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const char *names = name_changed(arena, changes, kinds[i]);
        if (*names)
            buffer_printf(&text, "%s%s %s", text.length ? "; " : "", kinds[i], names);
    }
    int64_t in_git = json_get_integer(changes, "git");
    if (in_git > 0)
        buffer_printf(&text, "%schanged %" PRId64 " file%s in .git", text.length ? "; " : "",
                      in_git, plural(in_git));
    if (text.length > 0)
        cli_print_line(stderr, "sealcell: the task %s", text.data);
    return text.length > 0;
}

/* A hidden file cannot have changed. Caches are in most projects, so they need other news. */
static void print_left_out(struct arena *arena, const json_t *changes, bool has_changes)
{
    string_list paths = {0};
    size_t index;
    const json_t *entry;
    json_array_foreach (json_object_get(changes, "left_out"), index, entry) {
        const char *reason = json_get_string(entry, "reason");
        if (!is_for_secrecy(entry) && !text_equal(reason, "special_file") &&
            (has_changes || !text_equal(reason, "cache")))
            LIST_PUSH(arena, paths, path_of(arena, entry));
    }
    int64_t total = (int64_t)paths.count + json_get_integer(changes, "left_out_unlisted");
    if (paths.count > 0)
        cli_print_line(stderr, "sealcell: undo does not cover %s", name_some(arena, paths, total));
}

static void print_moved_aside(struct closing_lines *summary, const json_t *protection)
{
    const json_t *moved = json_object_get(protection, "moved_aside");
    int64_t total = json_get_integer(protection, "moved_count"), named = 0;
    for (; named < (int64_t)json_array_size(moved) && named < MAX_NAMED; named++) {
        const json_t *entry = json_array_get(moved, (size_t)named);
        const char *allow = text_from_json(summary->arena, json_object_get(entry, "allow"));
        cli_print_line(stderr, "sealcell: moved %s aside (%s)%s%s",
                       show_name(summary->arena, path_of(summary->arena, entry)),
                       cli_field(entry, "why"), allow ? "; to allow it, add: " : "",
                       allow ? project_allow_text(summary->arena, allow) : "");
        summary->has_policy_line |= allow != NULL;
    }
    if (total > named)
        cli_print_line(stderr, "sealcell: moved %" PRId64 " more aside", total - named);
    summary->is_cut |= total > named;
    const char *folder = text_from_json(summary->arena, json_object_get(protection, "folder"));
    if (folder)
        cli_print_line(stderr, "sealcell: what was moved aside is in %s", folder);
}

static void print_dropped_settings(struct closing_lines *summary, const json_t *protection)
{
    struct arena *arena = summary->arena;
    const json_t *dropped = json_object_get(protection, "settings_dropped");
    const char *allow = json_get_string(json_array_get(dropped, 0), "allow");
    int64_t total = json_get_integer(protection, "dropped_count");
    string_list keys = {0};
    size_t index;
    const json_t *entry;
    json_array_foreach (dropped, index, entry)
        LIST_PUSH(arena, keys, json_get_string(entry, "key"));
    if (total == 0)
        return;
    cli_print_line(stderr, "sealcell: dropped the git setting%s %s%s%s", plural(total),
                   name_some(arena, keys, total), allow ? "; to allow any, add: " : "",
                   allow ? project_allow_text(arena, allow) : "");
    summary->has_policy_line |= allow != NULL;
    summary->is_cut |= total > MAX_NAMED;
}

static void print_new_secrets(struct closing_lines *summary, const json_t *protection)
{
    int64_t total = json_get_integer(protection, "new_secrets_count");
    string_list paths = {0};
    size_t index;
    const json_t *entry;
    json_array_foreach (json_object_get(protection, "new_secrets"), index, entry)
        LIST_PUSH(summary->arena, paths, path_of(summary->arena, entry));
    if (total > 0)
        cli_print_line(stderr,
                       "sealcell: %s appeared while the task ran, so it could read any secret "
                       "that you put there",
                       name_some(summary->arena, paths, total));
    summary->is_cut |= total > MAX_NAMED;
}

/* Programs probe for syscalls all the time, so those are left to the hint of a task that fails. */
static void print_refusals(struct closing_lines *summary, const char *hint)
{
    int64_t total = 0;
    size_t index;
    const json_t *denial;
    json_array_foreach (json_object_get(summary->task->observed, "denials"), index, denial) {
        const char *reason = json_get_string(denial, "reason");
        const char *line = json_get_string(denial, "allow_with");
        summary->has_policy_line |= reason && line;
        if (!reason || (hint && line && strstr(hint, line)) || ++total > MAX_NAMED)
            continue;
        cli_print_line(stderr, "sealcell: refused %.200s%s%s", cli_field(denial, "name"),
                       line ? "; to allow it, add: " : ": ", line ? line : reason);
    }
    if (total > MAX_NAMED)
        cli_print_line(stderr, "sealcell: refused %" PRId64 " more", total - MAX_NAMED);
    summary->is_cut |= total > MAX_NAMED;
}

static void print_where_lines_go(const struct closing_lines *summary)
{
    const char *file = config_file_for_lines(summary->arena, summary->task->plan->policy);
    if (file)
        cli_print_line(stderr, "sealcell: add lines to %s, or pass them with --with", file);
    else
        cli_print_line(stderr, "sealcell: add lines to the policy, or pass them with --with");
}

static void print_how_to_undo(const char *project)
{
    AUTO_FREE char *here = getcwd(NULL, 0);
    AUTO_BUFFER struct buffer operand = {0};
    if (!text_equal(here, project)) {
        buffer_putc(&operand, ' ');
        text_append_shell_word(&operand, project);
    }
    cli_print_line(stderr, "sealcell: to review: sealcell project diff%s", buffer_text(&operand));
    cli_print_line(stderr, "sealcell: to undo:   sealcell project undo%s", buffer_text(&operand));
}

static void print_git_folder(struct arena *arena, const struct plan *plan)
{
    AUTO_FREE char *here = getcwd(NULL, 0);
    AUTO_BUFFER struct buffer operand = {0};
    text_append_shell_word(&operand, text_equal(here, plan->project)
                                         ? ".git"
                                         : path_join(arena, plan->project, ".git"));
    cli_print_line(
        stderr, "sealcell: the git folder outside changed; to undo that: sealcell project undo %s",
        buffer_text(&operand));
}

void run_summary_print(const struct task *task, const char *hint)
{
    if (!task->plan->project)
        return;
    struct closing_lines summary = {task, task->arena};
    const json_t *protection = json_object_get(task->observed, "protected");
    const json_t *changes = json_object_get(task->observed, "changes");
    /* A trace has listed them all. */
    if (!task->request->traces)
        print_refusals(&summary, hint);
    print_moved_aside(&summary, protection);
    print_dropped_settings(&summary, protection);
    if (summary.has_policy_line)
        print_where_lines_go(&summary);
    print_new_secrets(&summary, protection);
    if (summary.is_cut)
        cli_print_line(stderr, "sealcell: to see the rest: sealcell audit show %s", task->id);
    bool has_changes = print_changes(task->arena, changes);
    print_left_out(task->arena, changes, has_changes);
    if (has_changes || json_get_integer(changes, "added") > 0 || json_object_get(changes, "error"))
        print_how_to_undo(task->plan->project);
    if (json_object_get(changes, "git_folder"))
        print_git_folder(task->arena, task->plan);
}
