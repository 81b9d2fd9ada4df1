#include "backends/linux/cgroup_layout.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "backends/linux/procfs.h"
#include "backends/linux/systemd_scope.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"

#define PARENT_VARIABLE "SEALCELL_CGROUP_PARENT"
#define REMEDY_DELEGATE                                                                            \
    "have systemd delegate the controllers: add 'Delegate=cpu memory pids' to user@.service"
#define LEAF_NAME "sealcell-supervisor"

static const struct {
    const char *v1, *v2; /* v2 counts CPU time with no controller */
} controllers[CGROUP_ROLE_COUNT] = {
    [CGROUP_MEMORY] = {"memory", "memory"},
    [CGROUP_PIDS] = {"pids", "pids"},
    [CGROUP_CPU] = {"cpu", "cpu"},
    [CGROUP_CPU_TIME] = {"cpuacct", NULL},
};

struct cgroup_search {
    struct arena *arena;
    mount_list mounts;
    const char *named_parent;
    char membership[16384]; /* /proc/self/cgroup */
};

static bool has_word(const char *list, const char *word)
{
    for (size_t length; *list; list += length + (list[length] != '\0')) {
        length = strcspn(list, ", \n");
        if (length == strlen(word) && strncmp(list, word, length) == 0)
            return true;
    }
    return false;
}

/* This process's group in a v1 controller's hierarchy, or in the v2 one for NULL. */
static const char *own_group(const struct cgroup_search *search, const char *controller)
{
    char *rest = arena_strdup(search->arena, search->membership);
    for (char *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *names = strsep(&line, ":");
        if (line && (controller ? has_word(names, controller) : !*names))
            return line;
    }
    return NULL;
}

static const struct mount_entry *find_mount(const struct cgroup_search *search,
                                            const char *controller, const char *group)
{
    const struct mount_entry *found = NULL;
    LIST_EACH (mount, search->mounts)
        if (text_equal(mount->type, controller ? "cgroup" : "cgroup2") &&
            (!controller || has_word(mount->options, controller)) &&
            path_is_within(group, mount->root))
            found = mount;
    return found;
}

static const char *find_parent(const struct cgroup_search *search, const char *controller)
{
    const char *group = own_group(search, controller);
    if (group && search->named_parent)
        group = search->named_parent;
    const struct mount_entry *mount = group ? find_mount(search, controller, group) : NULL;
    if (!mount)
        return NULL;
    if (search->named_parent && path_is_within(group, mount->point))
        return group;
    const char *below = group + strlen(mount->root);
    below = path_clean_relative(search->arena, below + (*below == '/'));
    return below ? path_join(search->arena, mount->point, below) : NULL;
}

static bool is_writable(const char *dir)
{
    return dir && faccessat(AT_FDCWD, dir, W_OK, AT_EACCESS) == 0;
}

static bool group_lists(struct arena *arena, const char *group, const char *file, const char *word)
{
    char words[512];
    return file_read_small(AT_FDCWD, path_join(arena, group, file), words, sizeof words) == 0 &&
           has_word(words, word);
}

static int group_write(struct arena *arena, const char *group, const char *file, const char *text)
{
    return file_write_small(AT_FDCWD, path_join(arena, group, file), text);
}

/* Memory goes first: it fails on a group with processes, where the others would make it threaded.
 */
static bool enable_controllers(struct arena *arena, const char *group)
{
    for (enum cgroup_role role = CGROUP_MEMORY; role <= CGROUP_CPU; role++) {
        const char *name = controllers[role].v2;
        if (!group_lists(arena, group, "cgroup.subtree_control", name) &&
            group_write(arena, group, "cgroup.subtree_control", arena_printf(arena, "+%s", name)) <
                0 &&
            role == CGROUP_MEMORY)
            return false;
    }
    return true;
}

/*
 * A v2 group that has processes cannot delegate controllers, so its only process moves to a leaf.
 */
static bool step_into_leaf(struct cgroup_layout *layout, const char *group)
{
    struct arena *arena = layout->arena;
    char members[64];
    file_read_small(AT_FDCWD, path_join(arena, group, "cgroup.procs"), members, sizeof members);
    if (!text_equal(members, arena_printf(arena, "%d\n", getpid())) ||
        !group_lists(arena, group, "cgroup.controllers", "memory"))
        return false;
    const char *leaf = path_join(arena, group, LEAF_NAME);
    if (mkdir(leaf, 0755) < 0 && errno != EEXIST)
        return false;
    layout->leaf = leaf;
    if (group_write(arena, leaf, "cgroup.procs", "0") == 0 && enable_controllers(arena, group))
        return true;
    cgroup_layout_leave(layout);
    return false;
}

static int read_membership(struct cgroup_search *search)
{
    return file_read_small(AT_FDCWD, "/proc/self/cgroup", search->membership,
                           sizeof search->membership);
}

/* Finds a v2 parent that passes controllers down. Otherwise says why there is none. */
static int find_delegated_parent(struct cgroup_search *search, struct cgroup_layout *layout,
                                 struct error *err)
{
    const char *group = find_parent(search, NULL);
    if (layout->unified && enable_controllers(search->arena, group))
        return 0;
    if (search->named_parent)
        return error_errno(err, "cannot enable the memory controller in %s", group);
    if (layout->unified && step_into_leaf(layout, group))
        return 0;
    if (systemd_scope_enter(search->arena, group, err) < 0)
        return -1;
    read_membership(search);
    group = find_parent(search, NULL);
    layout->unified = is_writable(group) ? group : NULL;
    if (!layout->unified || !step_into_leaf(layout, group))
        return error_set(err, REMEDY_DELEGATE);
    layout->leaf = NULL; /* systemd removes the whole scope */
    /* Before version 252, systemd keeps the cpu controller from users. */
    if (geteuid() != 0)
        error_set(err, REMEDY_DELEGATE);
    return 0;
}

