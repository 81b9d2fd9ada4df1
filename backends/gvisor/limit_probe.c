#include "backends/gvisor/limit_probe.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/guest/cache.h"
#include "backends/guest/jail.h"
#include "backends/gvisor/probe_status.h"
#include "base/clock.h"
#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/ipc/spawn.h"
#include "compiler/resolve/load.h"

#define PROBE_HELPER "sealcell-probe"
#define PROBE_PROGRAM "/" PROBE_HELPER

enum {
    MIB = 1024 * 1024,
    TIMEOUT_MS = 120000,
    SAMPLING_S = 20, /* how long a probe waits for a sample to end it */
    /*
     * With a cgroup, it is enough that less than this is charged to it. Reaching the limit would be
     * an OOM kill, which a container runtime around sealcell reports as its own.
     */
    MEMORY_LIMIT = 192 * MIB,
    BEYOND_MEMORY_LIMIT = 256 * MIB,
    CPU_SHARE = 250, /* in thousandths */
    /* A share is granted for 100 ms at a time, and a run may span a part of two such periods. */
    CPU_SHARE_SLACK_MS = 300
};

/* The supervisor keeps `wall`, `grace` and `output` by itself, whatever runsc does. */
static const struct probed_limit {
    enum limit_id id;
    uint64_t amount; /* that the probe tries to exceed */
    const char *failure;
} probed_limits[] = {
    {LIMIT_PIDS, 8, "started more processes than it allowed"},
    {LIMIT_DISK, MIB, "wrote more than it allowed"},
    {LIMIT_FILES, 64, "made more files than it allowed"},
    {LIMIT_MEMORY, 64 * (uint64_t)MIB, "used memory that was not counted"},
    {LIMIT_CPU, 50, "used CPU time that was not counted"},
    {LIMIT_CPUS, 200, "used more than its share"},
};

struct probe_run {
    const struct limit_probe *probe;
    const struct probed_limit *limit;
    struct sandbox_event end;
    struct sandbox_report report;
    uint64_t elapsed_ms;
};

static void set_limit(struct limit limits[LIMIT_COUNT], enum limit_id id, uint64_t value)
{
    limits[id] = (struct limit){.set = true, .value = value};
}

static void choose_limits(const struct probe_run *run, struct limit limits[LIMIT_COUNT])
{
    const struct probed_limit *limit = run->limit;
    set_limit(limits, LIMIT_WALL, TIMEOUT_MS);
    set_limit(limits, LIMIT_DISK, 4 * (uint64_t)MIB);
    if (limit->id == LIMIT_CPUS) {
        set_limit(limits, LIMIT_CPU, limit->amount);
        set_limit(limits, LIMIT_CPUS, CPU_SHARE);
    } else {
        set_limit(limits, limit->id, limit->id == LIMIT_MEMORY ? MEMORY_LIMIT : limit->amount);
    }
}

/* It has nothing of the task's policy, input or image. */
static const struct plan *plan_probe(const struct probe_run *run, struct error *err)
{
    const struct limit_probe *probe = run->probe;
    struct arena *arena = probe->host->arena;
    const char *helper = spawn_find_helper(arena, PROBE_HELPER, err);
    if (!helper)
        return NULL;
    struct diagnostics diags = {.arena = arena};
    struct limit limits[LIMIT_COUNT] = {0};
    choose_limits(run, limits);
    struct plan_target target = probe->task->target;
    target.input = target.input_origin = target.project = NULL;
    target.image = NULL;
    target.etc = NULL;
    target.cache_dir = probe->host->guest->target.cache_dir;
    string_list with = {0};
    LIST_PUSH(arena, with, "accept weaker limits; accept weaker isolation");
    const struct policy *policy = policy_resolve(arena, "high", &with, &diags);
    const struct plan *lowered = policy ? plan_lower(arena, policy, limits, &target, &diags) : NULL;
    if (!lowered || diags.error_count > 0) {
        jail_plan_error(&diags, err);
        return NULL;
    }
    struct plan *plan = arena_alloc(arena, sizeof *plan);
    *plan = *lowered;
    LIST_PUSH(arena, plan->mounts, {MOUNT_BIND, PROBE_PROGRAM, helper, RIGHT_READ | RIGHT_EXEC});
    return plan;
}

