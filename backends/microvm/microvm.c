/*
 * The microvm backend: each task gets a virtual machine of its own, restored from a snapshot.
 *
 * A machine's memory is the task's limit rounded up to a power of two, plus room for the kernel. A
 * sync needs memory for each file outside the task's cgroup, so a large `files` limit raises it
 * too.
 */
#include "backends/microvm/microvm.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/sysinfo.h>

#include "backends/microvm/disk.h"
#include "backends/table.h"
#include "base/fs/path.h"
#include "base/ipc/spawn.h"
#include "base/text.h"

#define SNAPSHOTS_VARIABLE "SEALCELL_SNAPSHOTS"

enum {
    TIMEOUT_S = 120,
    MAX_TIMEOUT_S = 3600,
    SMALLEST_TASK_MIB = 256,
    UNLIMITED_TASK_MIB = 4096,
    GUEST_KERNEL_MIB = 128,
    SYNC_BYTES_FOR_A_FILE = 512,
    MAX_CPUS = 8
};

static int read_settings(struct microvm *vm, struct error *err)
{
    const char *snapshots = getenv(SNAPSHOTS_VARIABLE);
    const char *seconds = getenv(TIMEOUT_VARIABLE);
    vm->uses_snapshots = !snapshots || !*snapshots || text_equal(snapshots, "on");
    if (!vm->uses_snapshots && !text_equal(snapshots, "off"))
        return error_set(err, SNAPSHOTS_VARIABLE " is '%s'; use on or off", snapshots);
    if (!seconds || !*seconds)
        return 0;
    char *end;
    long value = strtol(seconds, &end, 10);
    if (*end || value < 1 || value > MAX_TIMEOUT_S)
        return error_set(err, TIMEOUT_VARIABLE " is '%s'; use a whole number from 1 to %d", seconds,
                         MAX_TIMEOUT_S);
    vm->chosen_timeout_s = (unsigned)value;
    return 0;
}

/*
 * Too low an ABI is safe: the plan then adds seccomp guards for what Landlock would have covered.
 */
static int landlock_abi_of(const char *release)
{
    static const long first_release[] = {513, 519, 602, 607, 610, 612};
    char *rest;
    long version = strtol(release, &rest, 10) * 100;
    version += *rest == '.' ? strtol(rest + 1, NULL, 10) : 0;
    size_t abi = 0;
    while (abi < COUNT_OF(first_release) && version >= first_release[abi])
        abi++;
    return (int)abi;
}

static const char *detail(const struct microvm *vm, const char *key)
{
    const char *value = json_get_string(vm->guest.details, key);
    return arena_strdup(vm->arena, value ? value : "");
}

static void set_abilities(struct plan_guest *guest, int landlock_abi)
{
    guest->landlock_abi = landlock_abi;
    guest->seccomp_listener = true;
    guest->has_cgroups = true;
    guest->has_disk = true;
    guest->boundary = "a virtual machine with no network device";
    guest->memory = "the guest's cgroup v2 memory.max";
    guest->pids = "the guest's cgroup v2 pids.max";
}

static void describe_guest(const struct microvm *vm, const char *version, const struct image *root,
                           struct plan_guest *guest)
{
    set_abilities(guest, landlock_abi_of(detail(vm, "kernel_release")));
    const struct guest_fact facts[] = {
        {"monitor", version},
        {"accelerator", vm->uses_kvm ? "kvm" : "emulation"},
        {"kernel_release", detail(vm, "kernel_release")},
        {"kernel", detail(vm, "kernel_digest")},
        {"root", root->digest},
        {"start", vm->uses_snapshots ? "snapshot" : "boot"},
    };
    for (size_t i = 0; i < COUNT_OF(facts); i++)
        LIST_PUSH(vm->arena, guest->facts, facts[i]);
}

static const struct image *default_root(struct arena *arena, const struct cache_entry *guest,
                                        const char *digest)
{
    struct image *image = arena_alloc(arena, sizeof *image);
    *image = (struct image){"guest", digest, path_join(arena, guest->path, PART_ROOT_DIR), -1};
    json_t *env = json_object_get(guest->details, "env");
    const char *name;
    json_t *value;
    json_object_foreach (env, name, value)
        if (json_is_string(value))
            LIST_PUSH(arena, image->env,
                      {.name = arena_strdup(arena, name),
                       .value = arena_strdup(arena, json_string_value(value))});
    return image;
}

static int probe_machine(struct arena *arena, struct backend_host *host, struct plan_target *target,
                         struct plan_guest *guest, void **state, struct error *err)
{
    struct microvm *vm = *state = arena_alloc(arena, sizeof *vm);
    *vm = (struct microvm){arena, host, .guest = CACHE_ENTRY_NONE, .image_root = CACHE_ENTRY_NONE,
                           .template = CACHE_ENTRY_NONE};
    if (read_settings(vm, err) < 0 || !(vm->monitor = machine_monitor_find(target->monitor, err)) ||
        !(vm->program = machine_monitor_find_program(arena, vm->monitor, err)) ||
        !(vm->agent = spawn_find_helper(arena, "sealcell-agent", err)))
        return -1;
    LIST_PUSH(arena, target->monitors, machine_monitor_path(arena, vm->monitor));
    if (parts_open(arena, &vm->guest, err) < 0) {
        err->code = ERROR_NONE;
        return -1;
    }
    const char *version = microvm_monitor_version(vm, err);
    if (!version || microvm_find_modules(vm, err) < 0 ||
        microvm_try_kvm(vm, &guest->why_emulated, err) < 0)
        return -1;
    if (guest->why_emulated && !vm->monitor->can_emulate)
        return error_set(err, "%s, which runs only on KVM, cannot start a guest here: %s",
                         vm->monitor->title, guest->why_emulated);
    vm->uses_kvm = !guest->why_emulated;
    if (!target->image)
        target->image = default_root(arena, &vm->guest, detail(vm, "root_digest"));
    describe_guest(vm, version, target->image, guest);
    return 0;
}

