#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

#include "backends/guest/protocol/control.h"
#include "backends/guest/protocol/guest_config.h"
#include "compiler/compile.h"
#include "compiler/plan/guest.h"
#include "tests/unit/support/range.h"

static int pass_on(const struct guest_event *sent, struct guest_event *received)
{
    AUTO_BUFFER struct buffer bytes = {0};
    struct error err;
    guest_event_encode(sent, &bytes);
    assert_true(bytes.length <= CONTROL_MESSAGE_CAP);
    return guest_event_decode(bytes.data, bytes.length, received, &err);
}

static void test_a_guests_words_cannot_steer_a_terminal(void **state)
{
    (void)state;
    struct guest_event sent = {GUEST_EVENT_SANDBOX, {EVENT_CRASHED}};
    struct guest_event received;
    error_coded(&sent.event.error, ERROR_CLEANUP_FAILED, "boom\033[2J\xff");
    assert_int_equal(pass_on(&sent, &received), 0);
    assert_int_equal(received.event.error.code, ERROR_NONE);
    assert_true(text_starts_with(received.event.error.message, "boom"));
    assert_null(strpbrk(received.event.error.message, "\033\xff"));
}

static void test_a_syscall_that_does_not_exist_is_called_unknown(void **state)
{
    (void)state;
    struct guest_event received;
    assert_int_equal(
        pass_on(&(struct guest_event){GUEST_EVENT_SANDBOX, {EVENT_SYSCALL, .syscall = "rm -rf"}},
                &received),
        0);
    assert_string_equal(received.event.syscall, "unknown");
    assert_int_equal(
        pass_on(&(struct guest_event){GUEST_EVENT_SANDBOX, {EVENT_SYSCALL, .syscall = "mount"}},
                &received),
        0);
    assert_string_equal(received.event.syscall, "mount");
}

static void test_numbers_out_of_range_are_refused(void **state)
{
    (void)state;
    const struct guest_event lies[] = {
        {GUEST_EVENT_SANDBOX, {EVENT_LIMIT, .limit = LIMIT_COUNT}},
        {GUEST_EVENT_SANDBOX, {EVENT_CRASHED + 1}},
        {GUEST_EVENT_SANDBOX, {EVENT_ENDED, -1}},
        {GUEST_EVENT_REPORT, .report.peak_memory_bytes = INT64_C(1) << 53},
        {GUEST_EVENT_REPORT, .report.process_count_peak = -2},
        {GUEST_EVENT_REPORT + 1},
    };
    struct guest_event received;
    for (size_t i = 0; i < COUNT_OF(lies); i++)
        assert_int_equal(pass_on(&lies[i], &received), -1);
}

static json_t *many_processes(void)
{
    char name[300] = {0};
    memset(name, 'n', sizeof name - 1);
    json_t *list = json_array();
    for (int pid = 0; pid < 500; pid++)
        json_array_append_new(list, json_pack("{s:i, s:s, s:s, s:s, s:s}", "pid", pid, "name", name,
                                              "state", name, "waiting_on", name, "other", "x"));
    return list;
}

static void test_the_longest_list_of_processes_fits_a_message(void **state)
{
    (void)state;
    AUTO_JSON *list = many_processes();
    struct guest_event received;
    assert_int_equal(
        pass_on(&(struct guest_event){GUEST_EVENT_PROCESSES, .processes = list}, &received), 0);
    AUTO_JSON *processes = received.processes;
    assert_int_equal(json_array_size(processes), 200);
    assert_int_equal(json_get_integer(json_array_get(processes, 199), "pid"), 199);
    assert_int_equal(json_object_size(json_array_get(processes, 0)), 4);
}

