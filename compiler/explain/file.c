/* What a task meets at a path: its mounts, then Landlock, then the file's own mode. */
#include <string.h>

#include "base/fs/path.h"
#include "compiler/explain/kinds.h"
#include "compiler/explain/walk.h"
#include "compiler/plan/etc.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/path_search.h"
#include "compiler/policy/text.h"

static const struct {
    enum path_access access;
    unsigned right;
    mode_t mode;
} needs[] = {
    [QUERY_READ] = {PATH_READ, RIGHT_READ, S_IROTH},
    [QUERY_WRITE] = {PATH_WRITE, RIGHT_WRITE, S_IWOTH},
    [QUERY_EXEC] = {PATH_EXEC, RIGHT_EXEC, S_IXOTH},
};

struct inquiry {
    struct arena *arena;
    const struct query_model *model;
    const struct plan *plan;
    enum query_kind kind;
    struct lookup lookup;
    enum own_place place;
    struct answer answer;
};

static void cite(struct inquiry *inquiry, const struct path_rule *rule)
{
    inquiry->answer.rule = path_rule_text(inquiry->arena, rule->access, rule->path);
    inquiry->answer.span = rule->span;
}

/* The innermost rule of that access, preferring one whose path exists. Any grant gives `read`. */
static const struct placed_rule *find_rule(const struct inquiry *inquiry, enum path_access access)
{
    const struct placed_rule *best = NULL;
    LIST_EACH (placed, inquiry->model->paths) {
        enum path_access given = placed->rule->access;
        if ((given == access || (access == PATH_READ && given != PATH_DENY)) &&
            path_is_within(inquiry->lookup.path, placed->path) &&
            (!best || (placed->exists != best->exists ? placed->exists
                                                      : strlen(placed->path) > strlen(best->path))))
            best = placed;
    }
    return best;
}

static bool is_mounted_as(const struct inquiry *inquiry, enum mount_kind kind)
{
    return inquiry->lookup.mount && inquiry->lookup.mount->kind == kind;
}

static bool is_dir(const struct lookup *lookup)
{
    if (!lookup->exists)
        return false;
    return lookup->has_status ? S_ISDIR(lookup->status.st_mode)
                              : !lookup->mount || lookup->mount->is_dir;
}

static bool is_in_layer(const struct inquiry *inquiry)
{
    const struct lookup *lookup = &inquiry->lookup;
    if (lookup->mount)
        return lookup->mount->is_in_layer && lookup->mount->kind != MOUNT_WHITEOUT;
    return inquiry->plan->has_layer && !path_is_within(lookup->path, "/dev") &&
           !path_is_within(lookup->path, ROOTFS_TMP) &&
           (lookup->exists || inquiry->kind == QUERY_WRITE);
}

static unsigned mount_rights(const struct inquiry *inquiry)
{
    const struct mount_op *mount = inquiry->lookup.mount;
    if (!inquiry->plan->target.rootfs) {
        unsigned rights = plan_rights_on(inquiry->plan, inquiry->lookup.path);
        /* A folder in /etc may be listed though its files may not be read. */
        return rights == RIGHT_LIST ? (is_dir(&inquiry->lookup) ? RIGHT_READ : 0) : rights;
    }
    if (is_in_layer(inquiry))
        return RIGHT_LIST | RIGHT_READ | RIGHT_WRITE | RIGHT_EXEC;
    if (!mount)
        return inquiry->lookup.exists ? RIGHT_READ : 0;
    if (mount->kind == MOUNT_BIND || mount->kind == MOUNT_OWN)
        return mount->rights;
    if (mount->kind == MOUNT_DEVPTS && !inquiry->lookup.exists)
        return RIGHT_READ | RIGHT_WRITE;
    return mount->kind == MOUNT_MASK || mount->kind == MOUNT_WHITEOUT ? 0 : RIGHT_READ;
}

