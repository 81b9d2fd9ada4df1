#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/resolve.h"
#include "tests/unit/support/audit.h"

enum {
    TREES = 40,
    PATHS_PER_TREE = 300,
    TREE_DEPTH = 3
};

static const char *const words[] = {"a", "b", "c", "a", "b", "c", "..", "..", ".", ""};
static unsigned seed;

static unsigned pick(unsigned count)
{
    return (unsigned)rand_r(&seed) % count;
}

static const char *random_path(unsigned max_names)
{
    const char *path = words[pick(COUNT_OF(words))];
    for (unsigned more = pick(max_names); more > 0; more--)
        path = arena_printf(&arena, "%s/%s", path, words[pick(COUNT_OF(words))]);
    return *path ? path : "/";
}

static void fill_randomly(int dir, unsigned depth)
{
    for (size_t i = 0; i < 3; i++) {
        unsigned kind = pick(8);
        if (kind < 3) {
            assert_int_equal(symlinkat(random_path(3), dir, words[i]), 0);
        } else if (kind < 7 && depth < TREE_DEPTH) {
            assert_int_equal(mkdirat(dir, words[i], 0700), 0);
            AUTO_FD int child = openat(dir, words[i], O_PATH | O_CLOEXEC);
            fill_randomly(child, depth + 1);
        } else if (pick(2)) {
            assert_int_equal(mknodat(dir, words[i], S_IFREG | 0600, 0), 0);
        }
    }
}

/* The kernel's rules: every name exists, and only a directory is followed by a slash. */
static int look_up_strictly(void *context, struct path_step *step)
{
    int root = *(int *)context;
    struct stat status;
    if (fstatat(root, step->path + 1, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if (S_ISLNK(status.st_mode))
        return path_step_read_link(step, root, step->path + 1);
    errno = ENOTDIR;
    return step->rest && !S_ISDIR(status.st_mode) ? -1 : 0;
}

/* Both answer with an inode number, or a negative errno. */
static int64_t ask_resolver(int root, const char *path, bool stays_beneath)
{
    const struct link_resolver resolver = {.look_up = look_up_strictly,
                                           .context = &root,
                                           .max_links = KERNEL_MAX_LINKS,
                                           .stays_beneath = stays_beneath};
    AUTO_BUFFER struct buffer reached = {0};
    struct stat status;
    if (resolve_links(&resolver, path, &reached) < 0)
        return -errno;
    assert_string_equal(path_clean_relative(&arena, reached.data + 1), reached.data + 1);
    assert_int_equal(fstatat(root, reached.data + 1, &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH),
                     0);
    return (int64_t)status.st_ino;
}

static int64_t ask_kernel(int root, const char *path, bool stays_beneath)
{
    AUTO_FD int fd = -1;
    struct stat status;
    /* A rename or mount anywhere on the machine makes a confined ".." ask for another try. */
    do
        fd = fd_open_resolving(root, arena_printf(&arena, "./%s", path), O_PATH, 0,
                               stays_beneath ? RESOLVE_BENEATH : RESOLVE_IN_ROOT);
    while (fd < 0 && errno == EAGAIN);
    return fd < 0 || fstat(fd, &status) < 0 ? -errno : (int64_t)status.st_ino;
}

static void test_random_paths_lead_where_the_kernel_says(void **state)
{
    (void)state;
    unsigned outcomes[ELOOP + 1] = {0};
    for (unsigned tree = 0; tree < TREES; tree++) {
        const char *top = in_state(arena_printf(&arena, "%u", tree));
        assert_int_equal(mkdir(top, 0700), 0);
        AUTO_FD int root = open(top, O_PATH | O_CLOEXEC);
        seed = tree;
        fill_randomly(root, 0);
        for (unsigned i = 0; i < PATHS_PER_TREE; i++) {
            const char *path = random_path(6);
            int64_t ours = ask_resolver(root, path, i % 2), kernels = ask_kernel(root, path, i % 2);
            if (ours != kernels)
                fail_msg("tree %u, path %u, '%s': %jd, but the kernel says %jd", tree, i, path,
                         (intmax_t)ours, (intmax_t)kernels);
            assert_true(ours >= -ELOOP);
            outcomes[ours < 0 ? -ours : 0]++;
        }
    }
    const int expected[] = {0, ENOENT, ENOTDIR, EXDEV, ELOOP};
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_true(outcomes[expected[i]] >= 50);
}

static void test_forty_links_are_followed_and_no_more(void **state)
{
    (void)state;
    AUTO_FD int root = open(state_dir, O_PATH | O_CLOEXEC);
    assert_int_equal(mkdirat(root, "0", 0700), 0);
    for (int i = 1; i <= KERNEL_MAX_LINKS + 1; i++)
        assert_int_equal(
            symlinkat(arena_printf(&arena, "%d", i - 1), root, arena_printf(&arena, "%d", i)), 0);
    assert_int_equal(ask_resolver(root, "40", false), ask_kernel(root, "0", false));
    assert_int_equal(ask_resolver(root, "41", false), -ELOOP);
    assert_int_equal(ask_kernel(root, "41", false), -ELOOP);
}

/* A tree in which only "link" is a link. */
static int look_up_link(void *target, struct path_step *step)
{
    if (strcmp(step->name, "link") == 0)
        memcpy(step->target, target, strlen(target) + 1);
    return 0;
}

static const char *follow_beneath(const char *root_path, const char *target)
{
    const struct link_resolver resolver = {.look_up = look_up_link,
                                           .context = arena_strdup(&arena, target),
                                           .max_links = 1,
                                           .stays_beneath = true,
                                           .root_path = root_path};
    AUTO_BUFFER struct buffer reached = {0};
    return resolve_links(&resolver, "dir/link", &reached) < 0 ? strerrorname_np(errno)
                                                              : arena_strdup(&arena, reached.data);
}

static void test_an_absolute_link_stays_beneath_only_by_the_roots_own_path(void **state)
{
    (void)state;
    assert_string_equal(follow_beneath("/top", "/top/file"), "/file");
    assert_string_equal(follow_beneath("/top", "/top"), "/");
    assert_string_equal(follow_beneath("/", "/file"), "/file");
    assert_string_equal(follow_beneath("/top", "/topmost"), "EXDEV");
    assert_string_equal(follow_beneath("/top", "/top/../top/file"), "EXDEV");
    assert_string_equal(follow_beneath("/top", "/"), "EXDEV");
    assert_string_equal(follow_beneath(NULL, "/top/file"), "EXDEV");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_STATE_DIR(test_random_paths_lead_where_the_kernel_says),
        IN_STATE_DIR(test_forty_links_are_followed_and_no_more),
        IN_STATE_DIR(test_an_absolute_link_stays_beneath_only_by_the_roots_own_path),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
