/*
 * Rights change only at the paths that rules name, so a policy can gain only at one of its own
 * grants or at one of the bound's denials or read-only paths. Those are judged twice: where their
 * links lead on this machine, and as they are written, which is all that is known of another.
 */
#include <string.h>
#include <sys/stat.h>

#include "base/fs/path.h"
#include "compiler/compare/steps.h"
#include "compiler/plan/project.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/path_search.h"

/* Stands for "~" as written. No rule can name it. */
#define ANY_HOME "/*"

struct mark {
    const char *path;
    const char *written;
    unsigned rights; /* a grant's, with those of the others on its path */
    struct span span;
};

typedef LIST(struct mark) mark_list;

struct policy_view {
    mark_list grants, denials, readonly;
    string_list ways; /* to the grants: as spelled, and where that leads */
};

struct views {
    struct policy_view here, written;
};

static bool root_grant_reaches(const char *path)
{
    static const char *const own[] = {ROOTFS_TMP, ROOTFS_WORKSPACE, ROOTFS_INPUT, "/dev", "/proc"};
    for (size_t i = 0; i < COUNT_OF(own); i++)
        if (path_is_within(path, own[i]))
            return false;
    return true;
}

static const struct mark *grant_above(struct arena *arena, const struct policy_view *view,
                                      const struct mark *grant)
{
    return grant->path[1] ? PATH_LIST_COVERING(view->grants, path_parent(arena, grant->path))
                          : NULL;
}

/* `giver` is the nearest grant with any of the `wanted` rights. */
static unsigned rights_on(struct arena *arena, const struct policy_view *view, const char *path,
                          unsigned wanted, const struct mark **giver)
{
    unsigned rights = 0;
    if (PATH_LIST_COVERING(view->denials, path))
        return 0;
    unsigned kept = PATH_LIST_COVERING(view->readonly, path) ? ~(unsigned)RIGHT_WRITE : ~0U;
    for (const struct mark *grant = PATH_LIST_COVERING(view->grants, path); grant;
         grant = grant_above(arena, view, grant)) {
        if (!grant->path[1] && !root_grant_reaches(path))
            break;
        if (giver && !(rights & wanted) && (grant->rights & kept & wanted))
            *giver = grant;
        rights |= grant->rights & kept;
    }
    return rights;
}

/* Of the grants on one path, the one kept has the line that gives the most. */
static void settle(struct policy_view *view)
{
    PATH_LIST_SORT(view->ways);
    PATH_LIST_SORT(view->denials);
    PATH_LIST_SORT(view->readonly);
    PATH_LIST_SORT(view->grants);
    size_t kept = 0;
    LIST_EACH (grant, view->grants) {
        struct mark *last = kept ? &view->grants.items[kept - 1] : NULL;
        if (!last || !text_equal(last->path, grant->path)) {
            view->grants.items[kept++] = *grant;
            continue;
        }
        unsigned rights = last->rights | grant->rights;
        if (grant->rights & ~last->rights & RIGHT_WRITE || !last->span.source)
            *last = *grant;
        last->rights = rights;
    }
    view->grants.count = kept;
}

static const char *as_written(struct arena *arena, const char *path)
{
    return *path == '~' ? arena_printf(arena, ANY_HOME "%s", path + 1) : path;
}

static const char *with_home(struct arena *arena, const char *path)
{
    const char *expanded = expand_home(arena, path);
    return expanded ? expanded : as_written(arena, path);
}

static const char *where_it_leads(struct arena *arena, const char *path)
{
    const char *end;
    plan_follow_path(&(struct plan){.arena = arena}, with_home(arena, path), &end);
    return end;
}

