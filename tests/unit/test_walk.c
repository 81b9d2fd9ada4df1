#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/tree.h"
#include "base/fs/walk.h"
#include "tests/unit/support/audit.h"

/* In the order of path_compare, which puts "a/z" before "a.txt". */
static const char *const sample[] = {"a/", "a/b/", "a/b/f", "a/z", "a.txt", "c/", "d/", "d/f", "e"};

static void make_sample(void)
{
    assert_int_equal(mkdir(in_state("top"), 0700), 0);
    for (size_t i = 0; i < COUNT_OF(sample); i++) {
        const char *path = path_join(&arena, in_state("top"), sample[i]);
        bool is_dir = !*path_basename(path);
        assert_int_equal(is_dir ? mkdir(path, 0700) : mknod(path, S_IFREG | 0600, 0), 0);
    }
}

static size_t open_descriptors(void)
{
    string_list names;
    assert_int_equal(dir_list(&arena, AT_FDCWD, "/proc/self/fd", &names), 0);
    return names.count;
}

static void enter(struct walk *walk)
{
    assert_int_equal(walk_enter(walk, walk_open_dir(walk)), 0);
}

static void advance_to(struct walk *walk, const char *name)
{
    do
        assert_int_equal(walk_next(walk), 1);
    while (strcmp(walk->name, name) != 0);
}

/* Every path, with a slash after a directory's. */
static string_list walk_sample(enum walk_mode mode)
{
    AUTO_FD int parent = open(state_dir, O_PATH | O_CLOEXEC);
    AUTO_WALK struct walk walk;
    string_list paths = {0};
    int found;
    walk_begin(&walk, mode, parent, "top");
    enter(&walk);
    while ((found = walk_next_in_tree(&walk)) > 0) {
        struct stat status;
        assert_int_equal(walk_stat(&walk, &status), 0);
        LIST_PUSH(&arena, paths,
                  arena_printf(&arena, "%s%s", walk.path.data, S_ISDIR(status.st_mode) ? "/" : ""));
        if (S_ISDIR(status.st_mode))
            enter(&walk);
    }
    assert_int_equal(found, 0);
    assert_string_equal(walk.name, "top");
    return paths;
}

static void test_every_mode_visits_each_entry_once_and_closes_everything(void **state)
{
    (void)state;
    make_sample();
    size_t before = open_descriptors();
    for (enum walk_mode mode = WALK_UNSORTED; mode <= WALK_ANY_DEPTH; mode++) {
        string_list paths = walk_sample(mode);
        assert_int_equal(paths.count, COUNT_OF(sample));
        for (size_t i = 0; i < COUNT_OF(sample); i++) {
            size_t at = 0;
            while (at < paths.count && strcmp(paths.items[at], sample[i]) != 0)
                at++;
            assert_true(mode == WALK_SORTED ? at == i : at < paths.count);
        }
    }
    assert_int_equal(open_descriptors(), before);
}

static void test_neither_a_link_nor_a_mount_is_entered(void **state)
{
    (void)state;
    AUTO_WALK struct walk link;
    AUTO_WALK struct walk mount;
    assert_int_equal(symlink(".", in_state("link")), 0);
    walk_begin(&link, WALK_SORTED, AT_FDCWD, state_dir);
    assert_int_equal(walk_enter(&link, open(state_dir, O_RDONLY | O_CLOEXEC)), 0);
    advance_to(&link, "link");
    assert_int_equal(walk_enter(&link, walk_open_dir(&link)), -1);
    assert_int_equal(link.depth, 1);
    AUTO_FD int root = open("/", O_PATH | O_CLOEXEC);
    walk_begin(&mount, WALK_SORTED, root, "proc");
    assert_int_equal(walk_enter(&mount, walk_open_dir(&mount)), -1);
    assert_int_equal(errno, EXDEV);
}

static void test_the_cap_counts_the_names_of_all_levels(void **state)
{
    (void)state;
    make_sample();
    AUTO_FD int top = open(in_state("top"), O_PATH | O_CLOEXEC);
    AUTO_WALK struct walk walk;
    walk_begin(&walk, WALK_SORTED, top, ".");
    walk.max_entries = 7;
    enter(&walk);
    advance_to(&walk, "a");
    enter(&walk);
    advance_to(&walk, "b");
    assert_int_equal(walk_enter(&walk, walk_open_dir(&walk)), -1);
    assert_int_equal(errno, E2BIG);
    assert_int_equal(walk_next(&walk), 1);
    assert_string_equal(walk.path.data, "a/z");
}

static void test_a_moved_directory_does_not_lead_the_walk_elsewhere(void **state)
{
    (void)state;
    make_sample();
    AUTO_FD int parent = open(state_dir, O_PATH | O_CLOEXEC);
    AUTO_WALK struct walk walk;
    walk_begin(&walk, WALK_ANY_DEPTH, parent, "top");
    enter(&walk);
    advance_to(&walk, "a");
    enter(&walk);
    assert_int_equal(rename(in_state("top/a"), in_state("moved")), 0);
    assert_int_equal(walk_leave(&walk), -1);
    assert_int_equal(errno, ESTALE);
    assert_int_equal(walk.dir, -1);
}

static void test_a_deep_locked_tree_is_removed_with_few_descriptors(void **state)
{
    (void)state;
    make_sample();
    assert_int_equal(mkdir(in_state("deep"), 0700), 0);
    int dir = open(in_state("deep"), O_RDONLY | O_CLOEXEC);
    for (int depth = 0; depth < 3000; depth++) {
        AUTO_FD int parent = dir;
        assert_int_equal(mkdirat(parent, "sub", 0700), 0);
        assert_int_equal(symlinkat(in_state("top"), parent, "link"), 0);
        dir = openat(parent, "sub", O_RDONLY | O_CLOEXEC);
        assert_int_equal(fchmod(parent, 0), 0);
    }
    close(dir);
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
    const struct rlimit tight = {open_descriptors() + 4, usual.rlim_max};
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &tight), 0);
    int result = tree_remove(in_state("deep"), &err);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_int_equal(result, 0);
    assert_int_equal(access(in_state("deep"), F_OK), -1);
    assert_int_equal(walk_sample(WALK_SORTED).count, COUNT_OF(sample));
}

static void test_measuring_stops_just_past_its_cap(void **state)
{
    (void)state;
    make_sample();
    AUTO_FD int top = open(in_state("top"), O_PATH | O_CLOEXEC);
    struct tree_size whole = {0}, capped = {0};
    tree_measure(top, COUNT_OF(sample), &whole);
    assert_int_equal(whole.files, COUNT_OF(sample));
    assert_false(whole.is_partial);
    tree_measure(top, 3, &capped);
    assert_int_equal(capped.files, 4);
    assert_true(capped.is_partial);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_STATE_DIR(test_every_mode_visits_each_entry_once_and_closes_everything),
        IN_STATE_DIR(test_neither_a_link_nor_a_mount_is_entered),
        IN_STATE_DIR(test_the_cap_counts_the_names_of_all_levels),
        IN_STATE_DIR(test_a_moved_directory_does_not_lead_the_walk_elsewhere),
        IN_STATE_DIR(test_a_deep_locked_tree_is_removed_with_few_descriptors),
        IN_STATE_DIR(test_measuring_stops_just_past_its_cap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
