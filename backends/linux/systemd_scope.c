#include "backends/linux/systemd_scope.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/digest.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/ipc/spawn.h"

#define OR_NAME_A_PARENT "or set SEALCELL_CGROUP_PARENT to a delegated group with no process in it"

enum {
    BUSCTL_TIMEOUT_MS = 120000, /* well past its own timeout for a call */
    MOVE_DEADLINE_MS = 25000
};

static const struct {
    const char *file, *property;
} inherited_limits[] = {
    {"memory.max", "MemoryMax"},          {"memory.high", "MemoryHigh"},
    {"memory.swap.max", "MemorySwapMax"}, {"pids.max", "TasksMax"},
    {"cpu.max", "CPUQuotaPerSecUSec"},
};

static uint64_t tightest_limit(struct arena *arena, const char *group, const char *file)
{
    uint64_t tightest = UINT64_MAX;
    for (; access(path_join(arena, group, "cgroup.procs"), F_OK) == 0 && group[1];
         group = path_parent(arena, group)) {
        char text[64];
        char *end;
        file_read_small(AT_FDCWD, path_join(arena, group, file), text, sizeof text);
        uint64_t value = strtoull(text, &end, 10);
        uint64_t period = strtoull(end, NULL, 10);
        if (period > 0)
            value = value * 1000000 / period;
        if (end != text && value < tightest)
            tightest = value;
    }
    return tightest;
}

static char **busctl_arguments(struct arena *arena, const char *unit, const char *current_group)
{
    AUTO_BUFFER struct buffer line = {0};
    buffer_printf(&line,
                  "busctl %s --quiet call org.freedesktop.systemd1 /org/freedesktop/systemd1 "
                  "org.freedesktop.systemd1.Manager StartTransientUnit ssa(sv)a(sa(sv)) %s fail "
                  "%zu PIDs au 1 %d Delegate b true CollectMode s inactive-or-failed",
                  geteuid() == 0 ? "--system" : "--user", unit, 3 + COUNT_OF(inherited_limits),
                  getpid());
    for (size_t i = 0; i < COUNT_OF(inherited_limits); i++)
        buffer_printf(&line, " %s t %" PRIu64, inherited_limits[i].property,
                      tightest_limit(arena, current_group, inherited_limits[i].file));
    buffer_puts(&line, " 0");

    LIST(char *) words = {0};
    char *rest = arena_strdup(arena, line.data);
    do
        LIST_PUSH(arena, words, strsep(&rest, " "));
    while (words.items[words.count - 1]);
    return words.items;
}

/* Sets the environment, since `su`, `sudo` and cron leave the bus's address unset or stale. */
static int call_systemd(struct arena *arena, char **argv)
{
    char *envp[] = {arena_printf(arena, "XDG_RUNTIME_DIR=/run/user/%u", geteuid()), NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
    struct spawn_watch watch = {0};
    struct error ignored;
    int status = -1;
    if (posix_spawn(&watch.pid, "/usr/bin/busctl", &actions, NULL, argv, envp) == 0 ||
        posix_spawnp(&watch.pid, "busctl", &actions, NULL, argv, envp) == 0)
        spawn_wait(&watch, BUSCTL_TIMEOUT_MS, -1, &status, &ignored);
    posix_spawn_file_actions_destroy(&actions);
    return status == 0 ? 0 : -1;
}

/* systemd answers before it moves us, and the kernel has no event for a move. */
static bool wait_for_move(const char *unit)
{
    uint64_t deadline = clock_now_ms() + MOVE_DEADLINE_MS;
    for (int pause_ms = 1; clock_now_ms() < deadline; pause_ms += pause_ms < 20) {
        char membership[4096];
        file_read_small(AT_FDCWD, "/proc/self/cgroup", membership, sizeof membership);
        if (strstr(membership, unit))
            return true;
        poll(NULL, 0, pause_ms);
    }
    return false;
}

int systemd_scope_enter(struct arena *arena, const char *current_group, struct error *err)
{
    if (access("/run/systemd/system", F_OK) < 0)
        return error_set(err, "run sealcell alone in a writable cgroup, " OR_NAME_A_PARENT);
    char id[17];
    random_hex(id, sizeof id);
    const char *unit = arena_printf(arena, "sealcell_%s.scope", id);
    if (call_systemd(arena, busctl_arguments(arena, unit, current_group)) == 0 &&
        wait_for_move(unit))
        return 0;
    if (geteuid() == 0)
        return error_set(err, "start systemd's system bus (package dbus), " OR_NAME_A_PARENT);
    return error_set(err,
                     "start your systemd user manager ('loginctl enable-linger %u'; package "
                     "dbus-user-session), " OR_NAME_A_PARENT,
                     geteuid());
}
