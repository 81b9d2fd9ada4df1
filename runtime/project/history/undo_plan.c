#include "runtime/project/history/undo_plan.h"

#include <string.h>

#include "base/fs/path.h"
#include "base/text.h"
#include "compiler/policy/path_search.h"

struct undo_planner {
    struct undo_inputs inputs;
    struct undo_plan *plan;
    struct capped_list conflicts, not_undone, secrets_removed;
    bool keeps_git_objects;
};

void undo_plan_free(struct undo_plan *plan)
{
    arena_free(&plan->arena);
    json_decref(plan->report);
}

static bool is_dir(const struct manifest_entry *entry)
{
    return entry && S_ISDIR(entry->mode);
}

static bool is_same(const struct undo_planner *planner, const struct manifest_entry *left,
                    const struct manifest_entry *right)
{
    return changes_is_same(planner->inputs.objects, left, right);
}

static const char *first_path(const struct manifest *const sides[3], const size_t next[3])
{
    const char *first = NULL;
    for (size_t side = 0; side < 3; side++) {
        if (next[side] == sides[side]->entries.count)
            continue;
        const char *path = sides[side]->entries.items[next[side]].path;
        if (!first || path_compare(path, first) < 0)
            first = path;
    }
    return first;
}

static void make_rows(const struct undo_inputs *inputs, struct undo_plan *plan)
{
    const struct manifest *const sides[] = {inputs->before, inputs->after, inputs->now};
    size_t next[3] = {0};
    for (const char *path; (path = first_path(sides, next));) {
        const struct manifest_entry *entries[3];
        for (size_t side = 0; side < 3; side++)
            if ((entries[side] = manifest_seek(sides[side], &next[side], path)))
                next[side]++;
        size_t parent = plan->rows.count > 0 ? plan->rows.count - 1 : NO_PARENT;
        while (parent != NO_PARENT && !path_is_within(path, plan->rows.items[parent].path))
            parent = plan->rows.items[parent].parent;
        LIST_PUSH(
            &plan->arena, plan->rows,
            {path, entries[0], entries[1], entries[2], .wanted = entries[2], .parent = parent});
    }
}

/* Then a new branch, tag or stash of the user's may need the objects that the step added. */
static bool git_was_used_since(const struct undo_planner *planner)
{
    LIST_EACH (row, planner->plan->rows)
        if (path_is_in_git_dir(row->path) && !is_dir(row->now) &&
            !is_same(planner, row->after, row->now) && !is_same(planner, row->before, row->now))
            return true;
    return false;
}

static bool is_git_object(const struct undo_planner *planner, const char *path)
{
    if (planner->inputs.is_of_git_folder)
        return text_starts_with(path, "objects/");
    const char *objects = path_is_in_git_dir(path) ? strstr(path, "/objects/") : NULL;
    if (!objects || strstr(path, "/refs/"))
        return false;
    const char *name = objects + strlen("/objects/");
    return text_starts_with(name, "pack/") ||
           (strspn(name, "0123456789abcdef") == 2 && name[2] == '/');
}

/* Why the path and all beneath it must stay as they are, or NOT_LEFT_OUT. */
static enum left_out reason_to_leave(const struct undo_row *row)
{
    enum left_out before = manifest_left_out(row->before), now = manifest_left_out(row->now);
    if (now != NOT_LEFT_OUT && now != LEFT_OUT_SPECIAL_FILE && now != LEFT_OUT_TOO_LARGE)
        return now;
    /* What was left out cannot come back, but a file that has taken its place can go. */
    bool was_replaced = (before == LEFT_OUT_CACHE || before == LEFT_OUT_SPECIAL_FILE) &&
                        row->after && !is_dir(row->after) && !manifest_left_out(row->after);
    return was_replaced ? NOT_LEFT_OUT : before;
}

/* Returns the position after the tree at `top`. */
static size_t leave_tree(struct undo_planner *planner, size_t top, const char *why)
{
    const struct undo_row *rows = planner->plan->rows.items;
    bool has_changed = false;
    size_t next = top;
    for (; next < planner->plan->rows.count && path_is_within(rows[next].path, rows[top].path);
         next++)
        has_changed |= !is_same(planner, rows[next].before, rows[next].after);
    if (has_changed)
        capped_list_add(&planner->not_undone, rows[top].path, why);
    return next;
}

static void add_conflict(struct undo_planner *planner, const struct undo_row *row)
{
    capped_list_add(&planner->conflicts, row->path,
                    manifest_left_out(row->now) == LEFT_OUT_TOO_LARGE ? "too_large"
                    : !row->now                                       ? "deleted"
                    : !row->after                                     ? "added"
                                                                      : "modified");
}

/* A cache that the step made, in which tools have gone on writing, holds no edits. */
static bool is_in_new_cache(const struct undo_planner *planner, const struct undo_row *row)
{
    if (row->before || path_is_in_git_dir(row->path))
        return false;
    for (const struct undo_row *rows = planner->plan->rows.items; row->parent != NO_PARENT;) {
        row = &rows[row->parent];
        if (!row->before && is_dir(row->after) && left_out_is_cache_name(path_basename(row->path)))
            return true;
    }
    return false;
}

