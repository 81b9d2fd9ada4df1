/*
 * With mounts, a task usually gets the view's copy as one mount. The copy also holds the generated
 * files of a task that has namespaces and no network; other tasks cover those that differ.
 *
 * Nothing is created in the copy. Where a policy needs a mount point that the copy lacks, or denies
 * a part of it, the folders on the way are rebuilt in the task's root, entry by entry.
 */
#include "compiler/plan/etc.h"

#include <string.h>

#include "base/fs/path.h"
#include "base/text.h"
#include "compiler/network/gateway.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/path_search.h"

enum {
    READ_ONLY = RIGHT_LIST | RIGHT_READ
};

/*
 * Programs look these up by name, as `chown root` under fakeroot does, and the files of unmapped
 * users appear as nobody's. Nothing in them comes from the host.
 */
#define NOBODY "nobody:*:65534:65534::/nonexistent:/bin/sh\n"
#define STANDARD_USERS "root:*:0:0::/nonexistent:/bin/sh\n" NOBODY
#define STANDARD_GROUPS "root:*:0:\nnogroup:*:65534:\n"

static const struct etc_facts usual_facts = {INNER_ID, INNER_ID, ROOTFS_TMP, "",
                                             .user = TASK_USER_NAME};

const char *plan_user_name(const struct plan *plan)
{
    if (plan->appears_as_root)
        return "root";
    /* A guest's half of the plan has no policy. */
    return text_equal(plan->home.path, WORKSPACE_HOME) ? path_basename(WORKSPACE_HOME)
                                                       : TASK_USER_NAME;
}

/* The host name has a dot so that git can derive an email address, and commits need no set-up. */
etc_entry_list etc_generated_files(struct arena *arena, struct etc_facts facts)
{
    const struct etc_entry files[] = {
        {"/etc/passwd", ETC_FILE,
         facts.is_root ? arena_printf(arena, "root:x:0:0:root:%s:/bin/sh\n" NOBODY, facts.home)
                       : arena_printf(arena, "%s:x:%u:%u:Sandbox:%s:/bin/sh\n" STANDARD_USERS,
                                      facts.user, facts.uid, facts.gid, facts.home)},
        {"/etc/group", ETC_FILE,
         facts.is_root ? STANDARD_GROUPS
                       : arena_printf(arena, "%s:x:%u:\n" STANDARD_GROUPS, facts.user, facts.gid)},
        {"/etc/hosts", ETC_FILE,
         arena_printf(arena,
                      "127.0.0.1 localhost\n::1 localhost\n" TASK_HOST_TEXT " " TASK_FULL_HOST_NAME
                      " " TASK_HOST_NAME " %s\n",
                      facts.host_name)},
        {"/etc/nsswitch.conf", ETC_FILE,
         arena_printf(arena, "passwd: files\ngroup: files\nhosts: files%s\n",
                      facts.has_network ? " dns" : "")},
        {"/etc/resolv.conf", ETC_FILE, facts.has_network ? "nameserver " GATEWAY_TEXT "\n" : ""},
    };
    etc_entry_list list = {0};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        LIST_PUSH(arena, list, files[i]);
        list.items[i].length = strlen(files[i].text);
    }
    return list;
}

/*
 * apt would check that it has become the user _apt. To sync a read-only file, dpkg would open it
 * for writing, which takes a capability; and a layer does not outlast a crash anyway.
 */
etc_entry_list etc_settings_for_root(struct arena *arena)
{
    static const char *const files[][2] = {
        {"/etc/apt/apt.conf.d/00sealcell", "APT::Sandbox::User \"root\";\n"},
        {"/etc/dpkg/dpkg.cfg.d/sealcell", "force-unsafe-io\n"},
    };
    etc_entry_list list = {0};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        LIST_PUSH(arena, list, {files[i][0], ETC_FILE, files[i][1], .length = strlen(files[i][1])});
    return list;
}

/*
 * Agents and E2B's SDKs run `bash -l`, and most /etc/profile files replace PATH. The script's name
 * sorts first, so that other scripts and ~/.profile can still add to PATH. It runs no program.
 */
#define LOGIN_SCRIPT_DIR "/etc/profile.d"
static const char login_script[] =
    "# /etc/profile has replaced PATH. This restores the one that bash was started with.\n"
    "if [ -n \"${BASH-}\" ] && [ -r /proc/self/environ ]; then\n"
    "    while IFS= read -r -d '' sealcell_variable; do\n"
    "        case $sealcell_variable in PATH=*) PATH=${sealcell_variable#PATH=} ;; esac\n"
    "    done </proc/self/environ\n"
    "    unset sealcell_variable\n"
    "fi\n";
