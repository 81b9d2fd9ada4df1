/* When the relay syncs and what it says, with the test as its worker, saver and supervisor. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <sys/socket.h>

#include "backends/guest/protocol/sync_protocol.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/ipc/sync_channel.h"
#include "programs/relay/syncs.h"
#include "tests/unit/support/range.h"

enum {
    WORKSPACE = 1 << OWN_WORKSPACE,
    TMP = 1 << OWN_TMP,
    DISK_BYTES = 64 << 20,
    DISK_FILES = 1000,
    NO_EVENT = -1
};

static struct rig {
    struct plan plan;
    struct syncs syncs;
    struct sync_totals progress;
    int supervisor, worker, savers[OWN_FOLDER_COUNT];
} rig;

static int set_up(void **state)
{
    static const char *dirs[] = {ROOTFS_WORKSPACE, ROOTFS_TMP};
    int control = -1;
    (void)state;
    rig = (struct rig){.plan.guest_disk.dirs = {dirs, COUNT_OF(dirs)}};
    rig.plan.limits[LIMIT_DISK] = (struct limit){.set = true, .value = DISK_BYTES};
    rig.plan.limits[LIMIT_FILES] = (struct limit){.set = true, .value = DISK_FILES};
    assert_int_equal(fd_socket_pair(SOCK_SEQPACKET, &rig.supervisor, &control), 0);
    syncs_init(&rig.syncs, &rig.plan, control);
    assert_int_equal(fd_socket_pair(SOCK_SEQPACKET, &rig.worker, &rig.syncs.jobs), 0);
    rig.syncs.progress = &rig.progress;
    rig.syncs.may_fetch = true;
    for (enum own_folder id = OWN_WORKSPACE; id <= OWN_TMP; id++) {
        int theirs;
        assert_int_equal(fd_socket_pair(SOCK_SEQPACKET, &rig.savers[id], &theirs), 0);
        syncs_keep(&rig.syncs, id, theirs);
    }
    return 0;
}

static void turn(void)
{
    struct pollfd entries[SYNCS_POLL_COUNT];
    syncs_want(&rig.syncs, entries);
    poll(entries, COUNT_OF(entries), 0);
    syncs_move(&rig.syncs, entries);
    syncs_want(&rig.syncs, entries);
}

/* The folders of the job that the worker gets next, or 0. */
static unsigned take_job(void)
{
    struct sync_job job = {0};
    turn();
    recv(rig.worker, &job, sizeof job, MSG_DONTWAIT);
    assert_int_equal(job.is_thorough,
                     job.folders && (rig.syncs.is_held || rig.syncs.running.is_last));
    return job.folders;
}

static void finish_job(unsigned failed)
{
    struct sync_outcome outcome = {failed};
    error_set(&outcome.error, "no room");
    assert_int_equal(send(rig.worker, &outcome, sizeof outcome, 0), sizeof outcome);
    turn();
}

static int hear(struct guest_event *out)
{
    static char bytes[CONTROL_MESSAGE_CAP];
    ssize_t got = recv(rig.supervisor, bytes, sizeof bytes, MSG_DONTWAIT);
    if (got < 0)
        return NO_EVENT;
    assert_int_equal(guest_event_decode(bytes, (size_t)got, out, &(struct error){0}), 0);
    return (int)out->kind;
}

/* Lets seconds pass, in each of which so many bytes arrive, and counts those with a heartbeat. */
static unsigned count_heartbeats(unsigned seconds, uint64_t bytes_each)
{
    unsigned count = 0;
    for (unsigned i = 0; i < seconds; i++) {
        rig.progress.bytes += bytes_each;
        rig.syncs.wait.ticked_at = clock_now_ms() - SYNC_HEARTBEAT_MS;
        turn();
        count += hear(&(struct guest_event){0}) == GUEST_EVENT_SYNCING;
    }
    return count;
}

static void test_a_saver_is_never_answered_by_a_sync_that_began_before_it_asked(void **state)
{
    (void)state;
    sync_channel_send(rig.savers[OWN_TMP], SYNC_CHANNEL_REQUEST);
    assert_int_equal(take_job(), TMP);
    sync_channel_send(rig.savers[OWN_WORKSPACE], SYNC_CHANNEL_REQUEST);
    assert_int_equal(take_job(), 0);
    finish_job(0);
    assert_int_equal(sync_channel_receive(rig.savers[OWN_TMP]), SYNC_CHANNEL_SYNCED);
    assert_int_equal(sync_channel_receive(rig.savers[OWN_WORKSPACE]), SYNC_CHANNEL_NOTHING);
    assert_int_equal(take_job(), WORKSPACE);
    finish_job(WORKSPACE);
    assert_int_equal(sync_channel_receive(rig.savers[OWN_WORKSPACE]), SYNC_CHANNEL_FAILED);
}

