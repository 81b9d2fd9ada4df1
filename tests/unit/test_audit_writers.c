/* One log among many processes, which race, fork and are killed. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "audit/store/lock.h"
#include "audit/store/store.h"
#include "base/fs/fd.h"
#include "tests/unit/support/audit.h"
#include "tests/unit/support/range.h"

enum {
    WRITERS = 8,
    TASKS_EACH = 12,
    KILLS = 500,
    MAX_LIFE_US = 8000,
    FEWEST_ACKNOWLEDGED = 200,
    ENTRY_SIZE = 512
};

struct history {
    struct merkle_tree tree;
    LIST(struct hash) roots; /* after each record */
};

/* Writes a byte to `acknowledged` for each task that is wholly recorded. */
static pid_t start_writer(int writer, int tasks, int acknowledged)
{
    pid_t child = fork();
    assert_true(child >= 0);
    if (child > 0)
        return child;
    for (int i = 0; i < tasks; i++)
        if (record_task(arena_printf(&arena, "%d-%d", writer, i)) < 0 ||
            write(acknowledged, "", 1) != 1)
            _exit(1);
    _exit(0);
}

static void test_writers_that_all_start_at_once_share_one_key_and_one_log(void **state)
{
    (void)state;
    AUTO_FD int sink = open("/dev/null", O_WRONLY | O_CLOEXEC);
    pid_t writers[WRITERS];
    for (int i = 0; i < WRITERS; i++)
        writers[i] = start_writer(i, TASKS_EACH, sink);
    for (int i = 0; i < WRITERS; i++)
        assert_exits_cleanly(writers[i]);
    assert_int_equal(verified_records(), WRITERS * TASKS_EACH * 6);
}

/* Commits until it is killed, and writes each checkpoint that it is given. */
static pid_t start_endless_writer(int writer, int acknowledged)
{
    pid_t child = fork();
    assert_true(child >= 0);
    if (child > 0)
        return child;
    alarm(60);
    for (int i = 0;; i++) {
        struct audit_log *log = NULL;
        if (audit_log_open(state_dir, &log, &err) < 0)
            _exit(1);
        for (int half = 0; half < 2; half++) {
            AUTO_JSON *records =
                transitions(arena_printf(&arena, "%d-%d", writer, i), half ? ENDED : STARTED);
            struct audit_position at;
            if (audit_log_commit(log, &(struct audit_commit){records, SNAPSHOT}, &at, &err) < 0)
                _exit(1);
            /* A kill cannot split a write that lies within one page. */
            char entry[ENTRY_SIZE] = "";
            snprintf(entry, sizeof entry, "%s", at.checkpoint.data);
            if (write(acknowledged, entry, sizeof entry) != sizeof entry)
                _exit(1);
            buffer_free(&at.checkpoint);
        }
        audit_log_close(log);
    }
}

static int note_root(void *context, uint64_t seq, const char *line, size_t length,
                     struct error *unused)
{
    (void)seq, (void)unused;
    struct history *history = context;
    struct merkle_subtrees completed;
    struct hash leaf = merkle_leaf(line, length);
    merkle_append(&history->tree, &leaf, &completed);
    LIST_PUSH(&arena, history->roots, merkle_root(&history->tree));
    return 0;
}

/* Returns how many checkpoints there were. */
static size_t assert_log_extends_each(int acknowledged)
{
    AUTO_STORE struct store store = {0};
    struct history history = {0};
    char note[ENTRY_SIZE];
    size_t count = 0;
    assert_int_equal(store_open_for_reading(&store, state_dir, &err), 0);
    assert_int_equal(store_each_line(&store, note_root, &history, &err), 0);
    for (; pread(acknowledged, note, sizeof note, (off_t)(count * sizeof note)) > 0; count++) {
        struct checkpoint checkpoint;
        assert_int_equal(checkpoint_verify(note, &store.key, &checkpoint, &err), 0);
        assert_between(checkpoint.size, 1, history.roots.count);
        assert_true(hash_equal(&checkpoint.root, &history.roots.items[checkpoint.size - 1]));
    }
    return count;
}

