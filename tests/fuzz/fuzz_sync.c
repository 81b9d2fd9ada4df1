/*
 * The receiver of a tree sync, which reads what a guest sends.
 *
 * A canary beside the folder must be untouched, and no device or setuid file may be made. Whatever
 * tree results must arrive the same when it is sent on. It makes the host read-only for itself, so
 * it needs root or user namespaces.
 */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backends/microvm/sync/record.h"
#include "backends/microvm/sync/sync.h"
#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/tree.h"
#include "base/fs/walk.h"
#include "tests/fuzz/confine.h"
#include "tests/fuzz/fuzz.h"

enum {
    SHORT_RECORD = 4,
    MAX_RECORDS = 64
};

/* The scratch folder has "canary", which must stay out of reach, and the roots "to" and "again". */
static int outside, stream;
static struct stat canary;

static int make_root(const char *name)
{
    REQUIRE(mkdirat(outside, name, 0755) == 0);
    int root = openat(outside, name, O_PATH | O_CLOEXEC);
    REQUIRE(symlinkat("../canary", root, "l") == 0 && symlinkat("..", root, "u") == 0);
    REQUIRE(mkdirat(root, "a", 0755) == 0 && mknodat(root, "a/b", S_IFREG | 0644, 0) == 0);
    return root;
}

static enum sync_result receive(int root)
{
    const struct sync_receive_options options = {.max_bytes = 1 << 16, .max_files = 100};
    struct error err = {0};
    lseek(stream, 0, SEEK_SET);
    enum sync_result result = sync_receive(root, stream, &options, NULL, &err);
    REQUIRE((result == SYNC_COMPLETE) == !*err.message && is_printable(slice_of(err.message)));
    return result;
}

/* Checks each entry, and lists it. It unlocks folders on the way. */
static void inspect(const char *root, struct buffer *listing)
{
    AUTO_WALK struct walk walk;
    walk_begin(&walk, WALK_SORTED, outside, root);
    do {
        struct stat status;
        REQUIRE(walk_stat(&walk, &status) == 0);
        REQUIRE(!S_ISCHR(status.st_mode) && !S_ISBLK(status.st_mode));
        REQUIRE(S_ISDIR(status.st_mode) || !(status.st_mode & (S_ISUID | S_ISGID)));
        buffer_printf(listing, "%s %o %jd\n", buffer_text(&walk.path), status.st_mode,
                      (intmax_t)status.st_size);
        REQUIRE(!S_ISDIR(status.st_mode) || (fchmodat(walk.dir, walk.name, 0700, 0) == 0 &&
                                             walk_enter(&walk, walk_open_dir(&walk)) == 0));
    } while (walk_next_in_tree(&walk) > 0);
}

/* Whatever tree a stream has made, a sender can copy it, if the disk has room. */
static bool copy_again(int root)
{
    AUTO_FD int again = make_root("again");
    struct sync_sender *sender = sync_sender_new(root, (struct sync_send_options){true});
    sync_sender_forget(sender);
    refill(stream, BYTES(""));
    REQUIRE(sync_send(sender, stream, NULL, &(struct error){0}) == 0);
    sync_sender_free(sender);
    enum sync_result result = receive(again);
    REQUIRE(result != SYNC_BROKEN);
    return result == SYNC_COMPLETE;
}

static void receive_and_check(void)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer first = {0};
    AUTO_BUFFER struct buffer second = {0};
    int descriptors = count_descriptors(), root = make_root("to");
    receive(root);
    bool is_copied = copy_again(root);
    close(root);
    inspect("to", &first);
    inspect("again", &second);
    REQUIRE(!is_copied || same_bytes(bytes_of(&first), bytes_of(&second)));

    struct stat now;
    string_list names;
    REQUIRE(fstatat(outside, "canary", &now, AT_SYMLINK_NOFOLLOW) == 0);
    REQUIRE(memcmp(&now, &canary, sizeof now) == 0);
    REQUIRE(tree_remove_at(outside, "to", &(struct error){0}) == 0);
    REQUIRE(tree_remove_at(outside, "again", &(struct error){0}) == 0);
    REQUIRE(dir_list(&arena, outside, ".", &names) == 0 && names.count == 1);
    REQUIRE(count_descriptors() == descriptors);
}

static void read_stream(struct slice input)
{
    refill(stream, input);
    receive_and_check();
}

/* Four bytes choose a record from a few names, so that records meet each other's entries. */
static void write_short_records(struct slice input)
{
    static const char *const names[] = {"a", "b", "c", "l", "u", "canary", "\x1b", ".."};
    static const mode_t modes[] = {0, 0500, 06777, S_IFDIR | 0755, S_IFCHR | 0600, S_IFSOCK};
    struct sync_writer writer = {stream};
    refill(stream, BYTES(""));
    for (size_t i = 0; i < MAX_RECORDS && (i + 1) * SHORT_RECORD <= input.length; i++) {
        const uint8_t *bytes = (const uint8_t *)input.at + i * SHORT_RECORD;
        sync_write(&writer, (struct sync_record){.kind = bytes[0] % SYNC_RECORD_KIND_COUNT,
                                                 .cursor = bytes[3] % SYNC_CURSOR_COUNT,
                                                 .name = names[bytes[1] % COUNT_OF(names)],
                                                 .other = names[bytes[2] % COUNT_OF(names)],
                                                 .mode = modes[bytes[2] % COUNT_OF(modes)],
                                                 .number = bytes[3] * 100L,
                                                 .data = bytes,
                                                 .length = SHORT_RECORD});
    }
    sync_write(&writer, (struct sync_record){SYNC_END});
}

static void read_short_records(struct slice input)
{
    write_short_records(input);
    receive_and_check();
}

part *const parts[] = {read_stream, read_short_records, NULL};

void prepare(void)
{
    static const char sample[][SHORT_RECORD] = {
        {SYNC_FOLDER, 2},      {SYNC_ENTER, 2},           {SYNC_ENTER, 0, 0, SYNC_SOURCE},
        {SYNC_LINK, 0, 1},     {SYNC_MOVE, 1, 1},         {SYNC_FILE, 2},
        {SYNC_DATA, 0, 0, 50}, {SYNC_FILE_END, 0, 2, 99}, {SYNC_SYMLINK, 2, 5},
        {SYNC_NODE, 3, 4},     {SYNC_MOUNT_POINT, 4, 3},  {SYNC_LEAVE},
        {SYNC_ATTRIBUTES, 2},  {SYNC_REMOVE, 0},          {SYNC_KEEP, 2},
        {SYNC_PRUNE},          {SYNC_ROOT_ATTRIBUTES},
    };
    stream = memfd_create("stream", MFD_CLOEXEC);
    for (size_t count = 1; count <= COUNT_OF(sample); count++) {
        const struct slice records = {(const char *)sample, count * SHORT_RECORD};
        AUTO_BUFFER struct buffer bytes = {0};
        write_short_records(records);
        lseek(stream, 0, SEEK_SET);
        drain(stream, &bytes);
        seed(read_short_records, records);
        seed(read_stream, bytes_of(&bytes));
    }
    outside = open(confine_to_scratch(), O_PATH | O_CLOEXEC);
    AUTO_FD int file = openat(outside, "canary", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    REQUIRE(fstat(file, &canary) == 0);
    signal(SIGXFSZ, SIG_IGN);
}
