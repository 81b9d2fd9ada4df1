#include "tests/unit/support/syscall.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "compiler/seccomp/cache.h"

static const struct sock_filter marker = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP);

struct dir {
    char path[32];
    int fd;
};

static struct dir make_dir(void)
{
    struct dir dir = {"/tmp/sealcell-cache-XXXXXX"};
    assert_non_null(mkdtemp(dir.path));
    dir.fd = open(dir.path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return dir;
}

/* Returns how many files it held. */
static size_t remove_dir(const struct dir *dir)
{
    size_t count = 0;
    DIR *listing = opendir(dir->path);
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        count += unlinkat(dir->fd, entry->d_name, 0) == 0;
    assert_true(listing && closedir(listing) == 0);
    assert_int_equal(rmdir(dir->path), 0);
    return count;
}

static void assert_same_program(struct syscall_program left, struct syscall_program right)
{
    assert_int_equal(left.count, right.count);
    assert_memory_equal(left.instructions, right.instructions, left.count * sizeof marker);
}

static void test_a_built_program_is_stored_and_a_stored_one_is_used(void **state)
{
    struct rulebook *book = *state;
    struct dir dir = make_dir();
    char key[SHA256_HEX_SIZE];
    rule_allow(book, "@default", NULL);
    syscall_cache_key(&book->rules, false, key);

    struct syscall_program built = rulebook_build(book, false, dir.fd), stored;
    assert_true(syscall_cache_load(&book->arena, dir.fd, key, &stored));
    assert_same_program(stored, built);

    syscall_cache_store(dir.fd, key, (struct syscall_program){&marker, 1});
    assert_int_equal(rulebook_build(book, false, dir.fd).count, 1);
    assert_int_equal(remove_dir(&dir), 1);
}

static void test_every_part_of_the_meaning_changes_the_key_and_the_place_does_not(void **state)
{
    struct rulebook *book = *state;
    const struct condition *one = when(book, 0, COMPARE_EQ, 1);
    const struct syscall_rule rules[] = {
        {SYSCALL_DENY, "socket", one, EPERM},
        {SYSCALL_DENY, "socket", one, EACCES},
        {SYSCALL_DENY, "bind", one, EPERM},
        {SYSCALL_KILL, "socket", one},
        {SYSCALL_ALLOW, "socket", one},
        {SYSCALL_ALLOW, "socket", NULL},
        {SYSCALL_ALLOW, "socket", when(book, 1, COMPARE_EQ, 1)},
        {SYSCALL_ALLOW, "socket", when(book, 0, COMPARE_NE, 1)},
        {SYSCALL_ALLOW, "socket", when(book, 0, COMPARE_EQ, 2)},
        {SYSCALL_ALLOW, "socket", when_masked(book, 0, 1, COMPARE_EQ, 1)},
        {SYSCALL_ALLOW, "socket", when_both(book, one, one)},
        {SYSCALL_ALLOW, "socket", when_either(book, one, one)},
    };
    char keys[2 * COUNT_OF(rules)][SHA256_HEX_SIZE], moved[SHA256_HEX_SIZE];
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        struct syscall_rule rule = rules[i / 2];
        syscall_cache_key(&(syscall_rule_list){&rule, 1}, i % 2, keys[i]);
        for (size_t earlier = 0; earlier < i; earlier++)
            assert_string_not_equal(keys[earlier], keys[i]);
        rule.span.line = 7;
        syscall_cache_key(&(syscall_rule_list){&rule, 1}, i % 2, moved);
        assert_string_equal(moved, keys[i]);
    }
}

static void test_a_torn_or_altered_entry_is_built_again(void **state)
{
    struct rulebook *book = *state;
    struct dir dir = make_dir();
    char key[SHA256_HEX_SIZE];
    rule_allow(book, "@ipc", NULL);
    syscall_cache_key(&book->rules, false, key);
    struct syscall_program built = rulebook_build(book, false, dir.fd), stored;

    AUTO_FD int fd = openat(dir.fd, arena_printf(&book->arena, "seccomp-%.2s", key), O_RDWR);
    AUTO_BUFFER struct buffer whole = {0};
    assert_int_equal(fd_read_all(fd, 1 << 20, &whole), 0);
    for (off_t offset = (off_t)whole.length; offset-- > 0;) {
        char flipped = (char)(whole.data[offset] ^ 1);
        assert_int_equal(pwrite(fd, &flipped, 1, offset), 1);
        assert_false(syscall_cache_load(&book->arena, dir.fd, key, &stored));
        assert_int_equal(ftruncate(fd, offset), 0);
        assert_false(syscall_cache_load(&book->arena, dir.fd, key, &stored));
        assert_int_equal(pwrite(fd, whole.data, whole.length, 0), whole.length);
    }
    assert_int_equal(ftruncate(fd, (off_t)(whole.length - sizeof marker)), 0);
    assert_same_program(rulebook_build(book, false, dir.fd), built);
    assert_true(syscall_cache_load(&book->arena, dir.fd, key, &stored));
    remove_dir(&dir);
}

static void test_entries_are_bounded_and_a_displaced_one_is_a_miss(void **state)
{
    struct rulebook *book = *state;
    struct dir dir = make_dir();
    struct syscall_program stored;
    char key[SHA256_HEX_SIZE];
    close(openat(dir.fd, "seccomp-draft", O_WRONLY | O_CREAT, 0600)); /* a dead writer's */
    for (unsigned i = 0; i < 512; i++) {
        snprintf(key, sizeof key, "%02x%062x", i % 256, i);
        assert_false(syscall_cache_load(&book->arena, dir.fd, key, &stored));
        syscall_cache_store(dir.fd, key, (struct syscall_program){&marker, 1});
        assert_true(syscall_cache_load(&book->arena, dir.fd, key, &stored));
    }
    assert_int_equal(remove_dir(&dir), 256);
}

static void test_a_cache_that_cannot_be_written_is_no_error(void **state)
{
    struct dir dir = make_dir();
    remove_dir(&dir);
    rule_allow(*state, "@default", NULL);
    assert_same_program(rulebook_build(*state, false, dir.fd), rulebook_build(*state, false, -1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RULEBOOK_TEST(test_a_built_program_is_stored_and_a_stored_one_is_used),
        RULEBOOK_TEST(test_every_part_of_the_meaning_changes_the_key_and_the_place_does_not),
        RULEBOOK_TEST(test_a_torn_or_altered_entry_is_built_again),
        RULEBOOK_TEST(test_entries_are_bounded_and_a_displaced_one_is_a_miss),
        RULEBOOK_TEST(test_a_cache_that_cannot_be_written_is_no_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
