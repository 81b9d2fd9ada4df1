/* A jail must have room for the last sync, since one that is killed loses the task's work. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <sys/resource.h>

#include "compiler/compile.h"
#include "compiler/plan/guest.h"
#include "tests/unit/support/range.h"

enum {
    HEAD_START_S = 1000
};

static const struct plan *jail_of(struct arena *arena, const char *limits, int cgroup_version)
{
    static const struct plan_guest guest = {.landlock_abi = 2,
                                            .has_cgroups = true,
                                            .has_disk = true,
                                            .boundary = "",
                                            .host_landlock_abi = 2};
    struct plan_target target = {"microvm",      ISOLATION_MICROVM, .namespaces = true,
                                 .rootfs = true, .landlock_abi = 2, .cache_dir = -1,
                                 .guest = &guest};
    for (size_t i = 0; i < COUNT_OF(target.cgroup_version); i++)
        target.cgroup_version[i] = cgroup_version;
    struct diagnostics diags = {.arena = arena};
    string_list with = {0};
    LIST_PUSH(arena, with, "accept weaker limits");
    LIST_PUSH(arena, with, arena_printf(arena, "limits { %s }", limits));
    const struct policy *policy = policy_load(arena, "medium", &with, &diags);
    assert_non_null(policy);
    const struct plan *plan = plan_build(arena, policy, policy->limits, &target, &diags);
    assert_non_null(plan);
    const struct plan *jail = plan_jail(plan, &(struct monitor_needs){.syscalls = "allow read"},
                                        HEAD_START_S * UINT64_C(1000), &diags);
    assert_non_null(jail);
    return jail;
}

static void test_the_inodes_of_a_tmpfs_come_on_top_of_the_monitors_memory(void **state)
{
    (void)state;
    AUTO_ARENA struct arena arena = {0};
    const struct plan *jail = jail_of(&arena, "memory 128MiB; files 500000", 2);
    assert_int_equal(jail->disk, DISK_TMPFS);
    assert_between(jail->limits[LIMIT_MEMORY].value - jail->limits[LIMIT_DISK].value, 500000 * 1024,
                   500000 * 2048);
}

static void test_an_unlimited_disk_is_not_kept_in_memory(void **state)
{
    (void)state;
    AUTO_ARENA struct arena arena = {0};
    const struct plan *jail = jail_of(&arena, "disk unlimited; files 100", 2);
    assert_int_equal(jail->disk, DISK_HOST_DIR);
    assert_true(jail->sampled[LIMIT_FILES]);
}

static void test_the_kernel_does_not_kill_the_monitor_at_the_tasks_cpu_limit(void **state)
{
    (void)state;
    AUTO_ARENA struct arena arena = {0};
    const struct plan *jail = jail_of(&arena, "cpu 10s", 0);
    uint64_t seconds = 0;
    LIST_EACH (setting, jail->rlimits)
        if (setting->resource == RLIMIT_CPU)
            seconds = setting->value;
    assert_int_equal(seconds, 10 + 2 + HEAD_START_S);
    assert_true(jail->sampled[LIMIT_CPU]);
    assert_int_equal(jail->limits[LIMIT_CPU].value, 10000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_inodes_of_a_tmpfs_come_on_top_of_the_monitors_memory),
        cmocka_unit_test(test_an_unlimited_disk_is_not_kept_in_memory),
        cmocka_unit_test(test_the_kernel_does_not_kill_the_monitor_at_the_tasks_cpu_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
