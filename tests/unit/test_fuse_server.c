#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "backends/microvm/fuse/request.h"
#include "base/fs/fd.h"
#include "base/fs/tree.h"
#include "tests/unit/support/range.h"

enum {
    NOBODY = 65534,
    ENTRIES = 400,
    DESCRIPTORS = 8,
    LISTING_BYTES = 16 * 1024
};

/* The test's folder holds "shared", which is served, and "canary", which must stay out of reach. */
static char dir[64];
static int outside, inside;
static struct nodes nodes;
static struct buffer reply;
static struct stat canary;

static void put(int where, const char *name, const char *text)
{
    AUTO_FD int fd = openat(where, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    assert_int_equal(fd_write_all(fd, text, strlen(text)), 0);
}

static int set_up(void **state)
{
    (void)state;
    snprintf(dir, sizeof dir, "/tmp/sealcell-share-XXXXXX");
    outside = open(mkdtemp(dir), O_PATH | O_CLOEXEC);
    mkdirat(outside, "shared", 0755);
    inside = openat(outside, "shared", O_PATH | O_CLOEXEC);
    put(outside, "canary", "secret");
    fstatat(outside, "canary", &canary, 0);
    return nodes_init(&nodes, inside, (const char *const[]){".", NULL},
                      (struct node_caps){ENTRIES, DESCRIPTORS, LISTING_BYTES});
}

static int tear_down(void **state)
{
    (void)state;
    struct stat now;
    struct error err;
    assert_int_equal(fstatat(outside, "canary", &now, AT_SYMLINK_NOFOLLOW), 0);
    assert_memory_equal(&now, &canary, sizeof now);
    nodes_free(&nodes);
    buffer_free(&reply);
    fd_close(&inside);
    fd_close(&outside);
    return tree_remove(dir, &err);
}

/* The request lies in memory of exactly its size, so that a sanitizer sees any overrun. */
static int ask(uint32_t opcode, uint64_t node, const void *arguments, size_t size, const char *rest,
               size_t rest_size)
{
    const struct fuse_in_header in = {(uint32_t)(sizeof in + size + rest_size), opcode, 7, node};
    AUTO_FREE char *request = must_alloc(in.len);
    memcpy(mempcpy(mempcpy(request, &in, sizeof in), arguments, size), rest, rest_size);
    fuse_server_answer(&nodes, request, in.len, &reply);
    if (reply.length == 0)
        return 0;
    const struct fuse_out_header *out = (const void *)reply.data;
    assert_int_equal(out->len, reply.length);
    assert_int_equal(out->unique, 7);
    assert_between(-out->error, 0, 511);
    assert_between(out->len, sizeof *out, FUSE_MESSAGE_CAP);
    return -out->error;
}

#define ASK(opcode, node, kind, rest, ...)                                                         \
    ask(opcode, node, &(struct fuse_##kind##_in){__VA_ARGS__}, sizeof(struct fuse_##kind##_in),    \
        rest, sizeof(rest))
#define ANSWER(kind) ((const struct fuse_##kind *)(reply.data + sizeof(struct fuse_out_header)))

static int ask_by_name(uint32_t opcode, uint64_t node, const char *name)
{
    return ask(opcode, node, "", 0, name, strlen(name) + 1);
}

static uint64_t look_up(uint64_t node, const char *name)
{
    assert_int_equal(ask_by_name(FUSE_LOOKUP, node, name), 0);
    return ANSWER(entry_out)->nodeid;
}

static uint64_t open_node(uint32_t opcode, uint64_t node, uint32_t flags)
{
    assert_int_equal(ASK(opcode, node, open, "", flags), 0);
    return ANSWER(open_out)->fh;
}

static void assert_holds(uint64_t node, const char *text)
{
    uint64_t handle = open_node(FUSE_OPEN, node, O_RDONLY);
    assert_int_equal(ASK(FUSE_READ, node, read, "", handle, .size = 99), 0);
    assert_string_equal(reply.data + sizeof(struct fuse_out_header), text);
    assert_int_equal(ASK(FUSE_RELEASE, node, release, "", handle), 0);
}

static mode_t mode_of(const char *name)
{
    struct stat status;
    return fstatat(inside, name, &status, AT_SYMLINK_NOFOLLOW) == 0 ? status.st_mode : 0;
}

static void test_a_name_is_one_step_down(void **state)
{
    (void)state;
    static const char *const names[] = {"", ".", "..", "../canary", "/", "a/b"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_int_equal(ask_by_name(FUSE_LOOKUP, ROOT_NODE, names[i]), EINVAL);
        assert_int_equal(ask_by_name(FUSE_UNLINK, ROOT_NODE, names[i]), EINVAL);
    }
    assert_int_equal(ask(FUSE_LOOKUP, ROOT_NODE, "", 0, "unended", 7), EINVAL);
    put(inside, "a", "");
    assert_int_equal(ASK(FUSE_RENAME, ROOT_NODE, rename, "a\0../canary", ROOT_NODE), EINVAL);
}

static void test_no_link_is_followed(void **state)
{
    (void)state;
    assert_int_equal(symlinkat("../canary", inside, "file") | symlinkat("..", inside, "up"), 0);
    uint64_t file = look_up(ROOT_NODE, "file");
    assert_int_equal(ASK(FUSE_OPEN, file, open, "", O_RDWR | O_TRUNC), EACCES);
    assert_int_equal(ASK(FUSE_SETATTR, file, setattr, "", FATTR_SIZE), EINVAL);
    assert_int_equal(ASK(FUSE_SETATTR, file, setattr, "", FATTR_MODE), EOPNOTSUPP);
    assert_int_equal(ASK(FUSE_SETATTR, file, setattr, "", FATTR_MTIME), 0);
    assert_int_equal(ASK(FUSE_CREATE, ROOT_NODE, create, "file", O_RDWR | O_TRUNC), ESTALE);
    assert_int_equal(ASK(FUSE_LINK, ROOT_NODE, link, "twin", file), 0);
    assert_true(S_ISLNK(mode_of("twin")));
    assert_int_equal(ask_by_name(FUSE_LOOKUP, look_up(ROOT_NODE, "up"), "canary"), ENOTDIR);
}

static void test_a_folder_swapped_for_a_link_leads_nowhere(void **state)
{
    (void)state;
    mkdirat(inside, "sub", 0755);
    put(inside, "sub/canary", "");
    uint64_t sub = look_up(ROOT_NODE, "sub");
    uint64_t file = look_up(sub, "canary");
    assert_int_equal(renameat(inside, "sub", inside, "old") | symlinkat("..", inside, "sub"), 0);
    assert_int_equal(ASK(FUSE_OPEN, file, open, "", O_RDWR | O_TRUNC), ESTALE);
    assert_int_equal(ask_by_name(FUSE_UNLINK, sub, "canary"), ESTALE);
}

static void test_special_files_are_never_opened_and_devices_never_made(void **state)
{
    (void)state;
    assert_int_equal(ASK(FUSE_MKNOD, ROOT_NODE, mknod, "fifo", S_IFIFO | 0600), 0);
    uint64_t fifo = ANSWER(entry_out)->nodeid;
    assert_int_equal(ASK(FUSE_OPEN, fifo, open, "", O_RDWR), EACCES);
    assert_int_equal(ASK(FUSE_MKNOD, ROOT_NODE, mknod, "device", S_IFCHR | 0600), EPERM);
    assert_int_equal(
        ASK(FUSE_RENAME2, ROOT_NODE, rename2, "fifo\0moved", ROOT_NODE, RENAME_WHITEOUT), EINVAL);
}

static void test_no_file_becomes_setuid(void **state)
{
    (void)state;
    assert_int_equal(ASK(FUSE_MKNOD, ROOT_NODE, mknod, "a", S_IFREG | 06700), 0);
    assert_int_equal(ASK(FUSE_CREATE, ROOT_NODE, create, "b", O_RDWR, 06700), 0);
    assert_int_equal(mode_of("a") | mode_of("b"), S_IFREG | 0700);
    assert_int_equal(
        ASK(FUSE_SETATTR, look_up(ROOT_NODE, "a"), setattr, "", FATTR_MODE, .mode = 06750), 0);
    assert_int_equal(mode_of("a"), S_IFREG | 0750);
}

static void test_a_node_follows_its_file_through_renames_and_outlives_its_names(void **state)
{
    (void)state;
    mkdirat(inside, "sub", 0755);
    put(inside, "sub/a", "first");
    put(inside, "b", "second");
    uint64_t sub = look_up(ROOT_NODE, "sub");
    uint64_t first = look_up(sub, "a");
    uint64_t second = look_up(ROOT_NODE, "b");
    assert_int_equal(ASK(FUSE_RENAME, ROOT_NODE, rename, "sub\0moved", ROOT_NODE), 0);
    assert_int_equal(ASK(FUSE_RENAME2, sub, rename2, "a\0b", ROOT_NODE, RENAME_EXCHANGE), 0);
    assert_holds(first, "first");
    assert_holds(second, "second");
    assert_int_equal(ASK(FUSE_RENAME, sub, rename, "a\0b", ROOT_NODE), 0);
    assert_int_equal(ask_by_name(FUSE_UNLINK, ROOT_NODE, "b"), 0);
    assert_holds(first, "first");
    assert_holds(second, "second");

    const struct fuse_forget_one all[] = {{sub, 1}, {first, 1}, {second, 1}, {ROOT_NODE, 9}};
    ask(FUSE_BATCH_FORGET, 0, &(struct fuse_batch_forget_in){UINT32_MAX}, 8, (const char *)all,
        sizeof all);
    assert_int_equal(nodes.node_count, 1);
    assert_int_equal(nodes.name_count, 0);
    assert_int_equal(nodes.descriptors, 1);
    assert_int_equal(ASK(FUSE_GETATTR, first, getattr, "", 0), ESTALE);
}

static void test_a_file_that_the_host_replaced_is_a_new_node(void **state)
{
    (void)state;
    put(inside, "a", "old");
    put(inside, "b", "new");
    uint64_t old = look_up(ROOT_NODE, "a");
    assert_int_equal(renameat(inside, "b", inside, "a"), 0);
    assert_int_equal(ASK(FUSE_OPEN, old, open, "", O_RDONLY), ESTALE);
    assert_holds(look_up(ROOT_NODE, "a"), "new");
}

static void test_an_entered_folder_stays_usable_when_the_one_above_is_shut(void **state)
{
    (void)state;
    assert_int_equal(mkdirat(inside, "a", 0755) | mkdirat(inside, "a/b", 0755), 0);
    put(inside, "a/b/file", "text");
    uint64_t inner = look_up(look_up(ROOT_NODE, "a"), "b");
    assert_int_equal(fchmodat(inside, "a", 0, 0), 0);
    assert_int_equal(ask_by_name(FUSE_LOOKUP, inner, "file"), EACCES);
    assert_int_equal(fchmodat(inside, "a", 0700, 0), 0);
    assert_int_equal(ASK(FUSE_ACCESS, inner, access, "", X_OK), 0);
    assert_int_equal(fchmodat(inside, "a", 0, 0), 0);
    assert_holds(look_up(inner, "file"), "text");
}

static void test_sizes_and_handles_are_checked(void **state)
{
    (void)state;
    put(inside, "a", "");
    uint64_t file = open_node(FUSE_OPEN, look_up(ROOT_NODE, "a"), O_RDWR);
    uint64_t listing = open_node(FUSE_OPENDIR, ROOT_NODE, 0);
    assert_int_equal(ASK(FUSE_READ, 0, read, "", file, .size = FUSE_DATA_CAP + 1), EINVAL);
    assert_int_equal(ASK(FUSE_WRITE, 0, write, "x", file, .size = 4096), EINVAL);
    assert_int_equal(ASK(FUSE_READ, 0, read, "", 0, .size = 1), EBADF);
    assert_int_equal(ASK(FUSE_READ, 0, read, "", listing, .size = 1), EBADF);
    assert_int_equal(ASK(FUSE_READDIR, 0, read, "", file, .size = 99), EBADF);
    assert_int_equal(ask(FUSE_SETATTR, ROOT_NODE, "", 0, "", 1), EINVAL);
    assert_int_equal(ask(UINT32_MAX, ROOT_NODE, "", 0, "", 0), ENOSYS);
}

static const char *numbered(int number)
{
    static char name[16];
    snprintf(name, sizeof name, "%d", number);
    return name;
}

static void test_nodes_handles_and_listings_are_capped(void **state)
{
    (void)state;
    for (int i = 1; i < 2 * ENTRIES; i++) {
        put(inside, numbered(i), "");
        assert_int_equal(ask_by_name(FUSE_LOOKUP, ROOT_NODE, numbered(i)),
                         i < ENTRIES ? 0 : ENFILE);
    }
    assert_int_equal(ASK(FUSE_MKDIR, ROOT_NODE, mkdir, "more", 0700), ENFILE);
    assert_int_equal(mode_of("more"), 0);
    uint64_t listing = 0;
    for (int i = 1; i < DESCRIPTORS; i++)
        listing = open_node(FUSE_OPENDIR, ROOT_NODE, 0);
    assert_int_equal(ASK(FUSE_OPENDIR, ROOT_NODE, open, "", 0), ENFILE);
    assert_int_equal(ASK(FUSE_READDIR, 0, read, "", listing, .size = 99), ENOMEM);
    assert_int_equal(nodes.listing_bytes, 0);
}

static void test_a_folder_emptied_while_it_is_listed_shows_each_entry_once(void **state)
{
    (void)state;
    for (int i = 0; i < 300; i++)
        put(inside, numbered(i), "");
    uint64_t listing = open_node(FUSE_OPENDIR, ROOT_NODE, 0);
    int removed = 0;
    for (uint64_t offset = 0;;) {
        assert_int_equal(ASK(FUSE_READDIR, 0, read, "", listing, offset, 200), 0);
        if (reply.length == sizeof(struct fuse_out_header))
            break;
        const struct fuse_dirent *first = ANSWER(dirent);
        offset = first->off;
        if (first->name[0] != '.') {
            assert_int_equal(unlinkat(inside, first->name, 0), 0);
            removed++;
        }
    }
    assert_int_equal(removed, 300);
}

static void test_messages_are_framed_and_capped(void **state)
{
    (void)state;
    const uint32_t bad_lengths[] = {0, 7, FUSE_MESSAGE_CAP + 1};
    for (size_t i = 0; i < COUNT_OF(bad_lengths); i++) {
        AUTO_FREE struct fuse_reader *reader = must_alloc(sizeof *reader);
        AUTO_FD int ours = -1;
        AUTO_FD int theirs = -1;
        assert_int_equal(fd_socket_pair(SOCK_STREAM, &ours, &theirs), 0);
        const uint32_t words[] = {8, 1, 12, 2, 3, bad_lengths[i]};
        assert_int_equal(fd_write_all(theirs, words, sizeof words), 0);
        fd_close(&theirs);
        reader->stream = ours;
        const char *message = NULL;
        assert_int_equal(fuse_next_message(reader, 8, &message), 8);
        assert_int_equal(fuse_next_message(reader, 8, &message), 12);
        assert_memory_equal(message, &words[2], 12);
        assert_int_equal(fuse_next_message(reader, 8, &message), -1);
        assert_int_equal(errno, EMSGSIZE);
    }
}

static uint64_t seed = 20240607;

static uint32_t below(uint64_t bound)
{
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((seed >> 33) % bound);
}

/* Mostly values that mean something, or few requests would get past the first check. */
static uint64_t some_word(void)
{
    static const uint32_t telling[] = {0,
                                       0,
                                       1,
                                       2,
                                       8,
                                       9,
                                       0755,
                                       06777,
                                       S_IFREG | 06755,
                                       S_IFIFO | 0600,
                                       S_IFCHR,
                                       O_RDWR | O_TRUNC,
                                       4096,
                                       UINT32_MAX};
    if (below(3) == 0)
        return below(3) == 0 ? ROOT_NODE : nodes.last_id - below(6);
    return telling[below(COUNT_OF(telling))] | (uint64_t)telling[below(COUNT_OF(telling) - 1)]
                                                   << 32;
}

static int ask_at_random(uint32_t opcode)
{
    static const char *const names[] = {"a", "b", "c", "a", "b", ".", "../canary", "canary", ""};
    static const size_t sizes[] = {0, 0, 8, 8, 16, 16, 40, 88, 3};
    uint64_t words[11];
    for (size_t i = 0; i < COUNT_OF(words); i++)
        words[i] = some_word();
    AUTO_BUFFER struct buffer rest = {0};
    for (int i = 0; i < 2; i++) {
        const char *name = names[below(COUNT_OF(names))];
        buffer_append(&rest, name, strlen(name) + (below(16) != 0));
    }
    return ask(opcode, below(2) ? ROOT_NODE : nodes.last_id - below(6), words,
               sizes[below(COUNT_OF(sizes))], buffer_text(&rest), rest.length);
}

static void assert_only_harmless_files(void)
{
    char *const tops[] = {dir, NULL};
    FTS *tree = fts_open(tops, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    for (const FTSENT *entry; (entry = fts_read(tree));) {
        mode_t mode = entry->fts_info == FTS_NS ? 0 : entry->fts_statp->st_mode;
        assert_false(S_ISCHR(mode) || S_ISBLK(mode));
        assert_false(!S_ISDIR(mode) && mode & (S_ISUID | S_ISGID));
        if (entry->fts_level == 1 && strcmp(entry->fts_name, "canary") != 0)
            assert_string_equal(entry->fts_name, "shared");
    }
    fts_close(tree);
}

static void test_hostile_requests_stay_inside_and_within_the_caps(void **state)
{
    (void)state;
    uint64_t succeeded = 0;
    for (int i = 0; i < 200000; i++) {
        uint32_t opcode = below(56);
        /* It would fill the disk, or wait for it. */
        if (opcode == FUSE_FALLOCATE || opcode == FUSE_FSYNC || opcode == FUSE_FSYNCDIR)
            continue;
        if (ask_at_random(opcode) == 0)
            succeeded |= (uint64_t)1 << opcode;
        assert_true(nodes.descriptors <= DESCRIPTORS && nodes.name_count <= ENTRIES);
        if (i % 1000 == 0) {
            assert_only_harmless_files();
            while (nodes.handles)
                handle_close(&nodes, *(struct handle **)nodes.handles);
            assert_int_equal(fchmodat(outside, "shared", 0755, 0), 0);
        }
    }
    assert_between(__builtin_popcountll(succeeded), 24, 56);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    /* Like the relay; and a broken check then cannot harm the machine. */
    if (geteuid() == 0 &&
        (setgid(NOBODY) < 0 || setuid(NOBODY) < 0 || prctl(PR_SET_DUMPABLE, 1) < 0))
        return 1;
    const struct CMUnitTest tests[] = {
        TEST(test_a_name_is_one_step_down),
        TEST(test_no_link_is_followed),
        TEST(test_a_folder_swapped_for_a_link_leads_nowhere),
        TEST(test_special_files_are_never_opened_and_devices_never_made),
        TEST(test_no_file_becomes_setuid),
        TEST(test_a_node_follows_its_file_through_renames_and_outlives_its_names),
        TEST(test_a_file_that_the_host_replaced_is_a_new_node),
        TEST(test_an_entered_folder_stays_usable_when_the_one_above_is_shut),
        TEST(test_sizes_and_handles_are_checked),
        TEST(test_nodes_handles_and_listings_are_capped),
        TEST(test_a_folder_emptied_while_it_is_listed_shows_each_entry_once),
        TEST(test_messages_are_framed_and_capped),
        TEST(test_hostile_requests_stay_inside_and_within_the_caps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