static void test_nothing_changes_the_folders_between_a_write_back_and_its_thaw(void **state)
{
    struct guest_event event;
    (void)state;
    syncs_hold(&rig.syncs, 7);
    syncs_write_back(&rig.syncs, 6);
    assert_int_equal(take_job(), 0);
    assert_true(syncs_write_back(&rig.syncs, 7));
    assert_int_equal(take_job(), WORKSPACE | TMP);
    assert_int_equal(hear(&event), NO_EVENT);
    finish_job(0);
    assert_int_equal(hear(&event), GUEST_EVENT_SYNCED);
    assert_int_equal(hear(&event), GUEST_EVENT_WRITTEN_BACK);
    assert_true(event.serial == 7 && !event.has_failed);
    sync_channel_send(rig.savers[OWN_TMP], SYNC_CHANNEL_REQUEST);
    syncs_write_back(&rig.syncs, 7); /* from a guest that answers twice */
    assert_int_equal(take_job(), 0);
    syncs_release(&rig.syncs);
    assert_int_equal(take_job(), TMP);
}

static void test_only_a_folder_that_the_last_sync_completed_is_final(void **state)
{
    (void)state;
    sync_channel_send(rig.savers[OWN_WORKSPACE], SYNC_CHANNEL_REQUEST);
    assert_int_equal(take_job(), WORKSPACE);
    syncs_fetch_last(&rig.syncs);
    finish_job(0);
    assert_int_equal(sync_channel_receive(rig.savers[OWN_WORKSPACE]), SYNC_CHANNEL_SYNCED);
    assert_int_equal(take_job(), WORKSPACE | TMP);
    finish_job(TMP);
    assert_int_equal(sync_channel_receive(rig.savers[OWN_WORKSPACE]), SYNC_CHANNEL_FINAL);
    assert_int_equal(sync_channel_receive(rig.savers[OWN_TMP]), SYNC_CHANNEL_NOTHING);
    assert_true(rig.syncs.is_finished && rig.syncs.final.has_failed);
    assert_int_equal(rig.syncs.final.folders, WORKSPACE);
    assert_string_equal(rig.syncs.final.event.error.message, "no room");
}

static void test_without_a_supervisor_only_a_saver_keeps_a_folder(void **state)
{
    (void)state;
    fd_close(&rig.savers[OWN_TMP]);
    turn();
    syncs_keep_only_for_savers(&rig.syncs);
    assert_int_equal(rig.syncs.kept, WORKSPACE);
}

static void test_a_trickle_earns_no_time(void **state)
{
    (void)state;
    syncs_begin_wait(&rig.syncs);
    assert_between(count_heartbeats(60, 1024), 20, 30);
    assert_true(syncs_are_overdue(&rig.syncs));
}

static void test_progress_earns_time_but_no_more_than_a_full_disk_takes(void **state)
{
    (void)state;
    assert_int_equal(sync_timeout_ms(&rig.plan), 30000 + 65536 + 2000);
    syncs_begin_wait(&rig.syncs);
    assert_between(count_heartbeats(200, 2 << 20), 80, 97);
    assert_true(syncs_are_overdue(&rig.syncs));
}

static void test_no_disk_is_large_enough_to_earn_more_than_an_hour(void **state)
{
    (void)state;
    rig.plan.limits[LIMIT_DISK].set = rig.plan.limits[LIMIT_FILES].set = false;
    assert_int_equal(sync_timeout_ms(&rig.plan), 3600 * 1000);
}

static void test_a_scan_earns_time_only_for_the_wait_that_it_is_in(void **state)
{
    (void)state;
    rig.progress.scanned = 100000;
    syncs_begin_wait(&rig.syncs);
    rig.syncs.wait.spent_ms = SYNC_PATIENCE_MS + 1000;
    assert_true(syncs_are_overdue(&rig.syncs));
    rig.progress.scanned += 1024;
    assert_false(syncs_are_overdue(&rig.syncs));
}

