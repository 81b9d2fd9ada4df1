/*
 * A plan on its way: the guest config that crosses to a guest, and cached seccomp programs.
 *
 * A guest config must survive a round trip, and a damaged cache entry must be a miss.
 */
#include <fcntl.h>
#include <string.h>

#include "backends/guest/protocol/guest_config.h"
#include "base/fs/fd.h"
#include "compiler/compile.h"
#include "compiler/plan/guest.h"
#include "compiler/seccomp/cache.h"
#include "compiler/seccomp/table.h"
#include "tests/fuzz/fuzz.h"

static const char key[SHA256_HEX_SIZE] =
    "0000000000000000000000000000000000000000000000000000000000000000";
static const struct sock_filter instructions[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                                  BPF_STMT(BPF_RET | BPF_K, 0)};
static int cache, entry;

static void read_guest_config(struct slice input)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer written = {0};
    AUTO_BUFFER struct buffer again = {0};
    struct sandbox_spec spec;
    struct error err;
    if (guest_config_decode(&arena, input.at, input.length, &spec, &err) < 0)
        return;
    const uint64_t arguments[6] = {1, 2, UINT64_MAX};
    syscall_judge(&spec.plan->syscalls, syscall_by_name("socket")->number, arguments);
    guest_config_encode(&spec, &written);
    REQUIRE(guest_config_decode(&arena, written.data, written.length, &spec, &err) == 0);
    guest_config_encode(&spec, &again);
    REQUIRE(same_bytes(bytes_of(&written), bytes_of(&again)));
    REQUIRE(guest_config_decode(&arena, input.at, input.length - 1, &spec, &err) < 0);
}

/* Whatever happens to an entry, it gives the program that was stored, or none. */
static void read_cache_entry(struct slice input)
{
    AUTO_ARENA struct arena arena = {0};
    struct syscall_program program;
    refill(entry, input);
    if (syscall_cache_load(&arena, cache, key, &program))
        REQUIRE(program.count == COUNT_OF(instructions) &&
                memcmp(program.instructions, instructions, sizeof instructions) == 0);
}

part *const parts[] = {read_guest_config, read_cache_entry, NULL};

static void seed_spec(struct arena *arena, const struct plan *plan)
{
    AUTO_BUFFER struct buffer bytes = {0};
    char *words[] = {arena_strdup(arena, "A=b"), NULL};
    struct sandbox_spec spec = {plan, "id", words, .cwd = "sub", {0, -1, 0}, .environment = words};
    LIST_PUSH(arena, spec.files, {.name = "hosts", .bytes = "text", .length = 4});
    guest_config_encode(&spec, &bytes);
    seed(read_guest_config, bytes_of(&bytes));
}

static void seed_guest_configs(void)
{
    static const struct plan_guest guest = {
        .landlock_abi = 2, .has_cgroups = true, .boundary = "a test", .host_landlock_abi = 2};
    const struct plan_target target = {"microvm",          ISOLATION_MICROVM,
                                       .namespaces = true, .rootfs = true,
                                       .landlock_abi = 2,  .cgroup_version = {2, 2, 2, 2},
                                       .cache_dir = -1,    .guest = &guest};
    AUTO_ARENA struct arena arena = {0};
    struct diagnostics diags = {.arena = &arena};
    const struct policy *policy = policy_load(&arena, "medium", NULL, &diags);
    const struct plan *whole = plan_build(&arena, policy, policy->limits, &target, &diags);
    REQUIRE(whole);
    struct plan plan = *plan_inside_guest(whole);
    seed_spec(&arena, &plan);
    /* A short one mutates to more effect. */
    while (!plan.syscalls.items->condition)
        plan.syscalls.items++;
    plan.syscalls.count = plan.first_guard = plan.mounts.count = plan.landlock.count = 1;
    LIST_PUSH(&arena, plan.network.literals, 1);
    LIST_PUSH(&arena, plan.network.listeners, {1, 443});
    plan.seccomp = (struct syscall_program){instructions, COUNT_OF(instructions)};
    seed_spec(&arena, &plan);
}

void prepare(void)
{
    seed_guest_configs();
    AUTO_BUFFER struct buffer stored = {0};
    cache = open(scratch_dir(), O_RDONLY | O_CLOEXEC);
    syscall_cache_store(cache, key, (struct syscall_program){instructions, COUNT_OF(instructions)});
    entry = openat(cache, "seccomp-00", O_RDWR | O_CLOEXEC);
    REQUIRE(fd_read_all(entry, 4096, &stored) == 0);
    seed(read_cache_entry, bytes_of(&stored));
}