static bool landlock_allows(const struct inquiry *inquiry)
{
    const struct plan *plan = inquiry->plan;
    const struct lookup *lookup = &inquiry->lookup;
    bool is_made = inquiry->kind == QUERY_WRITE;
    if (plan->target.landlock_abi == 0 || (!is_made && !lookup->exists) ||
        (inquiry->kind == QUERY_EXEC && is_dir(lookup)))
        return true;
    unsigned right = is_dir(lookup) && !is_made ? RIGHT_LIST : needs[inquiry->kind].right;
    LIST_EACH (rule, plan->landlock) {
        const char *own = rule->place == PLACE_TMP ? ROOTFS_TMP : ROOTFS_WORKSPACE;
        if ((rule->rights & right) && (rule->path || plan->target.rootfs) &&
            path_is_within(lookup->path, rule->path ? rule->path : own))
            return true;
    }
    return false;
}

static const char *mechanism(const struct inquiry *inquiry, const char *mount)
{
    const struct plan_target *target = &inquiry->plan->target;
    if (!target->rootfs)
        return "Landlock";
    return target->landlock_abi ? arena_printf(inquiry->arena, "%s, and Landlock", mount) : mount;
}

static bool is_withheld(struct inquiry *inquiry)
{
    struct answer *answer = &inquiry->answer;
    const struct placed_rule *denial = find_rule(inquiry, PATH_DENY);
    bool is_masked = is_mounted_as(inquiry, MOUNT_MASK) || is_mounted_as(inquiry, MOUNT_WHITEOUT);
    bool is_denied = denial || is_masked;
    LIST_EACH (path, inquiry->plan->withheld)
        is_denied |= path_is_within(inquiry->lookup.path, *path);
    /* A rule names the host's file, and the task may have its own of that name. */
    bool is_hosts = !inquiry->lookup.mount || is_mounted_as(inquiry, MOUNT_BIND);
    if (!is_denied || !(is_masked || is_hosts) ||
        (!is_masked && inquiry->lookup.exists && inquiry->plan->target.rootfs &&
         mount_rights(inquiry)))
        return false;
    answer->mechanism = is_masked ? "a mount covers it" : mechanism(inquiry, "no mount shows it");
    if (!denial) {
        answer->reason = "no rule can grant sealcell's own folders, a credential's file, or a "
                         "socket in a read-only grant";
        return true;
    }
    cite(inquiry, denial->rule);
    if (find_rule(inquiry, needs[inquiry->kind].access))
        answer->remedy = arena_printf(inquiry->arena, "filesystem { remove %s }", answer->rule);
    return true;
}

static bool is_denied_by_pattern(struct inquiry *inquiry, const char *top)
{
    if (!path_is_within(inquiry->lookup.path, top))
        return false;
    const char *rest = inquiry->lookup.path + strlen(top);
    return answer_by_workspace_rule(inquiry->arena, inquiry->model, inquiry->kind,
                                    rest + (*rest == '/'), &inquiry->answer);
}

static bool is_read_only(struct inquiry *inquiry)
{
    const struct readonly_path *part =
        PATH_LIST_COVERING(inquiry->plan->readonly, inquiry->lookup.path);
    if (!part || inquiry->kind != QUERY_WRITE || !find_rule(inquiry, PATH_WRITE))
        return false;
    cite(inquiry, part->rule);
    inquiry->answer.mechanism = inquiry->plan->target.rootfs ? "a read-only mount" : "Landlock";
    inquiry->answer.remedy =
        arena_printf(inquiry->arena, "filesystem { remove %s }", inquiry->answer.rule);
    return true;
}

