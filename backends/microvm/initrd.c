#include "backends/microvm/initrd.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/guest/agent_libraries.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"

enum {
    MAX_MEMBER_SIZE = 64 * 1024 * 1024
};

static void pad(struct buffer *archive)
{
    while (archive->length % 4 != 0)
        buffer_putc(archive, '\0');
}

/* The "newc" format: inode, mode, uid, gid, links, time, size, two devices, name size, checksum. */
static void add_member(struct buffer *archive, const char *name, mode_t type,
                       const struct buffer *content)
{
    const size_t fields[] = {0, type | 0500,      0, 0, 1, 0, content->length, 0, 0, 0,
                             0, strlen(name) + 1, 0};
    buffer_puts(archive, "070701");
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        buffer_printf(archive, "%08zx", fields[i]);
    buffer_append(archive, name, strlen(name) + 1);
    pad(archive);
    buffer_append(archive, buffer_text(content), content->length);
    pad(archive);
}

static int add_file(struct buffer *archive, const char *path, const char *name, struct error *err)
{
    AUTO_BUFFER struct buffer content = {0};
    if (file_read(AT_FDCWD, path, MAX_MEMBER_SIZE, &content, err) < 0)
        return -1;
    add_member(archive, name, S_IFREG, &content);
    return 0;
}

static int add_modules(struct arena *arena, struct buffer *archive, string_list dirs,
                       struct error *err)
{
    int number = 0;
    LIST_EACH (dir, dirs)
        for (;; number++) {
            const char *module = arena_printf(arena, "%s/%d.ko", *dir, number);
            if (access(module, F_OK) < 0)
                break;
            if (add_file(archive, module, path_basename(module), err) < 0)
                return -1;
        }
    return 0;
}

int initrd_create(struct arena *arena, const char *agent, string_list module_dirs,
                  struct error *err)
{
    AUTO_BUFFER struct buffer archive = {0};
    if (add_file(&archive, agent, path_basename(agent), err) < 0)
        return -1;
    agent_library_list libraries = agent_libraries(arena);
    if (libraries.count > 0)
        add_member(&archive, AGENT_LIBRARY_DIR, S_IFDIR, &(struct buffer){0});
    LIST_EACH (library, libraries)
        if (add_file(&archive, library->path, path_join(arena, AGENT_LIBRARY_DIR, library->name),
                     err) < 0)
            return -1;
    if (add_modules(arena, &archive, module_dirs, err) < 0)
        return -1;
    add_member(&archive, "TRAILER!!!", S_IFREG, &(struct buffer){0});
    AUTO_FD int file = memfd_create("initrd", MFD_CLOEXEC);
    if (file < 0 || fd_write_all(file, archive.data, archive.length) < 0)
        return error_errno(err, "cannot make the guest's first files");
    return fd_take(&file);
}
