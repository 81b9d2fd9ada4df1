/* Teardown from the ledger alone. Every step can be repeated. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "backends/linux/resources.h"
#include "backends/linux/sandbox.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/tree.h"

enum {
    LINGER_DEADLINE_MS = 10000
};

/* The pid may have been reused since it was listed, so ask again once it is pinned. */
static int open_member(struct arena *arena, const struct resource *group, pid_t pid)
{
    AUTO_FD int pidfd = pidfd_open(pid, 0);
    char groups[16384];
    if (pidfd < 0 || file_read_small(AT_FDCWD, arena_printf(arena, "/proc/%d/cgroup", pid), groups,
                                     sizeof groups) < 0)
        return -1;
    return strstr(groups, path_basename(group->name)) ? fd_take(&pidfd) : -1;
}

/* Returns 1 if the group had members, and 0 if it is empty or gone. */
static int kill_members(const struct resource *group, uint64_t deadline)
{
    AUTO_ARENA struct arena arena = {0};
    pid_list members = {0};
    if (resource_cgroup_members(&arena, group, &members) < 0)
        return errno == ENOENT || errno == ENODEV ? 0 : -1;
    if (members.count == 0)
        return 0;
    file_write_small(AT_FDCWD, path_join(&arena, group->name, "cgroup.kill"), "1");
    file_write_small(AT_FDCWD, path_join(&arena, group->name, "pids.max"), "0");
    AUTO_FD int last = -1;
    LIST_EACH (pid, members) {
        AUTO_FD int member = open_member(&arena, group, *pid);
        if (member >= 0 && pidfd_send_signal(member, SIGKILL, NULL, 0) == 0) {
            fd_close(&last);
            last = fd_take(&member);
        }
    }
    fd_wait(last, POLLIN, last >= 0 ? deadline : clock_now_ms() + 1);
    return 1;
}

static int empty_cgroup(const struct resource *group, struct error *err)
{
    if (rmdir(group->name) == 0 || errno == ENOENT)
        return 0;
    uint64_t deadline = clock_now_ms() + KILL_DEADLINE_MS;
    for (int had_members; (had_members = kill_members(group, deadline)) != 0;) {
        if (had_members < 0)
            return error_errno(err, "cannot list the processes in %s", group->name);
        if (clock_now_ms() >= deadline)
            return error_set(err, "processes in %s outlived SIGKILL", group->name);
    }
    return 0;
}

/* A process leaves its group a moment after it is reported dead, and v1 has no event for that. */
static int remove_cgroup(const struct resource *group, struct error *err)
{
    uint64_t deadline = clock_now_ms() + LINGER_DEADLINE_MS;
    while (rmdir(group->name) < 0 && errno != ENOENT) {
        if (errno != EBUSY || clock_now_ms() >= deadline)
            return error_errno(err, "cannot remove the cgroup %s", group->name);
        poll(NULL, 0, 1);
    }
    return 0;
}

static int end_process(const struct resource *resource, struct error *err)
{
    AUTO_FD int pidfd = container_open_process(resource->entry);
    if (pidfd < 0)
        return errno == ESRCH || errno == EXDEV
                   ? 0
                   : error_errno(err, "cannot look up %s", resource->name);
    /* A keeper exits by itself once it has killed the rest. */
    if (resource_is(resource, "keeper") && pidfd_send_signal(pidfd, SIGCONT, NULL, 0) == 0 &&
        fd_wait(pidfd, POLLIN, clock_now_ms() + KILL_DEADLINE_MS) > 0)
        return 0;
    pidfd_send_signal(pidfd, SIGKILL, NULL, 0);
    if (fd_wait(pidfd, POLLIN, clock_now_ms() + KILL_DEADLINE_MS) <= 0)
        return error_set(err, "%s outlived SIGKILL", resource->name);
    return 0;
}

/*
 * Descriptors that the task left in flight on a socket are collected a moment after it dies, and a
 * loop device lets go a moment after its last mount. Neither has an event to wait for.
 */
static int await_release(const struct resource *resource, struct error *err)
{
    uint64_t deadline = clock_now_ms() + LINGER_DEADLINE_MS;
    while (resource_is(resource, "loop_device") ? resource_holds_image(resource) > 0
                                                : resource_count_mounts(resource) > 0) {
        if (clock_now_ms() >= deadline)
            return error_set(err, "something holds %s open", resource->name);
        poll(NULL, 0, 1);
    }
    return 0;
}

/* A supervisor that lives is still in its leaf, and does this itself when it leaves. */
static int remove_supervisor_leaf(const struct resource *resource, struct error *err)
{
    (void)err;
    AUTO_ARENA struct arena arena = {0};
    if (rmdir(resource->name) == 0)
        cgroup_layout_restore(&arena, path_parent(&arena, resource->name), 0);
    return 0;
}

static int remove_dir(const struct resource *resource, struct error *err)
{
    if (tree_remove(resource->name, err) < 0)
        return error_context(err, "removing %s", resource->name);
    return 0;
}

/* What the task left in the host's /dev/shm would otherwise pass to the uid's next holder. */
static int remove_shared_memory(const struct resource *resource, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    string_list paths = {0};
    if (resource_shared_memory(&arena, resource, &paths) < 0)
        return error_errno(err, "cannot list %s", resource->name);
    LIST_EACH (path, paths)
        if (unlink(*path) < 0 && tree_remove(*path, err) < 0)
            return -1;
    return 0;
}

static int release_uid(const struct resource *resource, struct error *err)
{
    int reserved = identity_is_reserved(resource->name, json_get_string(resource->entry, "holder"));
    if (reserved < 0 || (reserved && unlink(resource->name) < 0))
        return error_errno(err, "cannot release %s", resource->name);
    return 0;
}

/* Processes go first: a live one could recreate the files that we remove. */
static const struct {
    const char *kind;
    int (*apply)(const struct resource *resource, struct error *err);
    enum ending outlasts;
    bool holds_files;
    bool waits_for_success; /* it is skipped if an earlier step failed */
} steps[] = {
    {"cgroup", empty_cgroup},
    {"init", end_process},
    {"keeper", end_process},
    {"folder", remove_dir, ENDED_BOOT, .holds_files = true, .waits_for_success = true},
    {"shared_memory", remove_shared_memory, ENDED_CONTAINER, .waits_for_success = true},
    {"cgroup", remove_cgroup},
    {"mount_namespace", await_release, ENDED_CONTAINER},
    {"loop_device", await_release, ENDED_CONTAINER, .holds_files = true},
    {"supervisor_leaf", remove_supervisor_leaf},
};

int linux_destroy(struct ledger *ledger, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    struct resources resources = resources_of(&arena, ledger);
    struct error later;
    int result = 0;
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        if (resources.ended > steps[i].outlasts || (result < 0 && steps[i].waits_for_success) ||
            (ledger->keeps_files && steps[i].holds_files))
            continue;
        LIST_EACH (resource, resources.list)
            if (resource_is(resource, steps[i].kind) &&
                steps[i].apply(resource, result < 0 ? &later : err) < 0)
                result = -1;
    }
    /*
     * The uid stays reserved for as long as anything of the task's may be left. A failed step does
     * not show that: a read-only file system refuses to remove even what was never made.
     */
    if (!resources_are_gone(ledger, &resources))
        return result;
    LIST_EACH (resource, resources.list)
        if (resource_is(resource, "uid") && release_uid(resource, err) < 0)
            return -1;
    return 0;
}