const struct etc_entry etc_login_script = {LOGIN_SCRIPT_DIR "/00-00-sealcell-path.sh", ETC_FILE,
                                           login_script, .length = sizeof login_script - 1};

static etc_entry_list generated_in_copy(struct arena *arena)
{
    etc_entry_list list = etc_generated_files(arena, usual_facts);
    LIST_PUSH(arena, list, {"/etc/mtab", ETC_LINK, "/proc/self/mounts"});
    LIST_PUSH(arena, list, etc_login_script);
    return list;
}

struct etc_view *plan_target_open_etc(struct arena *arena, const struct plan_target *target,
                                      const char *cache_path)
{
    const struct etc_request request = {
        .cache_path = cache_path,
        .generated = generated_in_copy(arena),
        .uses_host_files = !target->rootfs,
    };
    return target->image ? NULL : etc_view_open(arena, &request);
}

static bool is_withheld(const struct plan *plan, const char *path)
{
    LIST_EACH (withheld, plan->withheld)
        if (path_is_within(path, *withheld))
            return true;
    return false;
}

bool plan_shows_etc_entry(const struct plan *plan, const char *path)
{
    return plan->target.etc && plan->target.rootfs && etc_view_find(plan->target.etc, path) &&
           !is_withheld(plan, path);
}

/*
 * A rule on a folder would also cover what is put there later, so each file has its own. Programs
 * must be able to list folders such as conf.d, which shows the names of hidden files too.
 */
void plan_grant_etc(struct plan *plan)
{
    etc_entry_list entries = etc_view_entries(plan->target.etc);
    LIST_EACH (entry, entries) {
        if (entry->kind == ETC_FILE)
            LIST_PUSH(plan->arena, plan->grants, {entry->path, READ_ONLY, S_IFREG | 0644});
        else if (entry->kind == ETC_DIR &&
                 strrchr(entry->path, '/') == entry->path + strlen("/etc"))
            LIST_PUSH(plan->arena, plan->grants, {entry->path, RIGHT_LIST, S_IFDIR | 0755});
    }
}

env_rule_list plan_etc_variables(const struct plan *plan)
{
    static const struct {
        const char *path, *variable;
    } movable[] = {
        {"/etc/gitconfig", "GIT_CONFIG_SYSTEM"},
        {"/etc/ssl/openssl.cnf", "OPENSSL_CONF"},
        {"/etc/pki/tls/openssl.cnf", "OPENSSL_CONF"},
    };
    struct etc_view *view = plan->target.etc;
    env_rule_list variables = {0};
    /* A task with a uid of its own cannot reach the copy. */
    if (!view || !view->copy || plan->target.rootfs || plan->target.own_uid)
        return variables;
    for (size_t i = 0; i < COUNT_OF(movable); i++) {
        const char *path = movable[i].path;
        const struct etc_entry *entry = etc_view_find(view, path);
        if (entry && entry->kind == ETC_REDUCED && !is_withheld(plan, path) &&
            !(plan_rights_on(plan, path) & RIGHT_READ))
            LIST_PUSH(plan->arena, variables,
                      {.name = movable[i].variable,
                       .value = path_join(plan->arena, view->copy, path + 1)});
    }
    return variables;
}

static bool is_generated(const etc_entry_list *generated, const struct mount_op *op)
{
    LIST_EACH (file, *generated)
        if (text_equal(file->path, op->target))
            return op->kind == (file->kind == ETC_LINK ? MOUNT_SYMLINK : MOUNT_FILE);
    return false;
}

/* A denial needs Landlock rules on its neighbours, so nothing may then be mounted over the copy. */
static bool fits_on_copy(const struct plan *plan, const struct mount_op *op)
{
    const struct etc_entry *entry = etc_view_find(plan->target.etc, op->target);
    return plan->target.etc->copy && entry && entry->kind != ETC_LINK &&
           (op->kind == MOUNT_BIND || op->kind == MOUNT_COVER) &&
           op->is_dir == (entry->kind == ETC_DIR) && !PATH_LIST_BENEATH(plan->denied, "/etc");
}

