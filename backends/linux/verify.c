/* Asks the kernel about each resource in the ledger. Nothing here changes anything. */
#include <errno.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "backends/linux/identity.h"
#include "backends/linux/linux.h"
#include "backends/linux/resources.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"

struct inspection {
    struct arena *arena;
    struct ledger *ledger;
    struct cleanup_proof *proof;
    const struct resources *resources;
    const struct resource *resource;
};

static void report(const struct inspection *inspection, enum cleanup_part part, const char *method,
                   enum finding found, size_t remaining)
{
    proof_add(inspection->proof,
              (struct cleanup_check){part, inspection->resource->name, method, found,
                                     (unsigned)remaining,
                                     found == FOUND_UNKNOWN && errno ? strerror(errno) : NULL});
}

static enum finding find_path(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 ? FOUND_PRESENT : errno == ENOENT ? FOUND_GONE : FOUND_UNKNOWN;
}

/* A missing folder proves nothing where its hierarchy is not mounted. */
static bool hierarchy_is_visible(struct arena *arena, const char *path)
{
    struct statfs filesystem;
    do
        path = path_parent(arena, path);
    while (statfs(path, &filesystem) < 0 && path[1]);
    errno = ENODEV;
    return path[1] &&
           (filesystem.f_type == CGROUP_SUPER_MAGIC || filesystem.f_type == CGROUP2_SUPER_MAGIC);
}

static void check_cgroup(const struct inspection *inspection)
{
    const struct resource *group = inspection->resource;
    enum finding found = find_path(group->name);
    pid_list members = {0};
    if (inspection->resources->container != CONTAINER_THIS) {
        errno = 0;
        report(inspection, PART_PROCESSES,
               "none: it is another container's, and to ask for that takes CAP_DAC_READ_SEARCH",
               FOUND_UNKNOWN, 0);
        return;
    }
    if ((found == FOUND_GONE && !hierarchy_is_visible(inspection->arena, group->name)) ||
        (found == FOUND_PRESENT && resource_cgroup_members(inspection->arena, group, &members) < 0))
        found = FOUND_UNKNOWN;
    report(inspection, PART_PROCESSES, "lstat: the kernel removes only an empty cgroup", found,
           members.count);
}

/* Init is in the task's cgroups, which the ledger lists before it. A keeper is not. */
static void check_foreign_process(const struct inspection *inspection)
{
    const struct cleanup_proof *proof = inspection->proof;
    bool is_gone = resource_is(inspection->resource, "init") &&
                   proof->parts[PART_PROCESSES].checked &&
                   proof_part_is_gone(proof, PART_PROCESSES);
    errno = 0;
    report(inspection, PART_PROCESSES,
           is_gone ? "inferred: it was in the task's cgroup" : CONTAINER_FOREIGN_PID_METHOD,
           is_gone ? FOUND_GONE : FOUND_UNKNOWN, 0);
}

static void check_process(const struct inspection *inspection)
{
    AUTO_FD int pidfd = container_open_process(inspection->resource->entry);
    if (pidfd < 0 && errno == EXDEV) {
        check_foreign_process(inspection);
        return;
    }
    enum finding found = pidfd >= 0 ? FOUND_PRESENT : errno == ESRCH ? FOUND_GONE : FOUND_UNKNOWN;
    report(inspection, PART_PROCESSES,
           resource_is(inspection->resource, "init")
               ? "pidfd and start time: a pid namespace's init exits last"
               : "pidfd and start time",
           found, pidfd >= 0);
}

static void check_descendants(const struct inspection *inspection)
{
    struct ledger copy = {.fd = inspection->ledger->fd, .resources = json_array()};
    struct error unreadable;
    ledger_read(&copy, &unreadable);
    errno = 0;
    report(inspection, PART_PROCESSES, "the keeper, which adopts orphans, waited until ECHILD",
           copy.emptied ? FOUND_GONE : FOUND_UNKNOWN, 0);
    copy.fd = -1;
    ledger_close(&copy);
}

static void check_mount_namespace(const struct inspection *inspection)
{
    long count = resource_count_mounts(inspection->resource);
    report(inspection, PART_MOUNTS, "listmount by namespace id",
           count < 0   ? FOUND_UNKNOWN
           : count > 0 ? FOUND_PRESENT
                       : FOUND_GONE,
           count > 0 ? (size_t)count : 0);
}

static void check_dir(const struct inspection *inspection)
{
    const char *dir = inspection->resource->name;
    enum finding found = find_path(dir);
    report(inspection, PART_WORKSPACE, "lstat", found, 0);
    if (found == FOUND_GONE)
        return;
    mount_list mounts = {0};
    struct error unreadable;
    size_t count = 0;
    found = procfs_mounts(inspection->arena, &mounts, &unreadable) < 0 ? FOUND_UNKNOWN : FOUND_GONE;
    LIST_EACH (mount, mounts)
        count += path_is_within(mount->point, dir);
    report(inspection, PART_MOUNTS, "mountinfo, beneath the folder", count ? FOUND_PRESENT : found,
           count);
}