/* Every other victim is the one that holds the lock, since the rest are mostly waiting. */
static int choose_victim(const pid_t *writers, int lock, int round, unsigned *seed)
{
    struct flock holder = {.l_type = F_WRLCK};
    assert_int_equal(fcntl(lock, F_GETLK, &holder), 0);
    for (int i = 0; i < WRITERS && round % 2; i++)
        if (writers[i] == holder.l_pid)
            return i;
    return rand_r(seed) % WRITERS;
}

static bool dies_by_our_kill(pid_t writer)
{
    int status = 0;
    return kill(writer, SIGKILL) == 0 && waitpid(writer, &status, 0) == writer &&
           WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
}

static void test_500_kills_among_8_writers_lose_no_acknowledged_record(void **state)
{
    (void)state;
    const int flags = O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC;
    AUTO_FD int acknowledged = open(in_state("acknowledged"), flags, 0600);
    AUTO_FD int lock = open(in_state("audit.lock"), flags, 0600);
    pid_t writers[WRITERS];
    unsigned seed = 1;
    int killed = 0;
    for (int i = 0; i < WRITERS; i++)
        writers[i] = start_endless_writer(i, acknowledged);
    /* On a slow host this goes on until there is enough to lose. */
    int round = 0;
    for (; round < KILLS || (size_of("acknowledged") < FEWEST_ACKNOWLEDGED * (off_t)ENTRY_SIZE &&
                             round < 20 * KILLS);
         round++) {
        usleep((unsigned)rand_r(&seed) % MAX_LIFE_US);
        int victim = choose_victim(writers, lock, round, &seed);
        killed += dies_by_our_kill(writers[victim]);
        writers[victim] = start_endless_writer(WRITERS + round, acknowledged);
    }
    for (int i = 0; i < WRITERS; i++)
        killed += dies_by_our_kill(writers[i]);
    assert_int_equal(killed, round + WRITERS);
    assert_int_equal(verified_records() % 3, 0);
    assert_int_equal(record_task("afterwards"), 0);
    size_t count = assert_log_extends_each(acknowledged);
    print_message("%d kills, %zu acknowledged commits\n", killed, count);
    assert_true(count >= FEWEST_ACKNOWLEDGED);
}

static void test_verifying_beside_busy_writers_raises_no_false_alarm(void **state)
{
    (void)state;
    AUTO_FD int sink = open("/dev/null", O_WRONLY | O_CLOEXEC);
    assert_int_equal(record_task("first"), 0);
    pid_t writers[] = {start_writer(0, 30, sink), start_writer(1, 30, sink)};
    for (int i = 0; i < 20; i++)
        assert_int_equal(verified_records() % 3, 0);
    assert_exits_cleanly(writers[0]);
    assert_exits_cleanly(writers[1]);
}

static void test_waiting_for_the_lock_ends_and_names_its_holder(void **state)
{
    (void)state;
    AUTO_FD int lock = open(in_state("audit.lock"), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    const char *holder = arena_printf(&arena, "process %d,", getpid());
    struct lock_wait wait = {.progress = lock, .stall_ms = 20, .interrupt = -1};
    assert_true(audit_lock_try(lock, WHOLE_FILE));
    pid_t child = fork();
    if (child == 0)
        _exit(audit_lock_take(lock, WHOLE_FILE, &wait, &err) < 0 && strstr(err.message, holder)
                  ? 0
                  : 1);
    assert_exits_cleanly(child);
}

static void test_a_forked_child_has_no_key_to_sign_with(void **state)
{
    (void)state;
    struct audit_log *log = NULL;
    assert_int_equal(audit_log_open(state_dir, &log, &err), 0);
    pid_t child = fork();
    if (child == 0)
        _exit(commit_to(log, transitions("a", STARTED)) < 0 && strstr(err.message, "forked") ? 0
                                                                                             : 1);
    assert_exits_cleanly(child);
    assert_int_equal(commit_to(log, transitions("a", STARTED)), 0);
    audit_log_close(log);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_STATE_DIR(test_writers_that_all_start_at_once_share_one_key_and_one_log),
        IN_STATE_DIR(test_500_kills_among_8_writers_lose_no_acknowledged_record),
        IN_STATE_DIR(test_verifying_beside_busy_writers_raises_no_false_alarm),
        IN_STATE_DIR(test_waiting_for_the_lock_ends_and_names_its_holder),
        IN_STATE_DIR(test_a_forked_child_has_no_key_to_sign_with),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