static void judge_own_place(struct inquiry *inquiry)
{
    const struct policy *policy = inquiry->plan->policy;
    struct answer *answer = &inquiry->answer;
    bool is_tmp = inquiry->place == PLACE_TMP;
    const char *name = is_tmp ? "tmp" : "workspace";
    if (!is_tmp && is_denied_by_pattern(inquiry, ROOTFS_WORKSPACE))
        return;
    if (plan_own_rights(inquiry->plan, inquiry->place) & needs[inquiry->kind].right) {
        answer->verdict = ANSWER_ALLOWED;
        answer->reason = arena_printf(inquiry->arena, "it is in the task's own %s", name);
        answer->mechanism = mechanism(inquiry, "a mount of its own");
        if (is_tmp)
            answer->note = "the host's /tmp is another folder, which it does not see";
        return;
    }
    answer->rule = arena_printf(inquiry->arena, "noexec %s", name);
    answer->span = is_tmp ? policy->noexec_tmp.span : policy->noexec_workspace.span;
    answer->mechanism = inquiry->plan->target.rootfs ? "a noexec mount" : "Landlock";
    answer->remedy = arena_printf(inquiry->arena, "filesystem { remove %s }", answer->rule);
}

static void explain_reduced_file(struct inquiry *inquiry)
{
    struct arena *arena = inquiry->arena;
    inquiry->answer.reason = "the task has a copy, without what an administrator may have added";
    inquiry->answer.note =
        arena_printf(arena, "for the host's file, add: filesystem { %s }",
                     suggested_rule_text(arena, PATH_READ, inquiry->lookup.path));
}

static void explain_layer(struct inquiry *inquiry)
{
    struct answer *answer = &inquiry->answer;
    answer->rule = "writable image";
    answer->span = inquiry->plan->policy->writable_image.span;
    answer->mechanism = mechanism(inquiry, "an overlay");
    answer->note = "this is the task's private copy of its image, not the host's file";
}

static void explain_landlock_refusal(struct inquiry *inquiry)
{
    const struct lookup *lookup = &inquiry->lookup;
    const char *dir = lookup->exists ? lookup->path : path_parent(inquiry->arena, lookup->path);
    const char *held = is_in_layer(inquiry) ? plan_host_path_beneath(inquiry->plan, dir) : NULL;
    inquiry->answer.mechanism = "Landlock";
    inquiry->answer.reason =
        held ? arena_printf(inquiry->arena, "'%s' takes no new entries, since it holds '%s'", dir,
                            held)
             : "a folder that holds a denied path is granted only entry by entry";
}

static void explain_grant(struct inquiry *inquiry)
{
    struct answer *answer = &inquiry->answer;
    const struct mount_op *mount = inquiry->lookup.mount;
    const struct placed_rule *placed = find_rule(inquiry, needs[inquiry->kind].access);
    bool is_hosts = mount ? mount->kind == MOUNT_BIND : !inquiry->plan->target.rootfs;
    answer->verdict = ANSWER_ALLOWED;
    answer->mechanism = mechanism(inquiry, is_hosts ? "a bind mount" : "a root of its own");
    if (is_in_layer(inquiry))
        explain_layer(inquiry);
    else if (mount && mount->is_from_image)
        answer->reason = "it is in the task's image, which is read-only";
    else if (mount && mount->is_from_etc_view && mount->kind == MOUNT_FILE)
        explain_reduced_file(inquiry);
    else if (is_hosts && placed && placed->exists)
        cite(inquiry, placed->rule);
    else if (is_hosts || plan_shows_etc_entry(inquiry->plan, inquiry->lookup.path))
        answer->reason = "it is among the system's files, which every task has";
    else
        answer->reason = "the task has its own, which is not the host's";
}

/* A rule's path must exist, so what is yet to be made is granted through its folder. */
static void suggest_grant(struct inquiry *inquiry)
{
    enum path_access access = needs[inquiry->kind].access;
    const char *path = inquiry->lookup.path;
    const char *dir = path_parent(inquiry->arena, path);
    struct stat status;
    if (access == PATH_WRITE && stat(path, &status) < 0 && dir[1])
        path = dir;
    if (path_is_worth_suggesting(access, path) && !is_mounted_as(inquiry, MOUNT_OWN))
        inquiry->answer.remedy = arena_printf(inquiry->arena, "filesystem { %s }",
                                              suggested_rule_text(inquiry->arena, access, path));
}