/* The second checkpoint has only the time of a new secret. */
static bool is_as_step_left_it(const struct undo_planner *planner, const struct undo_row *row)
{
    const struct manifest_entry *after = row->after, *now = row->now;
    if (!now || is_dir(now) || manifest_left_out(after) != LEFT_OUT_SECRET_NAME)
        return is_same(planner, now, after) || (is_dir(now) && is_dir(after));
    return now->modified.tv_sec == after->modified.tv_sec &&
           now->modified.tv_nsec == after->modified.tv_nsec;
}

static bool is_edited(const struct undo_planner *planner, const struct undo_row *row)
{
    if (manifest_left_out(row->now) == LEFT_OUT_TOO_LARGE)
        return true;
    if (is_as_step_left_it(planner, row) || is_in_new_cache(planner, row))
        return false;
    bool is_half_done = !row->now || (is_dir(row->now) && is_dir(row->before));
    return !(planner->inputs.is_resumed && is_half_done);
}

/* Whether a folder above it is to become a file or a link. */
static bool is_in_the_way(const struct undo_planner *planner, const struct undo_row *row)
{
    for (const struct undo_row *rows = planner->plan->rows.items; row->parent != NO_PARENT;) {
        row = &rows[row->parent];
        if (row->wanted)
            return !is_dir(row->wanted);
    }
    return false;
}

static void decide_unchanged(struct undo_planner *planner, struct undo_row *row)
{
    /* The killed undo had opened this folder up to work in it. */
    if (planner->inputs.is_resumed && is_dir(row->now) && is_dir(row->before) &&
        row->now->mode != row->before->mode && row->now->mode == (row->before->mode | S_IRWXU))
        row->wanted = row->before;
    if (row->now && is_in_new_cache(planner, row)) {
        row->wanted = NULL;
    } else if (row->now && is_in_the_way(planner, row)) {
        add_conflict(planner, row);
        row->wanted = NULL;
    }
}

/* An index that stages the same files still goes back: it may name trees that are about to go. */
static bool is_refreshed_index(const struct undo_planner *planner, const struct undo_row *row)
{
    return row->before && row->after && row->now &&
           !text_equal(row->before->sha256, row->after->sha256) &&
           !text_equal(row->before->sha256, row->now->sha256) &&
           is_same(planner, row->before, row->now);
}

static void decide(struct undo_planner *planner, struct undo_row *row)
{
    enum left_out lost = manifest_left_out(row->before);
    const struct manifest_entry *before = lost ? NULL : row->before;
    if (lost)
        capped_list_add(&planner->not_undone, row->path, left_out_names[lost]);
    if (is_refreshed_index(planner, row)) {
        row->wanted = before;
        return;
    }
    if (is_same(planner, before, row->after)) {
        decide_unchanged(planner, row);
        return;
    }
    if (is_same(planner, before, row->now)) {
        /* The killed undo may not have set this file's time. */
        if (planner->inputs.is_resumed && before && S_ISREG(before->mode))
            row->wanted = before;
        return;
    }
    if (!before && planner->keeps_git_objects && is_git_object(planner, row->path))
        return;
    if (is_edited(planner, row))
        add_conflict(planner, row);
    if (manifest_left_out(row->after) == LEFT_OUT_SECRET_NAME)
        capped_list_add(&planner->secrets_removed, row->path, left_out_names[LEFT_OUT_SECRET_NAME]);
    row->wanted = before;
}

/* Backwards, so that each folder knows what it is to hold. */
static void settle_dirs(struct undo_planner *planner)
{
    struct undo_plan *plan = planner->plan;
    for (size_t i = plan->rows.count; i-- > 0;) {
        const struct undo_row *row = &plan->rows.items[i];
        bool is_work = row->wanted != row->now || row->leads_to_work;
        plan->has_work |= is_work;
        if (row->parent == NO_PARENT)
            continue;
        struct undo_row *parent = &plan->rows.items[row->parent];
        parent->leads_to_work |= is_work;
        if (!row->wanted || is_dir(parent->wanted))
            continue;
        if (row->wanted == row->now && parent->wanted)
            capped_list_add(&planner->not_undone, parent->path, "not_empty");
        if (row->wanted != row->now)
            add_conflict(planner, parent);
        parent->wanted = row->wanted == row->now ? parent->now : parent->before;
    }
}

void undo_plan_make(struct undo_inputs inputs, struct undo_plan *out)
{
    *out = (struct undo_plan){
        .report = json_pack("{s:[], s:[], s:[]}", "conflicts", "not_undone", "secrets_removed")};
    struct undo_planner planner = {inputs,
                                   out,
                                   {out->report, "conflicts", "reason"},
                                   {out->report, "not_undone", "reason"},
                                   {out->report, "secrets_removed", "reason"}};
    make_rows(&inputs, out);
    planner.keeps_git_objects =
        inputs.is_of_git_folder || inputs.others_work->count > 0 || git_was_used_since(&planner);
    for (size_t i = 0; i < out->rows.count;) {
        enum left_out why = reason_to_leave(&out->rows.items[i]);
        if (why != NOT_LEFT_OUT)
            i = leave_tree(&planner, i, left_out_names[why]);
        else if (PATH_LIST_COVERING(*inputs.others_work, out->rows.items[i].path))
            i = leave_tree(&planner, i, "other_worktree");
        else
            decide(&planner, &out->rows.items[i++]);
    }
    settle_dirs(&planner);
}
