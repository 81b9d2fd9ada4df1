#include "tests/unit/support/temp_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/publish.h"

static const struct publish_options replacing[] = {
    {.temp_name = "temp"},
    {.temp_name = "temp-XXXXXX", .sync_file = true, .sync_dir = true},
    {.temp_name = "temp-XXXXXX", .start_unnamed = true},
};

static int put(const char *path, const char *text, struct publish_options options)
{
    return publish_bytes(AT_FDCWD, path, text, strlen(text), options);
}

static void assert_holds(const char *path, const char *expected)
{
    char text[64];
    assert_int_equal(file_read_small(AT_FDCWD, path, text, sizeof text), 0);
    assert_string_equal(text, expected);
}

static void test_the_old_content_stays_until_the_commit(void **state)
{
    (void)state;
    assert_int_equal(mkdir("sub", 0700), 0);
    for (size_t i = 0; i < COUNT_OF(replacing); i++) {
        AUTO_PENDING_FILE struct pending_file file = PENDING_FILE_NONE;
        assert_int_equal(put("sub/file", "old", replacing[i]), 0);
        assert_int_equal(publish_begin(&file, AT_FDCWD, "sub/file", replacing[i]), 0);
        assert_int_equal(fd_write_all(file.fd, "new", 3), 0);
        assert_holds("sub/file", "old");
        assert_folder_lists(".", "sub ");
        assert_int_equal(publish_commit(&file), 0);
        publish_abort(&file);
        assert_holds("sub/file", "new");
        assert_folder_lists("sub", "file ");
        assert_int_equal(unlink("sub/file"), 0);
    }
}

static void test_an_abort_or_a_failure_leaves_nothing(void **state)
{
    (void)state;
    struct pending_file file;
    assert_int_equal(mkdir("folder", 0700), 0);
    for (size_t i = 0; i < COUNT_OF(replacing); i++) {
        assert_int_equal(publish_begin(&file, AT_FDCWD, "file", replacing[i]), 0);
        publish_abort(&file);
        assert_int_equal(put("folder", "text", replacing[i]), -1);
        assert_int_equal(errno, EISDIR);
    }
    assert_int_equal(publish_begin(&file, AT_FDCWD, "file", (struct publish_options){0}), 0);
    publish_abort(&file);
    assert_folder_lists(".", "folder ");
}

static void test_a_file_that_may_not_be_replaced_stays(void **state)
{
    (void)state;
    const struct publish_options keeping[] = {
        {.temp_name = NULL},
        {.temp_name = "temp-XXXXXX", .no_replace = true},
        {.temp_name = "temp-XXXXXX", .no_replace = true, .start_unnamed = true},
    };
    for (size_t i = 0; i < COUNT_OF(keeping); i++) {
        assert_int_equal(put("file", "first", keeping[i]), 0);
        assert_int_equal(put("file", "second", keeping[i]), -1);
        assert_int_equal(errno, EEXIST);
        assert_holds("file", "first");
        assert_folder_lists(".", "file ");
        assert_int_equal(unlink("file"), 0);
    }
}

static void test_links_are_replaced_and_not_followed(void **state)
{
    (void)state;
    assert_int_equal(put("canary", "canary", replacing[0]), 0);
    assert_int_equal(symlink("canary", "temp"), 0);
    for (size_t i = 0; i < COUNT_OF(replacing); i++) {
        assert_int_equal(symlink("canary", "file"), 0);
        assert_int_equal(put("file", "new", (struct publish_options){0}), -1);
        assert_int_equal(put("file", "new", replacing[i]), 0);
        assert_holds("file", "new");
        assert_holds("canary", "canary");
        assert_int_equal(unlink("file"), 0);
    }
}

static void test_writers_with_random_names_do_not_disturb_each_other(void **state)
{
    (void)state;
    const struct publish_options one_digit = {.temp_name = "temp-X"};
    struct pending_file files[16];
    for (size_t i = 0; i < COUNT_OF(files); i++)
        assert_int_equal(publish_begin(&files[i], AT_FDCWD, "file", one_digit), 0);
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        assert_int_equal(publish_commit(&files[i]), 0);
        publish_abort(&files[i]);
    }
    assert_folder_lists(".", "file ");
}

static void test_a_file_is_private_unless_a_mode_is_given(void **state)
{
    (void)state;
    struct stat status;
    umask(022);
    assert_int_equal(put("file", "", replacing[0]) | stat("file", &status), 0);
    assert_int_equal(status.st_mode & ALLPERMS, 0600);
    assert_int_equal(put("open", "", (struct publish_options){.mode = 0777}), 0);
    assert_int_equal(stat("open", &status), 0);
    assert_int_equal(status.st_mode & ALLPERMS, 0755);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        temp_folder_test(test_the_old_content_stays_until_the_commit),
        temp_folder_test(test_an_abort_or_a_failure_leaves_nothing),
        temp_folder_test(test_a_file_that_may_not_be_replaced_stays),
        temp_folder_test(test_links_are_replaced_and_not_followed),
        temp_folder_test(test_writers_with_random_names_do_not_disturb_each_other),
        temp_folder_test(test_a_file_is_private_unless_a_mode_is_given),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
