#include "tests/unit/support/temp_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/guest/cache.h"
#include "backends/microvm/parts.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"

#define ENTRIES "cache/guest-1/" CACHE_DIR_ROOTS

static struct arena arena;
static struct cache_dir cache;
static struct error err;
static int made;

static int open_cache(void **state)
{
    made = 0;
    if (temp_folder_enter(state) < 0 || setenv("SEALCELL_CACHE", "cache", 1) < 0)
        return -1;
    return cache_dir_open(&arena, CACHE_DIR_ROOTS, 2, &cache, &err);
}

static int close_cache(void **state)
{
    arena_free(&arena);
    return temp_folder_leave(state);
}

static int make(void *context, const char *path, json_t *details, struct error *failure)
{
    json_object_set_new(details, "number", json_integer(++made));
    const char *file = path_join(&arena, path, "file");
    assert_int_equal(publish_bytes(AT_FDCWD, file, "x", 1, (struct publish_options){0}), 0);
    return context ? error_set(failure, "failed") : 0;
}

/* Returns the number that the entry got when it was made, or -1. */
static json_int_t use(const char *key)
{
    AUTO_CACHE_ENTRY struct cache_entry entry = CACHE_ENTRY_NONE;
    if (cache_dir_obtain(&cache, key, make, NULL, -1, &entry, &err) < 0)
        return -1;
    return json_get_integer(entry.details, "number");
}

static void test_the_least_recently_used_entry_goes_unless_it_is_open(void **state)
{
    (void)state;
    const struct timespec long_ago[] = {{1}, {1}};
    AUTO_CACHE_ENTRY struct cache_entry open_entry = CACHE_ENTRY_NONE;
    assert_int_equal(use("a"), 1);
    assert_int_equal(use("b"), 2);
    assert_int_equal(use("a"), 1);
    assert_int_equal(utimensat(AT_FDCWD, ENTRIES "/b", long_ago, 0), 0);
    assert_int_equal(use("c"), 3);
    assert_folder_lists(ENTRIES, "a c ");
    assert_int_equal(cache_dir_find(&cache, "a", &open_entry, &err), 0);
    assert_int_equal(cache_dir_sweep(&cache, 0, &err), 0);
    assert_folder_lists(ENTRIES, "a ");
}

static void test_an_altered_entry_is_refused_once_and_then_made_again(void **state)
{
    (void)state;
    assert_int_equal(use("a"), 1);
    assert_int_equal(utimensat(AT_FDCWD, ENTRIES "/a/file", NULL, 0), 0);
    assert_int_equal(use("a"), -1);
    assert_int_equal(err.errnum, EBADMSG);
    assert_int_equal(use("a"), 2);
}

static void test_a_failed_or_killed_maker_leaves_nothing(void **state)
{
    (void)state;
    assert_int_equal(use("a"), 1);
    assert_int_equal(cache_dir_make(&cache, "b", make, &made, &err), -1);
    assert_folder_lists(ENTRIES, "a ");
    assert_int_equal(mkdir(ENTRIES "/unwanted-1", 0700), 0);
    cache_recover(&arena);
    assert_folder_lists(ENTRIES, "a ");
}

static void test_a_cache_directory_may_be_a_link(void **state)
{
    (void)state;
    assert_int_equal(rename(ENTRIES, "shared"), 0);
    assert_int_equal(symlink("../../shared", ENTRIES), 0);
    assert_int_equal(use("a"), 1);
    assert_folder_lists("shared", "a ");
}

/* An image that is imported again keeps its digest, but its files may have become private. */
static void test_an_image_is_packed_again_once_its_tree_is_replaced(void **state)
{
    (void)state;
    static const char packer[] = "#!/bin/sh\necho >\"$4\"\n";
    assert_int_equal(publish_bytes(AT_FDCWD, "mkfs.erofs", packer, sizeof packer - 1,
                                   (struct publish_options){0}),
                     0);
    assert_int_equal(chmod("mkfs.erofs", 0700) | mkdir("root", 0700) | setenv("PATH", ".", 1), 0);
    const struct image image = {"name", "sha256:0", "root"};
    struct cache_entry packed[] = {CACHE_ENTRY_NONE, CACHE_ENTRY_NONE, CACHE_ENTRY_NONE};
    assert_int_equal(parts_open_image(&arena, &image, -1, &packed[0], &err), 0);
    assert_int_equal(parts_open_image(&arena, &image, -1, &packed[1], &err), 0);
    assert_int_equal(rename("root", "old"), 0);
    assert_int_equal(mkdir("root", 0700), 0);
    assert_int_equal(parts_open_image(&arena, &image, -1, &packed[2], &err), 0);
    assert_string_equal(packed[0].path, packed[1].path);
    assert_string_not_equal(packed[0].path, packed[2].path);
    for (size_t i = 0; i < COUNT_OF(packed); i++)
        cache_entry_close(&packed[i]);
}

#define cache_test(test) cmocka_unit_test_setup_teardown(test, open_cache, close_cache)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cache_test(test_the_least_recently_used_entry_goes_unless_it_is_open),
        cache_test(test_an_altered_entry_is_refused_once_and_then_made_again),
        cache_test(test_a_failed_or_killed_maker_leaves_nothing),
        cache_test(test_a_cache_directory_may_be_a_link),
        cache_test(test_an_image_is_packed_again_once_its_tree_is_replaced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
