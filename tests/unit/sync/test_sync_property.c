/* Random changes to a small set of names, so that they collide, with a sync after every few. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/tree.h"
#include "tests/unit/sync/rig.h"

enum {
    ROUNDS = 250
};

static unsigned short seed[3];

static unsigned pick(unsigned count)
{
    return (unsigned)nrand48(seed) % count;
}

static const char *pick_path(void)
{
    const char *path = "from";
    for (unsigned names = 1 + pick(3); names > 0; names--)
        path = arena_printf(&rig.arena, "%s/%c", path, 'a' + pick(3));
    return path;
}

static void write_somewhere(const char *path, int flags)
{
    AUTO_FD int fd = open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC | flags, 0644);
    const char *text = arena_printf(&rig.arena, "%08u", pick(100000000));
    (void)!pwrite(fd, text, 8, pick(4) ? 0 : pick(20000));
}

/* Only root could go on to compare a tree whose modes shut out its owner. */
static mode_t pick_mode(bool may_lock)
{
    return (mode_t)pick(02000) | (may_lock && geteuid() == 0 ? 0 : 0500);
}

/* Many of these fail, which is as good as any other outcome. Links lead nowhere. */
static void change_something(bool may_lock)
{
    const char *path = pick_path(), *other = pick_path();
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {pick(2), pick(2)}};
    switch (pick(16)) {
    case 0 ... 2:
        mkdir(path, 0755);
        break;
    case 3 ... 5:
        write_somewhere(path, O_CREAT | (pick(2) ? O_TRUNC : 0));
        break;
    case 6 ... 7:
        rename(path, other);
        break;
    case 8:
        renameat2(AT_FDCWD, path, AT_FDCWD, other, RENAME_EXCHANGE);
        break;
    case 9 ... 10:
        (void)!link(path, other);
        break;
    case 11:
        (void)!(pick(2) ? symlink(pick(2) ? "no/x" : "no/y", path) : mkfifo(path, 0644));
        break;
    case 12:
        chmod(path, pick_mode(may_lock));
        break;
    case 13:
        write_somewhere(path, 0);
        utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW);
        break;
    case 14:
        (void)!truncate(path, pick(3) * 5000L);
        break;
    default:
        tree_remove(path, &rig.err);
    }
}

static void run_rounds(unsigned short number, bool may_lock, bool loses_syncs)
{
    seed[0] = seed[1] = seed[2] = number;
    for (int round = 0; round < ROUNDS; round++) {
        for (unsigned changes = pick(30); changes > 0; changes--)
            change_something(may_lock);
        if (pick(2))
            wait_for_next_tick();
        if (loses_syncs && pick(2)) {
            send_changes();
            sync_sender_forget(rig.sender);
            continue;
        }
        sync_and_compare();
        if (pick(20) == 0)
            OK(sync_sender_mark_synced(rig.sender, &rig.err));
    }
}

static void test_an_idle_tree_is_the_same_after_each_sync(void **state)
{
    (void)state;
    run_rounds(1, true, false);
}

static void test_a_live_tree_is_the_same_after_each_sync(void **state)
{
    (void)state;
    use_live_sender();
    run_rounds(2, false, false);
}

static void test_a_sender_that_forgets_repairs_whatever_the_receiver_has(void **state)
{
    (void)state;
    run_rounds(3, true, true);
}

/* Like the pattern "?/b", with all beneath it. */
static bool is_in_part(const void *context, const char *path, bool is_folder)
{
    (void)context;
    return path[1] ? path[2] == 'b' : is_folder;
}

static const char *describe_part(const char *root, char top)
{
    const char *path = arena_printf(&rig.arena, "%s/%c/b", root, top);
    return lstat(path, &(struct stat){0}) == 0 ? describe_tree(path) : "absent";
}

static void test_a_part_is_the_same_after_its_sync_and_the_rest_can_follow(void **state)
{
    (void)state;
    seed[0] = seed[1] = seed[2] = 4;
    for (int round = 0; round < 2 * ROUNDS; round++) {
        for (unsigned changes = pick(30); changes > 0; changes--)
            change_something(true);
        if (pick(4) == 0)
            wait_for_next_tick();
        if (pick(4) == 0)
            sync_sender_forget(rig.sender);
        rig.filter.wants = pick(2) ? is_in_part : NULL;
        if (!rig.filter.wants) {
            sync_and_compare();
            continue;
        }
        send_changes();
        if (receive_changes() != SYNC_COMPLETE)
            fail_msg("%s", rig.err.message);
        for (const char *top = "abc"; *top; top++)
            assert_string_equal(describe_part("to", *top), describe_part("from", *top));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(test_an_idle_tree_is_the_same_after_each_sync),
        rig_test(test_a_live_tree_is_the_same_after_each_sync),
        rig_test(test_a_sender_that_forgets_repairs_whatever_the_receiver_has),
        rig_test(test_a_part_is_the_same_after_its_sync_and_the_rest_can_follow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