/*
 * Sizes double, so that tasks with different limits share few templates. None is larger than the
 * host's memory, since the host's kernel may refuse to map that.
 */
static unsigned memory_mib_for(const struct plan *plan)
{
    const struct limit *limit = &plan->limits[LIMIT_MEMORY];
    struct sysinfo host = {0};
    sysinfo(&host);
    uint64_t wanted = limit->set ? limit->value : (uint64_t)UNLIMITED_TASK_MIB << 20;
    /* Once the task is dead, its memory must hold the last sync's lists of files. */
    wanted = MAX(wanted, plan_guest_disk_capacity(plan, LIMIT_FILES) * SYNC_BYTES_FOR_A_FILE);
    uint64_t host_bytes = (uint64_t)host.totalram * host.mem_unit;
    wanted = MIN(wanted, host_bytes);
    unsigned mib = SMALLEST_TASK_MIB;
    while ((uint64_t)mib << 20 < wanted)
        mib *= 2;
    return (unsigned)MIN(mib + mib / 32 + GUEST_KERNEL_MIB, host_bytes >> 20);
}

/* Emulated processors can run stale code after the kernel patches itself, unless there is one. */
static unsigned cpus_for(const struct microvm *vm, const struct limit *limit)
{
    cpu_set_t usable;
    if (!vm->uses_kvm || sched_getaffinity(0, sizeof usable, &usable) < 0)
        return 1;
    uint64_t wanted = limit->set ? (limit->value + 999) / 1000 : MAX_CPUS;
    return (unsigned)MIN(wanted, MIN((unsigned)CPU_COUNT(&usable), vm->monitor->max_cpus));
}

static int prepare(void *state, const struct plan *plan, int interrupt, struct monitor_launch *out,
                   struct error *err)
{
    struct microvm *vm = state;
    struct machine machine = {vm->program,
                              vm->uses_kvm,
                              memory_mib_for(plan),
                              cpus_for(vm, &plan->limits[LIMIT_CPUS]),
                              vm->chosen_timeout_s ? vm->chosen_timeout_s : TIMEOUT_S,
                              -1,
                              -1,
                              -1};
    machine.disk = MACHINE_DISK;
    const char *root = vm->guest.path;
    if (plan->policy->image) {
        if (parts_open_image(vm->arena, plan->target.image, interrupt, &vm->image_root, err) < 0)
            return -1;
        root = vm->image_root.path;
    }
    if ((vm->uses_snapshots ? microvm_open_template(vm, &machine, root, interrupt, err)
                            : microvm_add_initrd(vm, &machine, err)) < 0)
        return -1;
    microvm_describe(vm, &machine, root, out);
    return 0;
}

static void leave(void *state)
{
    struct microvm *vm = state;
    cache_entry_close(&vm->guest);
    cache_entry_close(&vm->image_root);
    cache_entry_close(&vm->template);
}

/* Assumes a recent guest kernel. Until a guest is built, the host's root stands in for its own. */
static int describe(struct arena *arena, const struct policy *policy, struct plan_target *target,
                    struct error *err)
{
    AUTO_CACHE_ENTRY struct cache_entry built = CACHE_ENTRY_NONE;
    struct plan_guest abilities = {0};
    struct error absent;
    set_abilities(&abilities, landlock_abi_of("6.12"));
    if (!policy->image && parts_open(arena, &built, &absent) == 0)
        target->image = default_root(arena, &built, "guest");
    return guest_describe(arena, &abilities, target, err);
}

static int probe(struct arena *arena, struct plan_target *target, struct backend_host **host,
                 struct error *err)
{
    static const struct guest_kind kind = {probe_machine, prepare, leave};
    return guest_probe(&kind, arena, target, host, err);
}

static void protect(struct arena *arena, const struct policy *policy, struct plan_target *target)
{
    cache_protect(arena, policy, target);
    machine_monitors_add_named_paths(arena, &target->monitors);
}

const struct backend microvm_backend = {
    .isolation = ISOLATION_MICROVM,
    .needs_kvm = true,
    .describe = describe,
    .protect = protect,
    .recover = cache_recover,
    .other_monitors = machine_monitors_list_others,
    .probe = probe,
    .sampled_cpu_ms = linux_sampled_cpu_ms,
    .write_back = &guest_write_back,
    .create = microvm_create,
    .finish_preparing = microvm_finish_preparing,
    GUEST_BACKEND_FUNCTIONS,
};