static void test_a_damaged_event_is_refused_or_well_formed(void **state)
{
    (void)state;
    AUTO_JSON *denials = json_pack("[{s:s, s:i}]", "name", "mount", "count", 3);
    AUTO_BUFFER struct buffer whole = {0};
    guest_event_encode(&(struct guest_event){GUEST_EVENT_REPORT, .report.denials = denials},
                       &whole);
    unsigned seed = 6;
    struct guest_event received;
    struct error err;
    for (size_t length = 0; length < whole.length; length++)
        assert_int_equal(guest_event_decode(whole.data, length, &received, &err), -1);
    for (int round = 0; round < 5000; round++) {
        AUTO_BUFFER struct buffer damaged = {0};
        buffer_append(&damaged, whole.data, whole.length);
        damaged.data[(size_t)rand_r(&seed) % damaged.length] = (char)rand_r(&seed);
        if (guest_event_decode(damaged.data, damaged.length, &received, &err) < 0)
            continue;
        AUTO_JSON *kept = received.report.denials;
        assert_int_equal(received.kind, GUEST_EVENT_REPORT);
        assert_between(json_get_integer(json_array_get(kept, 0), "count"), 1, JSON_MAX_INTEGER);
    }
}

static const struct plan *plan_for_a_guest(struct arena *arena)
{
    static const struct plan_guest guest = {
        .landlock_abi = 2, .has_cgroups = true, .boundary = "a test", .host_landlock_abi = 2};
    const struct plan_target target = {"microvm",          ISOLATION_MICROVM,
                                       .namespaces = true, .rootfs = true,
                                       .landlock_abi = 2,  .cgroup_version = {1, 1, 1, 1},
                                       .cache_dir = -1,    .guest = &guest};
    struct diagnostics diags = {.arena = arena};
    const struct policy *policy = policy_load(arena, "medium", NULL, &diags);
    assert_non_null(policy);
    const struct plan *plan = plan_build(arena, policy, policy->limits, &target, &diags);
    assert_non_null(plan);
    return plan_inside_guest(plan);
}

static void test_a_guest_config_arrives_as_it_left(void **state)
{
    (void)state;
    AUTO_ARENA struct arena arena = {0};
    char *words[] = {arena_strdup(&arena, "A=\xff"), arena_strdup(&arena, ""), NULL};
    const struct sandbox_spec sent = {
        plan_for_a_guest(&arena), "id", words, .cwd = "sub", {7, -1, 9}, .environment = words};
    AUTO_BUFFER struct buffer bytes = {0};
    AUTO_BUFFER struct buffer again = {0};
    struct sandbox_spec received;
    struct error err;
    guest_config_encode(&sent, &bytes);
    assert_int_equal(guest_config_decode(&arena, bytes.data, bytes.length, &received, &err), 0);
    guest_config_encode(&received, &again);
    assert_int_equal(again.length, bytes.length);
    assert_memory_equal(again.data, bytes.data, bytes.length);

    assert_string_equal(received.argv[0], "A=\xff");
    assert_null(received.argv[2]);
    assert_int_equal(received.stdio[1], -1);
    assert_string_equal(received.plan->cgroup.items[0].file, "memory.max");
    const uint64_t packet_socket[6] = {17};
    const uint64_t unix_socket[6] = {1};
    const syscall_rule_list *rules = &received.plan->syscalls;
    assert_int_equal(syscall_judge(rules, SYS_socket, packet_socket).errno_value, EPERM);
    assert_int_equal(syscall_judge(rules, SYS_socket, unix_socket).action, SYSCALL_ALLOW);
    for (size_t length = 0; length < bytes.length; length += 37)
        assert_int_equal(guest_config_decode(&arena, bytes.data, length, &received, &err), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_guests_words_cannot_steer_a_terminal),
        cmocka_unit_test(test_a_syscall_that_does_not_exist_is_called_unknown),
        cmocka_unit_test(test_numbers_out_of_range_are_refused),
        cmocka_unit_test(test_the_longest_list_of_processes_fits_a_message),
        cmocka_unit_test(test_a_damaged_event_is_refused_or_well_formed),
        cmocka_unit_test(test_a_guest_config_arrives_as_it_left),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