/* The paths at which the view must not show. */
static string_list find_taken_paths(const struct plan *plan, const op_list *ops)
{
    etc_entry_list generated = generated_in_copy(plan->arena);
    string_list taken = {0};
    LIST_EACH (op, *ops)
        if (path_is_within(op->target, "/etc") && !is_generated(&generated, op) &&
            !fits_on_copy(plan, op))
            LIST_PUSH(plan->arena, taken, op->target);
    LIST_EACH (path, plan->withheld)
        if (etc_view_find(plan->target.etc, *path))
            LIST_PUSH(plan->arena, taken, *path);
    PATH_LIST_SORT(taken);
    return taken;
}

static struct mount_op bind_entry(const struct plan *plan, const char *path, bool is_dir)
{
    const char *copy = plan->target.etc->copy;
    return (struct mount_op){MOUNT_BIND,
                             path,
                             copy ? path_join(plan->arena, copy, path + 1) : path,
                             READ_ONLY,
                             is_dir,
                             .is_from_etc_copy = copy != NULL,
                             .is_from_etc_view = true};
}

static void mount_whole_copy(const struct plan *plan, op_list *ops)
{
    LIST_PUSH(plan->arena, *ops, bind_entry(plan, "/etc", true));
    struct etc_facts facts = usual_facts;
    facts.home = plan_home_path(plan, ROOTFS_TMP);
    facts.has_network = plan->network.is_on;
    facts.is_root = plan->appears_as_root;
    facts.user = plan_user_name(plan);
    /* The uid is chosen later, and any other will do to find the files that depend on it. */
    if (!plan->target.namespaces)
        facts = (struct etc_facts){0, 0, facts.home, "host", facts.has_network, .user = facts.user};
    etc_entry_list usual = etc_generated_files(plan->arena, usual_facts);
    etc_entry_list needed = etc_generated_files(plan->arena, facts);
    for (size_t i = 0; i < needed.count; i++)
        if (!text_equal(needed.items[i].text, usual.items[i].text))
            LIST_PUSH(plan->arena, *ops, {MOUNT_COVER, needed.items[i].path});
}

static bool is_target(const op_list *ops, const char *path)
{
    LIST_EACH (op, *ops)
        if (text_equal(op->target, path))
            return true;
    return false;
}

static void mount_entries(const struct plan *plan, const string_list *taken, op_list *ops)
{
    const op_list others = *ops;
    const bool has_copy = plan->target.etc->copy;
    etc_entry_list entries = etc_view_entries(plan->target.etc);
    const char *mounted = NULL;
    LIST_EACH (entry, entries) {
        const char *path = entry->path;
        if (entry->kind == ETC_HIDDEN || (mounted && path_is_within(path, mounted)) ||
            PATH_LIST_COVERING(*taken, path) || plan_grant_covering(plan, path))
            continue;
        if (entry->kind == ETC_LINK) {
            LIST_PUSH(plan->arena, *ops, {MOUNT_SYMLINK, path, entry->text});
        } else if (entry->kind == ETC_DIR && (!has_copy || PATH_LIST_BENEATH(*taken, path))) {
            LIST_PUSH(plan->arena, *ops, {MOUNT_DIR, path, .is_dir = true});
            if (text_equal(path, LOGIN_SCRIPT_DIR))
                LIST_PUSH(plan->arena, *ops, {MOUNT_FILE, etc_login_script.path});
        } else if (entry->kind == ETC_REDUCED && !has_copy) {
            LIST_PUSH(plan->arena, *ops, {MOUNT_FILE, path, .is_from_etc_view = true});
        } else {
            mounted = path;
            if (!is_target(&others, path))
                LIST_PUSH(plan->arena, *ops, bind_entry(plan, path, entry->kind == ETC_DIR));
        }
    }
}

void plan_mount_etc(const struct plan *plan, op_list *ops)
{
    if (plan_grant_covering(plan, "/etc"))
        return;
    string_list taken = find_taken_paths(plan, ops);
    if (taken.count == 0 && plan->target.etc->copy)
        mount_whole_copy(plan, ops);
    else
        mount_entries(plan, &taken, ops);
}

etc_entry_list plan_changed_etc_files(const struct plan *plan)
{
    etc_entry_list changed = {0};
    etc_entry_list entries = plan->target.etc ? etc_view_entries(plan->target.etc) : changed;
    LIST_EACH (entry, entries)
        if (entry->package && !(entry->has_all_settings && plan->target.rootfs) &&
            !is_withheld(plan, entry->path) && !(plan_rights_on(plan, entry->path) & RIGHT_READ))
            LIST_PUSH(plan->arena, changed, *entry);
    return changed;
}