static void explain_missing_rule(struct inquiry *inquiry, const struct path_rule *rule)
{
    struct answer *answer = &inquiry->answer;
    cite(inquiry, rule);
    answer->is_missing = true;
    answer->is_allowed_if_made = rule->optional;
    answer->verdict = rule->optional ? ANSWER_DENIED : ANSWER_ALLOWED;
    answer->mechanism = mechanism(inquiry, rule->optional ? "no mount shows it" : "a bind mount");
    if (rule->optional)
        answer->reason = "the rule is optional and its path is missing, so it grants nothing here";
}

static void explain_refusal(struct inquiry *inquiry)
{
    struct answer *answer = &inquiry->answer;
    const struct placed_rule *placed = find_rule(inquiry, needs[inquiry->kind].access);
    if (is_read_only(inquiry))
        return;
    if (placed && !placed->exists) {
        explain_missing_rule(inquiry, placed->rule);
        return;
    }
    bool is_visible = mount_rights(inquiry) != 0;
    answer->reason = "no rule allows it";
    answer->mechanism = mechanism(inquiry, !is_visible                    ? "no mount shows it"
                                           : inquiry->kind == QUERY_WRITE ? "a read-only mount"
                                                                          : "a noexec mount");
    suggest_grant(inquiry);
}

static void blame_mode(struct inquiry *inquiry)
{
    inquiry->answer.mechanism = "file permissions";
    inquiry->answer.reason =
        arena_printf(inquiry->arena, "the mode %04o %s '%s' keeps the task's user out",
                     inquiry->lookup.status.st_mode & 07777,
                     inquiry->lookup.exists ? "of" : "of the folder above", inquiry->lookup.path);
}

static void explain_obstruction(struct inquiry *inquiry)
{
    static const char *const reasons[] = {
        [WALK_NOT_A_DIR] = "is not a folder",
        [WALK_LOOPS] = "leads through too many links",
        [WALK_LOST] = "is not there for the task, so '..' cannot leave it",
        [WALK_PROC_LINK] = "leads to whatever that process has open",
    };
    enum obstruction obstruction = inquiry->lookup.obstruction;
    if (obstruction == WALK_NOT_SEARCHABLE) {
        blame_mode(inquiry);
        return;
    }
    inquiry->answer.verdict = obstruction == WALK_PROC_LINK ? ANSWER_UNKNOWN : ANSWER_DENIED;
    inquiry->answer.mechanism = "path look-up";
    inquiry->answer.reason =
        arena_printf(inquiry->arena, "'%s' %s", inquiry->lookup.path, reasons[obstruction]);
}

static bool mode_allows(const struct inquiry *inquiry)
{
    const struct lookup *lookup = &inquiry->lookup;
    if (inquiry->kind == QUERY_WRITE && (!lookup->exists || is_dir(lookup)))
        return lookup_mode_allows(inquiry->plan, lookup, S_IWOTH | S_IXOTH);
    return !lookup->exists || lookup_mode_allows(inquiry->plan, lookup, needs[inquiry->kind].mode);
}

/* Without the image, the host's system folders are in the plan, and say nothing about it. */
static bool needs_absent_image(const struct inquiry *inquiry)
{
    const struct plan *plan = inquiry->plan;
    const struct mount_op *mount = inquiry->lookup.mount;
    return plan->policy->image && !plan->target.image &&
           (inquiry->kind != QUERY_WRITE || plan->policy->writable_image.set) &&
           (!mount || (mount->kind == MOUNT_BIND && !path_is_within(mount->target, "/dev"))) &&
           !find_rule(inquiry, PATH_READ);
}

