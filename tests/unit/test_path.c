#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"

static void test_joining_puts_one_slash_between_the_parts(void **state)
{
    (void)state;
    AUTO_ARENA struct arena arena = {0};
    assert_string_equal(path_join(&arena, "/a", "b"), "/a/b");
    assert_string_equal(path_join(&arena, "/", "b"), "/b");
    assert_string_equal(path_join(&arena, "", "b"), "b");
    assert_string_equal(path_join(&arena, "/a", ""), "/a");
}

static void test_a_path_splits_at_its_last_slash(void **state)
{
    (void)state;
    AUTO_ARENA struct arena arena = {0};
    assert_string_equal(path_parent(&arena, "/a/b/c"), "/a/b");
    assert_string_equal(path_parent(&arena, "/a"), "/");
    assert_string_equal(path_parent(&arena, "/"), "/");
    assert_string_equal(path_parent(&arena, "a"), ".");
    assert_string_equal(path_basename("/a/b"), "b");
    assert_string_equal(path_basename("b"), "b");
}

static void test_a_sibling_with_the_same_prefix_is_not_within_a_tree(void **state)
{
    (void)state;
    assert_true(path_is_within("/usr", "/usr"));
    assert_true(path_is_within("/usr/lib", "/usr"));
    assert_true(path_is_within("/usr", "/"));
    assert_false(path_is_within("/usr2", "/usr"));
    assert_false(path_is_within("/", "/usr"));
    assert_false(path_is_within("usr", "/"));
}

static void test_the_members_of_a_tree_sort_directly_after_it(void **state)
{
    (void)state;
    static const char *const sorted[] = {"/", "/a", "/a/z", "/a\x01", "/a-b", "/ab", "/\xc3\xa9"};
    for (size_t i = 0; i < COUNT_OF(sorted); i++) {
        for (size_t j = 0; j < COUNT_OF(sorted); j++) {
            int order = path_compare(sorted[i], sorted[j]);
            assert_int_equal(order < 0, i < j);
            assert_int_equal(order > 0, i > j);
        }
    }
}

static void test_cleaning_drops_dots_and_empty_parts(void **state)
{
    (void)state;
    AUTO_ARENA struct arena arena = {0};
    assert_string_equal(path_clean_relative(&arena, "./a//b/./"), "a/b");
    assert_string_equal(path_clean_relative(&arena, "..a/.../.b"), "..a/.../.b");
    assert_string_equal(path_clean_relative(&arena, "."), "");
}

static void test_cleaning_refuses_a_path_that_could_leave_its_folder(void **state)
{
    (void)state;
    static const char *const cases[] = {"/a", "..", "../a", "a/..", "a/../b", ".//.."};
    AUTO_ARENA struct arena arena = {0};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_null(path_clean_relative(&arena, cases[i]));
}

static void test_making_folders_makes_the_parents_and_can_be_repeated(void **state)
{
    (void)state;
    char path[] = "/tmp/sealcell-test-XXXXXX";
    assert_non_null(mkdtemp(path));
    AUTO_FD int dir = open(path, O_PATH | O_CLOEXEC);
    assert_int_equal(path_make_dirs(dir, "a/b", 0700), 0);
    assert_int_equal(path_make_dirs(dir, "a/b", 0700), 0);
    struct stat parent;
    assert_int_equal(fstatat(dir, "a", &parent, 0), 0);
    assert_int_equal(parent.st_mode & 0777, 0700);
    assert_int_equal(unlinkat(dir, "a/b", AT_REMOVEDIR), 0);
    assert_int_equal(unlinkat(dir, "a", AT_REMOVEDIR), 0);
    assert_int_equal(rmdir(path), 0);
}

static void test_making_folders_says_why_it_failed(void **state)
{
    (void)state;
    assert_int_equal(path_make_dirs(AT_FDCWD, "/dev/null/a/b", 0700), -1);
    assert_int_equal(errno, ENOTDIR);
    char huge[PATH_MAX + 1] = {0};
    memset(huge, '/', PATH_MAX);
    assert_int_equal(path_make_dirs(AT_FDCWD, huge, 0700), -1);
    assert_int_equal(errno, ENAMETOOLONG);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_joining_puts_one_slash_between_the_parts),
        cmocka_unit_test(test_a_path_splits_at_its_last_slash),
        cmocka_unit_test(test_a_sibling_with_the_same_prefix_is_not_within_a_tree),
        cmocka_unit_test(test_the_members_of_a_tree_sort_directly_after_it),
        cmocka_unit_test(test_cleaning_drops_dots_and_empty_parts),
        cmocka_unit_test(test_cleaning_refuses_a_path_that_could_leave_its_folder),
        cmocka_unit_test(test_making_folders_makes_the_parents_and_can_be_repeated),
        cmocka_unit_test(test_making_folders_says_why_it_failed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