static void add_system(struct arena *arena, const struct policy *policy, struct views *views)
{
    static const struct image some_image;
    struct plan plan = {.arena = arena, .policy = policy, .target.rootfs = true};
    plan.target.image = policy->image ? &some_image : NULL;
    plan_add_system_paths(&plan, &(struct diagnostics){.arena = arena});
    LIST_EACH (grant, plan.grants) {
        const struct mark mark = {grant->path, grant->path, grant->rights | RIGHT_LIST};
        LIST_PUSH(arena, views->here.ways, mark.path);
        LIST_PUSH(arena, views->here.grants, mark);
        LIST_PUSH(arena, views->written.grants, mark);
    }
    LIST_EACH (alias, plan.aliases)
        if (plan_is_in_program_dir(alias->path))
            LIST_PUSH(arena, views->written.grants,
                      {alias->path, alias->path, path_access_rights(PATH_EXEC)});
}

static void add_mark(struct arena *arena, const struct path_rule *rule, struct views *views)
{
    unsigned rights = path_access_rights(rule->access);
    struct mark here = {where_it_leads(arena, rule->path), rule->path, rights, rule->span};
    struct mark written = {as_written(arena, rule->path), rule->path, rights, rule->span};
    if (rule->access == PATH_READONLY) {
        LIST_PUSH(arena, views->here.readonly, here);
        LIST_PUSH(arena, views->written.readonly, written);
        return;
    }
    struct stat status;
    /* A folder's grant does not open the devices in it. */
    if (rights && stat(here.path, &status) == 0 &&
        (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)))
        here.rights |= RIGHT_DEVICE;
    if (rights) {
        LIST_PUSH(arena, views->here.ways, with_home(arena, rule->path));
        LIST_PUSH(arena, views->here.ways, here.path);
    }
    LIST_PUSH(arena, *(rights ? &views->here.grants : &views->here.denials), here);
    LIST_PUSH(arena, *(rights ? &views->written.grants : &views->written.denials), written);
}

static struct plan plan_of_writes(struct arena *arena, const struct policy_view *view)
{
    struct plan writable = {.arena = arena};
    LIST_EACH (grant, view->grants)
        if (grant->rights & RIGHT_WRITE)
            LIST_PUSH(arena, writable.grants, {grant->path, RIGHT_WRITE});
    PATH_LIST_SORT(writable.grants);
    return writable;
}

/* A task could have planted such a link. A plan refuses it, but a bound is never planned. */
static void drop_grants_through_writable_links(struct arena *arena, struct policy_view *view)
{
    const struct plan writable = plan_of_writes(arena, view);
    size_t kept = 0;
    LIST_EACH (grant, view->grants) {
        const char *spelled = with_home(arena, grant->written), *end;
        if (text_equal(spelled, grant->path) || !plan_follow_path(&writable, spelled, &end))
            view->grants.items[kept++] = *grant;
    }
    view->grants.count = kept;
}

static struct views views_of(struct arena *arena, const struct policy *policy, bool is_bound)
{
    struct views views = {0};
    add_system(arena, policy, &views);
    LIST_EACH (rule, policy->paths)
        add_mark(arena, rule, &views);
    LIST_EACH (rule, policy->readonly_paths)
        add_mark(arena, rule, &views);
    LIST_EACH (credential, policy->credentials) {
        if (!text_equal(credential->source.kind, "file"))
            continue;
        const char *path = credential->source.words.items[0];
        add_mark(arena, &(struct path_rule){PATH_DENY, path, .span = credential->span}, &views);
    }
    if (is_bound)
        drop_grants_through_writable_links(arena, &views.here);
    settle(&views.here);
    settle(&views.written);
    return views;
}

/* A folder on the way to a bound's grant can be listed, so the example is something in it. */
static const char *example_at(struct arena *arena, const struct policy_view *policy,
                              const struct policy_view *bound, const char *path)
{
    struct stat status;
    if (!PATH_LIST_BENEATH(bound->ways, path) || stat(path, &status) < 0 ||
        !S_ISDIR(status.st_mode))
        return path;
    for (size_t i = 0;; i++) {
        const char *member = path_join(arena, path, arena_printf(arena, "x%.0zu", i));
        if (!PATH_LIST_BENEATH(bound->grants, member) &&
            !PATH_LIST_BENEATH(policy->denials, member) && lstat(member, &status) < 0)
            return member;
    }
}