/* In v2, moving a process takes the right to write the group that holds both ends. */
static int check_named_parent_is_in_reach(struct cgroup_search search, const char *parent,
                                          struct error *err)
{
    const char *name = search.named_parent;
    search.named_parent = NULL;
    const char *common = find_parent(&search, NULL);
    while (common && !path_is_within(parent, common))
        common = path_parent(search.arena, common);
    if (!common || is_writable(path_join(search.arena, common, "cgroup.procs")))
        return 0;
    error_set(err,
              PARENT_VARIABLE " names %s, but you may not move a process there from your own group",
              name);
    return error_remedy(err, "start sealcell inside the tree that is delegated to you");
}

static bool swap_is_unaccounted(const struct cgroup_layout *layout, int version)
{
    struct sysinfo system;
    if (version == 0 || (sysinfo(&system) == 0 && system.totalswap == 0))
        return false;
    /* The v2 root has no memory files, and there a missing one is refused when it is written. */
    const char *parent = layout->parents[CGROUP_MEMORY];
    const char *present = version == 2 ? "memory.max" : "memory.limit_in_bytes";
    const char *swap = version == 2 ? "memory.swap.max" : "memory.memsw.limit_in_bytes";
    return access(path_join(layout->arena, parent, present), F_OK) == 0 &&
           access(path_join(layout->arena, parent, swap), F_OK) < 0;
}

static void assign_roles(const struct cgroup_search *search, struct cgroup_layout *layout,
                         struct plan_target *target)
{
    for (enum cgroup_role role = 0; role < CGROUP_ROLE_COUNT; role++) {
        const char *name = controllers[role].v2;
        bool is_v1 = name && own_group(search, controllers[role].v1);
        if (layout->unified && !is_v1 &&
            (!name ||
             group_lists(search->arena, layout->unified, "cgroup.subtree_control", name))) {
            layout->parents[role] = layout->unified;
            target->cgroup_version[role] = 2;
            continue;
        }
        const char *parent = find_parent(search, controllers[role].v1);
        if (is_writable(parent)) {
            layout->parents[role] = parent;
            target->cgroup_version[role] = 1;
        }
    }
}

static void find_callers_groups(struct cgroup_search search, struct cgroup_layout *layout)
{
    search.named_parent = NULL;
    for (size_t i = 0; i < COUNT_OF(layout->v1); i++) {
        const char *name = i < CGROUP_ROLE_COUNT ? controllers[i].v1 : "cpuset";
        layout->v1[i] = (struct v1_controller){name, find_parent(&search, name)};
    }
    layout->callers_unified = find_parent(&search, NULL);
}

int cgroup_layout_find(struct arena *arena, struct cgroup_layout *layout,
                       struct plan_target *target, struct error *err)
{
    struct cgroup_search search = {.arena = arena, .named_parent = getenv(PARENT_VARIABLE)};
    *layout = (struct cgroup_layout){.arena = arena};
    if (search.named_parent && !*search.named_parent)
        search.named_parent = NULL;
    if (read_membership(&search) < 0 && errno != ENOENT)
        return error_errno(err, "cannot read /proc/self/cgroup");
    if (procfs_mounts(arena, &search.mounts, err) < 0)
        return -1;

    const char *unified = find_parent(&search, NULL);
    layout->unified = is_writable(unified) ? unified : NULL;
    if (search.named_parent && layout->unified &&
        check_named_parent_is_in_reach(search, unified, err) < 0)
        return -1;
    struct error problem;
    error_set(&problem, "set " PARENT_VARIABLE " to a group that you can write, with the memory, "
                        "pids and cpu controllers");
    if (unified && !own_group(&search, "memory"))
        find_delegated_parent(&search, layout, &problem);
    assign_roles(&search, layout, target);
    find_callers_groups(search, layout);
    if (search.named_parent && !layout->parents[CGROUP_MEMORY]) {
        error_set(err, PARENT_VARIABLE " names %s, which cannot be used", search.named_parent);
        return error_remedy(err, "name a cgroup that you can write, with the memory controller and "
                                 "no process of its own");
    }
    target->cgroup_problem = arena_strdup(arena, problem.message);
    target->swap_is_unaccounted =
        swap_is_unaccounted(layout, target->cgroup_version[CGROUP_MEMORY]);
    return 0;
}

int cgroup_layout_export_parent(const struct cgroup_layout *layout, struct error *err)
{
    const char *named = getenv(PARENT_VARIABLE);
    if ((named && *named) || !layout->unified || layout->parents[CGROUP_MEMORY] != layout->unified)
        return 0;
    return setenv(PARENT_VARIABLE, layout->unified, 1) < 0
               ? error_errno(err, "cannot set " PARENT_VARIABLE)
               : 0;
}

bool cgroup_layout_restore(struct arena *arena, const char *group, unsigned own_subgroups)
{
    struct stat status;
    /*
     * Each subgroup adds to st_nlink. Any other subgroup is a quarantined task's, and keeps its
     * limits.
     */
    return stat(group, &status) == 0 && status.st_nlink <= 2 + own_subgroups &&
           group_write(arena, group, "cgroup.subtree_control", "-cpu -pids -memory") == 0;
}

void cgroup_layout_leave(struct cgroup_layout *layout)
{
    if (!layout->leaf)
        return;
    const char *group = path_parent(layout->arena, layout->leaf);
    if (cgroup_layout_restore(layout->arena, group, 1) &&
        group_write(layout->arena, group, "cgroup.procs", "0") == 0)
        rmdir(layout->leaf);
    layout->leaf = NULL;
}