/* Charges one second of CPU time after another, each with this progress, until that is refused. */
static unsigned count_cpu_seconds(unsigned max, struct sync_totals each)
{
    for (unsigned count = 0; count < max; count++) {
        rig.progress.entries += each.entries;
        rig.progress.bytes += each.bytes;
        rig.progress.scanned += each.scanned;
        if (!syncs_charge_cpu(&rig.syncs, rig.syncs.cpu.used_ms + 1000))
            return count;
    }
    return max;
}

static void test_a_slow_last_sync_may_compute_for_as_long_as_it_makes_progress(void **state)
{
    (void)state;
    syncs_begin_cpu_bound(&rig.syncs, 600 * 1000);
    assert_int_equal(count_cpu_seconds(3600, (struct sync_totals){.bytes = 1 << 20}), 3600);
    assert_int_equal(count_cpu_seconds(3600, (struct sync_totals){.entries = 500}), 3600);
}

static void test_a_burst_of_progress_earns_no_cpu_time_for_later(void **state)
{
    (void)state;
    rig.progress.entries = 100000;
    syncs_begin_cpu_bound(&rig.syncs, 0);
    assert_int_equal(count_cpu_seconds(1, (struct sync_totals){100000, 1 << 30}), 1);
    assert_int_equal(count_cpu_seconds(3600, (struct sync_totals){0}), 30);
}

static void test_claims_of_a_scan_earn_only_the_cpu_time_of_one_over_a_full_disk(void **state)
{
    (void)state;
    rig.plan.limits[LIMIT_FILES].value = 100000;
    syncs_begin_cpu_bound(&rig.syncs, 0);
    assert_int_equal(count_cpu_seconds(3600, (struct sync_totals){.scanned = 1 << 20}), 30 + 25);
}

static void test_time_for_which_the_jail_was_stopped_is_not_the_guests(void **state)
{
    (void)state;
    syncs_begin_wait(&rig.syncs);
    rig.syncs.wait.ticked_at = 1;
    turn();
    assert_int_equal(rig.syncs.wait.spent_ms, 2 * SYNC_HEARTBEAT_MS);
}

static void test_a_selection_holds_only_while_the_workspace_has_no_other_reader(void **state)
{
    (void)state;
    static const struct sync_selection part = {"dist/**"}, all = {0};
    const struct {
        const struct sync_selection *asked[2];
        const char *fetched;
    } cases[] = {{{&part}, "dist/**"}, {{&part, &all}, ""}, {{&all, &part}, ""}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct sync_job job;
        rig.syncs.kept = 0;
        for (size_t n = 0; n < 2 && cases[i].asked[n]; n++) {
            syncs_select(&rig.syncs, cases[i].asked[n]);
            syncs_keep(&rig.syncs, OWN_WORKSPACE, -1);
        }
        sync_channel_send(rig.savers[OWN_WORKSPACE], SYNC_CHANNEL_REQUEST);
        turn();
        assert_int_equal(recv(rig.worker, &job, sizeof job, MSG_DONTWAIT), sizeof job);
        assert_string_equal(job.selection.patterns, cases[i].fetched);
        finish_job(0);
    }
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup(name, set_up)
    const struct CMUnitTest tests[] = {
        TEST(test_a_saver_is_never_answered_by_a_sync_that_began_before_it_asked),
        TEST(test_a_selection_holds_only_while_the_workspace_has_no_other_reader),
        TEST(test_nothing_changes_the_folders_between_a_write_back_and_its_thaw),
        TEST(test_only_a_folder_that_the_last_sync_completed_is_final),
        TEST(test_without_a_supervisor_only_a_saver_keeps_a_folder),
        TEST(test_a_trickle_earns_no_time),
        TEST(test_progress_earns_time_but_no_more_than_a_full_disk_takes),
        TEST(test_no_disk_is_large_enough_to_earn_more_than_an_hour),
        TEST(test_a_scan_earns_time_only_for_the_wait_that_it_is_in),
        TEST(test_a_slow_last_sync_may_compute_for_as_long_as_it_makes_progress),
        TEST(test_a_burst_of_progress_earns_no_cpu_time_for_later),
        TEST(test_claims_of_a_scan_earn_only_the_cpu_time_of_one_over_a_full_disk),
        TEST(test_time_for_which_the_jail_was_stopped_is_not_the_guests),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