static struct excess *judge(struct comparison *comparison, const struct policy_view *policy,
                            const struct policy_view *bound, const struct mark *at)
{
    struct arena *arena = comparison->arena;
    const struct mark *giver = at;
    unsigned lacking = ~rights_on(arena, bound, at->path, 0, NULL);
    unsigned gained = rights_on(arena, policy, at->path, lacking, &giver) & lacking;
    if (!gained)
        return NULL;
    const struct mark *limit = PATH_LIST_COVERING(bound->denials, at->path);
    if (!limit && (gained & RIGHT_WRITE))
        limit = PATH_LIST_COVERING(bound->readonly, at->path);
    limit = limit ? limit : PATH_LIST_COVERING(bound->grants, at->path);
    const char *verb = gained & RIGHT_WRITE ? "write" : gained & RIGHT_READ ? "read" : "exec";
    bool is_in_any_home = path_is_within(at->path, ANY_HOME);
    const char *path = is_in_any_home ? at->written : example_at(arena, policy, bound, at->path);
    struct span bound_span = limit ? limit->span : (struct span){0};
    if (gained == RIGHT_DEVICE)
        return add_excess(comparison, giver->span, bound_span, "the device %s", path);
    struct excess *excess =
        add_query(comparison, giver->span, bound_span, (const char *[]){verb, path, NULL});
    if (!is_in_any_home && !text_equal(at->path, with_home(arena, at->written)))
        excess->what = arena_printf(arena, "%s, where %s leads", excess->what, at->written);
    return excess;
}

/* Returns the written paths at which it found an excess, but for those in `known`. */
static keyed_list judge_all(struct comparison *comparison, const struct policy_view *policy,
                            const struct policy_view *bound, keyed_list known, const char *doubt)
{
    keyed_list found = {0};
    const mark_list *lists[] = {&policy->grants, &bound->denials, &bound->readonly};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        LIST_EACH (mark, *lists[i]) {
            bool is_judged = keyed_first(known, mark->written);
            if (!is_judged && !mark->rights) {
                const struct mark *grant = PATH_LIST_COVERING(policy->grants, mark->path);
                is_judged = grant && text_equal(grant->path, mark->path);
            }
            struct excess *excess = is_judged ? NULL : judge(comparison, policy, bound, mark);
            if (!excess)
                continue;
            excess->doubt = doubt;
            LIST_PUSH(comparison->arena, found, {mark->written, mark});
        }
    }
    keyed_sort(&found);
    return found;
}

/* A denial can also bite where no grant spells its path. */
static void doubt_dropped_denials(struct comparison *comparison, const struct policy_view *policy,
                                  const struct policy_view *bound, keyed_list known)
{
    bool grants_home = false, grants_absolute = false;
    LIST_EACH (grant, policy->grants)
        if (grant->span.source && !comparison->is_ceiling)
            *(*grant->written == '~' ? &grants_home : &grants_absolute) = true;
    LIST_EACH (denial, bound->denials) {
        if (keyed_first(known, denial->written) ||
            PATH_LIST_COVERING(policy->denials, denial->path))
            continue;
        const char *doubt = comparison->policy->image ? "the image may hold that path" : NULL;
        if (*denial->written == '~' ? grants_absolute : grants_home)
            doubt = "whether a grant reaches it depends on the caller's home";
        if (doubt)
            add_excess(comparison, (struct span){0}, denial->span, "no deny of %s", denial->written)
                ->doubt = doubt;
    }
}

static void doubt_dropped_readonly(struct comparison *comparison, const struct policy_view *policy,
                                   const struct policy_view *bound, keyed_list known)
{
    bool writes_home = false, writes_absolute = false;
    LIST_EACH (grant, policy->grants)
        if (grant->span.source && (grant->rights & RIGHT_WRITE) && !comparison->is_ceiling)
            *(*grant->written == '~' ? &writes_home : &writes_absolute) = true;
    LIST_EACH (part, bound->readonly)
        if ((*part->written == '~' ? writes_absolute : writes_home) &&
            !keyed_first(known, part->written) &&
            !PATH_LIST_COVERING(policy->denials, part->path) &&
            !PATH_LIST_COVERING(policy->readonly, part->path))
            add_excess(comparison, (struct span){0}, part->span, "no readonly of %s", part->written)
                ->doubt = "whether a grant reaches it depends on the caller's home";
}