static void judge(struct inquiry *inquiry)
{
    struct answer *answer = &inquiry->answer;
    const struct lookup *lookup = &inquiry->lookup;
    if (is_withheld(inquiry) || (inquiry->plan->input.path && inquiry->kind != QUERY_WRITE &&
                                 is_denied_by_pattern(inquiry, ROOTFS_INPUT)))
        return;
    if (needs_absent_image(inquiry)) {
        answer->verdict = ANSWER_UNKNOWN;
        answer->reason = "it depends on what the image holds, and that is not imported here";
        answer->mechanism = "read-only mounts of the image";
    } else if (lookup->obstruction) {
        explain_obstruction(inquiry);
    } else if (inquiry->place) {
        judge_own_place(inquiry);
    } else if (!(mount_rights(inquiry) & needs[inquiry->kind].right)) {
        explain_refusal(inquiry);
    } else if (!landlock_allows(inquiry)) {
        explain_landlock_refusal(inquiry);
    } else if (!mode_allows(inquiry)) {
        blame_mode(inquiry);
    } else {
        explain_grant(inquiry);
        answer->is_missing = lookup->has_status && !lookup->exists;
    }
}

/* The task's tmp starts empty. A path that the host has there is asked about as the host's. */
static bool means_the_hosts_tmp(const struct inquiry *inquiry, const char *on_host)
{
    struct arena *arena = inquiry->arena;
    const char *known = on_host;
    struct stat status;
    if (inquiry->lookup.exists ||
        (inquiry->kind == QUERY_WRITE && !inquiry->lookup.obstruction &&
         query_walk(arena, inquiry->plan, path_parent(arena, inquiry->lookup.path)).exists))
        return false;
    while (known[1] && lstat(known, &status) < 0)
        known = path_parent(arena, known);
    return !path_is_within(ROOTFS_TMP, known) && !path_is_within("/var/tmp", known);
}

struct answer answer_file(struct arena *arena, const struct query_model *model,
                          const struct query *query)
{
    const struct plan *plan = model->plan;
    struct inquiry inquiry = {arena, model, plan, query->kind};
    const char *path = expand_home(arena, query->path);
    if (!path)
        return (struct answer){ANSWER_UNKNOWN, .reason = "'~' has no meaning: HOME is not set"};
    if (*path != '/' && !plan->target.rootfs) {
        if (!path_clean_relative(arena, path))
            return (struct answer){ANSWER_UNKNOWN,
                                   .reason = "each task's workspace lies elsewhere"};
        inquiry.place = PLACE_WORKSPACE;
        inquiry.lookup.path = path_join(arena, ROOTFS_WORKSPACE, path_clean_relative(arena, path));
        judge_own_place(&inquiry);
        return inquiry.answer;
    }
    inquiry.lookup =
        query_walk(arena, plan, *path == '/' ? path : path_join(arena, ROOTFS_WORKSPACE, path));
    inquiry.answer.path = inquiry.lookup.path;
    if (is_mounted_as(&inquiry, MOUNT_OWN) && !path_is_within(inquiry.lookup.path, ROOTFS_SHM))
        inquiry.place =
            path_is_within(inquiry.lookup.path, ROOTFS_TMP) ? PLACE_TMP : PLACE_WORKSPACE;
    const char *on_host = *path == '/' ? resolve_existing_part(arena, path) : NULL;
    if (inquiry.place == PLACE_TMP && on_host && means_the_hosts_tmp(&inquiry, on_host)) {
        inquiry.place = PLACE_NONE;
        inquiry.lookup.mount = NULL;
        inquiry.answer.note = "this is about the host's file; the task has a tmp of its own";
        if (!inquiry.lookup.obstruction && !plan_rights_on(plan, on_host))
            inquiry.answer.path = inquiry.lookup.path = on_host;
    }
    judge(&inquiry);
    return inquiry.answer;
}
