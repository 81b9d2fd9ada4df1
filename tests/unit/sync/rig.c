#include "tests/unit/sync/rig.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/walk.h"

struct sync_rig rig;

int rig_enter(void **state)
{
    signal(SIGIO, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    if (temp_folder_enter(state) < 0 || mkdir("from", 0755) < 0 || mkdir("to", 0755) < 0)
        return -1;
    rig = (struct sync_rig){.from = open("from", O_PATH | O_CLOEXEC),
                            .to = open("to", O_PATH | O_CLOEXEC),
                            .stream = memfd_create("stream", MFD_CLOEXEC)};
    rig.sender = sync_sender_new(rig.from, (struct sync_send_options){.may_unlock = true});
    return 0;
}

int rig_leave(void **state)
{
    sync_sender_free(rig.sender);
    fd_close(&rig.from);
    fd_close(&rig.to);
    fd_close(&rig.stream);
    while (rig.mounts.count > 0)
        umount2(rig.mounts.items[--rig.mounts.count], MNT_DETACH);
    arena_free(&rig.arena);
    return temp_folder_leave(state);
}

void use_live_sender(void)
{
    sync_sender_free(rig.sender);
    rig.sender = sync_sender_new(rig.from, (struct sync_send_options){0});
}

static void use_capabilities(bool are_used)
{
    struct __user_cap_header_struct self = {_LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    OK((int)syscall(SYS_capget, &self, sets));
    for (size_t i = 0; i < COUNT_OF(sets); i++)
        sets[i].effective = are_used ? sets[i].permitted : 0;
    OK((int)syscall(SYS_capset, &self, sets));
}

int try_to_send_changes(void)
{
    OK(ftruncate(rig.stream, 0));
    lseek(rig.stream, 0, SEEK_SET);
    use_capabilities(false);
    int result = sync_send_part(rig.sender, rig.filter, rig.stream, &rig.sent, &rig.err);
    use_capabilities(true);
    return result;
}

void send_changes(void)
{
    if (try_to_send_changes() < 0)
        fail_msg("%s", rig.err.message);
}

enum sync_result receive_changes(void)
{
    lseek(rig.stream, 0, SEEK_SET);
    use_capabilities(rig.options.sets_owner);
    enum sync_result result = sync_receive(rig.to, rig.stream, &rig.options, NULL, &rig.err);
    use_capabilities(true);
    return result;
}

void sync_and_compare(void)
{
    send_changes();
    if (receive_changes() != SYNC_COMPLETE)
        fail_msg("%s", rig.err.message);
    assert_string_equal(describe_tree("to"), describe_tree("from"));
}

static uint64_t hash_content(const struct walk *walk)
{
    AUTO_BUFFER struct buffer content = {0};
    uint64_t hash = 0;
    OK(file_read(walk->dir, walk->name, SIZE_MAX, &content, &rig.err));
    for (size_t i = 0; i < content.length; i++)
        hash = hash * 1000003 + (uint8_t)content.data[i] + 1;
    return hash;
}

typedef LIST(ino_t) inode_list;

static size_t number_of(struct arena *arena, inode_list *seen, ino_t inode)
{
    for (size_t i = 0; i < seen->count; i++)
        if (seen->items[i] == inode)
            return i;
    LIST_PUSH(arena, *seen, inode);
    return seen->count - 1;
}

const char *describe_tree(const char *path)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer out = {0};
    AUTO_WALK struct walk walk;
    inode_list seen = {0};
    walk_begin(&walk, WALK_SORTED, AT_FDCWD, path);
    do {
        struct stat status;
        char text[256] = "";
        OK(walk_stat(&walk, &status));
        buffer_printf(&out, "/%s %o %jd.%ld", buffer_text(&walk.path), status.st_mode,
                      (intmax_t)status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
        if (S_ISREG(status.st_mode))
            buffer_printf(&out, " %jx #%zu", (uintmax_t)hash_content(&walk),
                          number_of(&arena, &seen, status.st_ino));
        if (S_ISLNK(status.st_mode))
            assert_true(readlinkat(walk.dir, walk.name, text, sizeof text - 1) > 0);
        buffer_printf(&out, " %s\n", text);
        if (S_ISDIR(status.st_mode))
            OK(walk_enter(&walk, fd_open_dir(walk.dir, walk.name)));
    } while (walk_next_in_tree(&walk) > 0);
    return arena_strdup(&rig.arena, out.data);
}

void write_file(const char *path, const char *text)
{
    AUTO_FD int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    OK(fd);
    OK(fd_write_all(fd, text, strlen(text)));
}

void write_filled(const char *path, char fill, size_t size)
{
    write_file(path, memset(arena_alloc(&rig.arena, size + 1), fill, size));
}

const char *read_file(const char *path)
{
    AUTO_BUFFER struct buffer content = {0};
    OK(file_read(AT_FDCWD, path, SIZE_MAX, &content, &rig.err));
    return arena_strdup(&rig.arena, buffer_text(&content));
}

void wait_for_next_tick(void)
{
    struct timespec start, now;
    clock_gettime(CLOCK_REALTIME, &start);
    do {
        usleep(500);
        clock_gettime(CLOCK_REALTIME_COARSE, &now);
    } while (now.tv_sec == start.tv_sec ? now.tv_nsec <= start.tv_nsec : now.tv_sec < start.tv_sec);
}

static void require_own_mounts(void)
{
    const char *uids = arena_printf(&rig.arena, "0 %u 1", geteuid());
    const char *gids = arena_printf(&rig.arena, "0 %u 1", getegid());
    if (unshare(CLONE_NEWNS) < 0 &&
        (unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0 ||
         file_write_small(AT_FDCWD, "/proc/self/setgroups", "deny") < 0 ||
         file_write_small(AT_FDCWD, "/proc/self/uid_map", uids) < 0 ||
         file_write_small(AT_FDCWD, "/proc/self/gid_map", gids) < 0))
        skip();
    OK(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
}

static void mount_on(const char *path, const char *source, unsigned long flags, const char *options)
{
    if (rig.mounts.count == 0)
        require_own_mounts();
    OK(mount(source, path, source, flags, options));
    LIST_PUSH(&rig.arena, rig.mounts, path);
    AUTO_FD int from = open("from", O_PATH | O_CLOEXEC), to = open("to", O_PATH | O_CLOEXEC);
    OK(dup3(from, rig.from, O_CLOEXEC));
    OK(dup3(to, rig.to, O_CLOEXEC));
}

void mount_tmpfs(const char *path, const char *options)
{
    mount_on(path, "tmpfs", 0, options);
}

void mount_overlay(const char *path, const char *options)
{
    mount_on(path, "overlay", 0, options);
}

void mount_bind(const char *source, const char *path)
{
    mount_on(path, source, MS_BIND, NULL);
}