/* A guest has system folders of its own, so a rule there shows what no task saw: the host's. */
static keyed_list judge_beside_guest_root(struct comparison *comparison, keyed_list known)
{
    if (comparison->bound->isolation != ISOLATION_MICROVM || comparison->bound->image)
        return (keyed_list){0};
    struct policy ours = *comparison->policy, theirs = *comparison->bound;
    ours.image = theirs.image = "guest";
    struct views policy = views_of(comparison->arena, &ours, false);
    struct views bound = views_of(comparison->arena, &theirs, true);
    return judge_all(comparison, &policy.here, &bound.here, known,
                     "a microVM has its own system folders, and this shows the host's");
}

static void add_known(struct arena *arena, keyed_list *known, keyed_list found)
{
    LIST_EACH (entry, found)
        LIST_PUSH(arena, *known, *entry);
    keyed_sort(known);
}

void compare_files(struct comparison *comparison)
{
    struct arena *arena = comparison->arena;
    struct views policy = views_of(arena, comparison->policy, false);
    struct views bound = views_of(arena, comparison->bound, true);
    keyed_list known = judge_all(comparison, &policy.here, &bound.here, (keyed_list){0}, NULL);
    add_known(arena, &known,
              judge_all(comparison, &policy.written, &bound.written, known,
                        "only this machine's links or this caller's home rule it out"));
    add_known(arena, &known, judge_beside_guest_root(comparison, known));
    doubt_dropped_denials(comparison, &policy.written, &bound.written, known);
    doubt_dropped_readonly(comparison, &policy.written, &bound.written, known);
}

/* One policy under a ceiling could write what a second one's credential then uses on the host. */
static void judge_credential_sources(struct comparison *comparison, const struct policy_view *bound)
{
    struct diagnostics faults = {.arena = comparison->arena};
    struct plan writable = plan_of_writes(comparison->arena, bound);
    writable.policy = comparison->policy;
    plan_refuse_replaceable_sources(&writable, &faults);
    LIST_EACH (fault, faults.list)
        add_excess(comparison, fault->span, (struct span){0}, "with its write grants, %s",
                   fault->message)
            ->remedy = "keep a credential's source outside all that the ceiling lets tasks write";
}

void compare_planned_files(struct comparison *comparison, const struct plan *plan)
{
    struct arena *arena = comparison->arena;
    struct policy_view planned = {0};
    LIST_EACH (grant, plan->grants) {
        /* A guest's root stands in for the host's system folders, and adds their right to run. */
        bool is_system = !plan->policy->image && plan_is_in_program_dir(grant->path);
        unsigned rights = grant->rights & ~(is_system ? RIGHT_EXEC : 0U);
        if (grant->rule)
            LIST_PUSH(arena, planned.grants, {grant->path, grant->path, rights, grant->rule->span});
    }
    LIST_EACH (path, plan->withheld)
        LIST_PUSH(arena, planned.denials, {*path, *path});
    LIST_EACH (part, plan->readonly)
        LIST_PUSH(arena, planned.readonly, {part->path, part->path});
    settle(&planned);
    struct views bound = views_of(arena, comparison->bound, true);
    /* A ceiling that does not forbid a project grants it, less what it denies or keeps read-only.
     */
    LIST_EACH (grant, plan->grants)
        if (grant_is_for_project(grant))
            LIST_PUSH(arena, bound.here.grants, {grant->path, grant->path, grant->rights});
    if (plan->project)
        settle(&bound.here);
    judge_all(comparison, &planned, &bound.here, (keyed_list){0}, NULL);
    judge_credential_sources(comparison, &bound.here);
}