static void check_loop_device(const struct inspection *inspection)
{
    int attached = resource_holds_image(inspection->resource);
    report(inspection, PART_WORKSPACE, "the device's backing_file in sysfs",
           attached < 0 ? FOUND_UNKNOWN
           : attached   ? FOUND_PRESENT
                        : FOUND_GONE,
           0);
}

static void check_shared_memory(const struct inspection *inspection)
{
    string_list paths = {0};
    int listed = resource_shared_memory(inspection->arena, inspection->resource, &paths);
    report(inspection, PART_WORKSPACE, "listing, for what the task's uid owns",
           listed < 0    ? FOUND_UNKNOWN
           : paths.count ? FOUND_PRESENT
                         : FOUND_GONE,
           0);
}

static void check_uid(const struct inspection *inspection)
{
    const struct resource *link = inspection->resource;
    int reserved = identity_is_reserved(link->name, json_get_string(link->entry, "holder"));
    report(inspection, PART_PROCESSES, "readlink of the uid's reservation",
           reserved < 0 ? FOUND_UNKNOWN
           : reserved   ? FOUND_PRESENT
                        : FOUND_GONE,
           0);
}

static const struct checker {
    const char *kind;
    void (*check)(const struct inspection *inspection);
    enum cleanup_part part;
    enum ending outlasts;
} checkers[] = {
    {"cgroup", check_cgroup, PART_PROCESSES},
    {"init", check_process, PART_PROCESSES},
    {"keeper", check_process, PART_PROCESSES},
    {"descendants", check_descendants, PART_PROCESSES},
    {"mount_namespace", check_mount_namespace, PART_MOUNTS, ENDED_CONTAINER},
    {"folder", check_dir, PART_WORKSPACE, ENDED_BOOT},
    {"loop_device", check_loop_device, PART_WORKSPACE, ENDED_CONTAINER},
    {"shared_memory", check_shared_memory, PART_WORKSPACE, ENDED_CONTAINER},
    {"uid", check_uid, PART_PROCESSES, ENDED_BOOT},
};

static void check_resource(const struct inspection *inspection)
{
    enum ending ended = inspection->resources->ended;
    for (const struct checker *checker = checkers; checker < checkers + COUNT_OF(checkers);
         checker++) {
        if (!resource_is(inspection->resource, checker->kind))
            continue;
        if (ended <= checker->outlasts)
            checker->check(inspection);
        else
            report(inspection, checker->part,
                   ended == ENDED_BOOT ? "the host has restarted since" : CONTAINER_ENDED_METHOD,
                   FOUND_GONE, 0);
        return;
    }
    errno = ENOTSUP;
    report(inspection, PART_PROCESSES, "none: a newer sealcell made it", FOUND_UNKNOWN, 0);
}

static bool is_clear(const struct cleanup_proof *proof, enum cleanup_part part)
{
    return !proof->parts[part].checked || proof_part_is_gone(proof, part);
}

/* For what lasts only as long as something else, and that the kernel has no way to look up. */
static void infer(struct cleanup_proof *proof, enum cleanup_part part, const char *resource,
                  const char *method, bool holder_is_gone)
{
    proof_add(proof, (struct cleanup_check){part, resource, method,
                                            holder_is_gone ? FOUND_GONE : FOUND_UNKNOWN});
}

static void check_all(struct ledger *ledger, const struct resources *resources, bool with_uid,
                      struct cleanup_proof *proof)
{
    AUTO_ARENA struct arena arena = {0};
    struct inspection inspection = {&arena, ledger, proof, resources};
    const json_t *init = NULL;
    bool has_namespace_id = false;
    LIST_EACH (resource, resources->list) {
        inspection.resource = resource;
        /* The leaf is the supervisor's, not the task's. */
        if (!resource_is(resource, "uid") && !resource_is(resource, "supervisor_leaf"))
            check_resource(&inspection);
        if (resource_is(resource, "init") || resource_is(resource, "keeper"))
            init = resource->entry;
        has_namespace_id |= resource_is(resource, "mount_namespace");
    }
    if (json_is_true(json_object_get(init, "mounts")) && !has_namespace_id)
        infer(proof, PART_MOUNTS, "the task's mount namespace",
              "inferred: its mounts were private, and end with its last process",
              is_clear(proof, PART_PROCESSES));
    if (json_is_true(json_object_get(init, "tmpfs")))
        infer(proof, PART_WORKSPACE, "the task's tmpfs",
              "inferred: it is unmounted, having been mounted only in the task's mount namespace",
              is_clear(proof, PART_MOUNTS));
    LIST_EACH (resource, resources->list) {
        inspection.resource = resource;
        if (with_uid && resource_is(resource, "uid"))
            check_resource(&inspection);
    }
    for (enum cleanup_part part = 0; part < PART_COUNT; part++)
        if (!proof->parts[part].checked)
            infer(proof, part, "none", "the ledger shows that none was made", true);
}

bool resources_are_gone(struct ledger *ledger, const struct resources *resources)
{
    AUTO_PROOF struct cleanup_proof proof = {0};
    check_all(ledger, resources, false, &proof);
    return proof_is_complete(&proof);
}

void linux_verify(struct ledger *ledger, struct cleanup_proof *proof)
{
    AUTO_ARENA struct arena arena = {0};
    struct resources resources = resources_of(&arena, ledger);
    check_all(ledger, &resources, true, proof);
}