static int create(const struct probe_run *run, const char *id, int streams, struct ledger *ledger,
                  struct sandbox **out, struct error *err)
{
    struct arena *arena = run->probe->host->arena;
    const struct plan *plan = plan_probe(run, err);
    if (!plan)
        return -1;
    char **argv = arena_alloc(arena, 5 * sizeof *argv);
    argv[0] = arena_strdup(arena, PROBE_PROGRAM);
    argv[1] = arena_strdup(arena, limit_kinds[run->limit->id].name);
    argv[2] = arena_printf(arena, "%" PRIu64,
                           plan->sampled[LIMIT_MEMORY] ? BEYOND_MEMORY_LIMIT : run->limit->amount);
    argv[3] = arena_printf(arena, "%d", plan->sampled[run->limit->id] ? SAMPLING_S : 0);
    const struct sandbox_spec spec = {plan,
                                      id,
                                      argv,
                                      .cwd = "",
                                      .stdio = {streams, streams, streams},
                                      .egress_listeners = -1,
                                      .interrupt = run->probe->interrupt};
    return guest_create(run->probe->host, &spec, ledger, out, err);
}

static int run_to_end(struct probe_run *run, struct sandbox *sandbox, struct error *err)
{
    struct sandbox_handles handles;
    if (guest_finish_preparing(sandbox, err) < 0)
        return -1;
    uint64_t began = clock_now_ms(), deadline = began + TIMEOUT_MS;
    if (guest_start(sandbox, &handles, err) < 0)
        return -1;
    while (run->end.kind == EVENT_NONE || run->end.kind == EVENT_INPUT_READ) {
        struct pollfd watched[] = {{handles.events, POLLIN}, {run->probe->interrupt, POLLIN}};
        if (clock_now_ms() >= deadline)
            return error_set(err, "its probe did not end within %d s", TIMEOUT_MS / 1000);
        if (poll(watched, COUNT_OF(watched), clock_timeout_ms(deadline)) < 0 && errno != EINTR)
            return error_errno(err, "cannot wait for its probe");
        if (watched[1].revents)
            return error_set(err, "interrupted");
        guest_next_event(sandbox, &run->end);
    }
    run->elapsed_ms = clock_now_ms() - began;
    return 0;
}

/* Without a cache folder that can be written, the state folder's cache serves. */
static int open_cache(const struct backend_host *host, const char *name, size_t max_entries,
                      struct cache_dir *out, struct error *err)
{
    struct arena *arena = host->arena;
    char state[PATH_MAX];
    if (cache_dir_open(arena, name, max_entries, out, err) == 0 && access(out->path, W_OK) == 0)
        return 0;
    if (!realpath(arena_printf(arena, "/proc/self/fd/%d", host->guest->target.cache_dir), state))
        return error_errno(err, "cannot find a cache folder");
    *out = (struct cache_dir){arena, path_join(arena, state, name), max_entries};
    if (path_make_dirs(AT_FDCWD, out->path, 0700) < 0)
        return error_errno(err, "cannot make %s", out->path);
    return 0;
}

static int run_probe(struct probe_run *run, struct error *err)
{
    struct backend_host *host = run->probe->host;
    struct cache_dir jobs;
    if (open_cache(host, CACHE_DIR_JOBS, 0, &jobs, err) < 0)
        return -1;
    AUTO_FD int ledgers = open(jobs.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_FD int ours = -1;
    AUTO_FD int streams = -1;
    if (ledgers < 0 || fd_socket_pair(SOCK_STREAM, &ours, &streams) < 0)
        return error_errno(err, "cannot prepare its probe");
    AUTO_LEDGER struct ledger ledger = LEDGER_NONE;
    struct sandbox *sandbox = NULL;
    const char *id = guest_begin_job(host->arena, ledgers, &ledger, err);
    bool has_failed = !id || create(run, id, streams, &ledger, &sandbox, err) < 0 ||
                      run_to_end(run, sandbox, err) < 0;
    if (sandbox) {
        guest_collect(sandbox, &run->report);
        json_decref(run->report.denials);
    }
    return guest_end_job(&ledger, has_failed, err);
}

static bool exited_with(const struct probe_run *run, enum probe_status status)
{
    return run->end.kind == EVENT_ENDED && WIFEXITED(run->end.status) &&
           WEXITSTATUS(run->end.status) == (int)status;
}

static bool has_held(const struct probe_run *run)
{
    const struct probed_limit *limit = run->limit;
    if (run->end.kind == EVENT_LIMIT && limit->id == LIMIT_CPUS)
        return run->end.limit == LIMIT_CPU &&
               (run->elapsed_ms + CPU_SHARE_SLACK_MS) * CPU_SHARE / 1000 >= limit->amount;
    if (run->end.kind == EVENT_LIMIT)
        return run->end.limit == limit->id;
    if (limit->id == LIMIT_MEMORY && !run->probe->task->sampled[LIMIT_MEMORY])
        return exited_with(run, PROBE_EXCEEDED) &&
               run->report.peak_memory_bytes > (int64_t)limit->amount;
    return exited_with(run, PROBE_REFUSED);
}

static int explain_failure(const struct probe_run *run, struct error *err)
{
    if (run->end.kind == EVENT_CRASHED || run->end.kind == EVENT_SETUP_FAILED) {
        *err = run->end.error;
        return -1;
    }
    return error_set(err, "its probe ended in an unexpected way (event %d, status %d)",
                     (int)run->end.kind, run->end.status);
}

static int prove(void *context, const char *path, json_t *details, struct error *err)
{
    (void)path, (void)details;
    struct probe_run *run = context;
    const char *name = limit_kinds[run->limit->id].name, *version = run->probe->runsc->version;
    if (run_probe(run, err) == 0) {
        if (has_held(run))
            return 0;
        if (exited_with(run, PROBE_EXCEEDED) ||
            (run->end.kind == EVENT_LIMIT && run->limit->id == LIMIT_CPUS)) {
            error_coded(err, ERROR_BACKEND_UNAVAILABLE,
                        "the '%s' limit does not hold on runsc %s: a probe %s", name, version,
                        run->limit->failure);
            return error_remedy(err, "set SEALCELL_RUNSC to another release");
        }
        explain_failure(run, err);
    }
    error_context(err, "cannot prove the '%s' limit on runsc %s", name, version);
    err->code = ERROR_BACKEND_UNAVAILABLE;
    return -1;
}

/* runsc itself is in every key. These are the other programs that a limit rests on. */
static const char *identify_programs(const struct limit_probe *probe, struct error *err)
{
    struct arena *arena = probe->host->arena;
    const char *dir = probe->runsc->programs,
               *relay = spawn_find_helper(arena, "sealcell-relay", err);
    string_list names = {0};
    if (!relay)
        return NULL;
    if (dir && dir_list(arena, AT_FDCWD, dir, &names) < 0) {
        error_errno(err, "cannot list %s", dir);
        return NULL;
    }
    const char *all = arena_printf(arena, "%s %s", cache_file_identity(arena, probe->agent),
                                   cache_file_identity(arena, relay));
    LIST_EACH (name, names)
        all = arena_printf(arena, "%s %s", all,
                           cache_file_identity(arena, path_join(arena, dir, *name)));
    return all;
}

int limit_probe_all(const struct limit_probe *probe, struct error *err)
{
    const struct plan *task = probe->task;
    struct cache_dir proven;
    const char *programs = identify_programs(probe, err);
    if (!programs || open_cache(probe->host, CACHE_DIR_PROBES, CACHE_MAX_PROBES, &proven, err) < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(probed_limits); i++) {
        enum limit_id id = probed_limits[i].id;
        /* With no cgroup, the policy has accepted that `cpus` is only where the task starts. */
        if (!task->limits[id].set || (id == LIMIT_CPUS && task->cpu_affinity > 0))
            continue;
        const char *inputs = arena_printf(probe->host->arena, "%s %d %s", limit_kinds[id].name,
                                          task->sampled[id], programs);
        struct probe_run run = {probe, &probed_limits[i]};
        AUTO_CACHE_ENTRY struct cache_entry entry = CACHE_ENTRY_NONE;
        if (cache_dir_obtain(&proven, cache_key(probe->host, probe->runsc->path, inputs), prove,
                             &run, probe->interrupt, &entry, err) < 0)
            return -1;
    }
    return 0;
}
