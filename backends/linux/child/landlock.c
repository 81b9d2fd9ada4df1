#include "backends/linux/child/landlock.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fs/fd.h"

/* The kernel's interface, which is newer than the headers that we build with. */
enum {
    FS_EXECUTE = 1 << 0,
    FS_WRITE_FILE = 1 << 1,
    FS_READ_FILE = 1 << 2,
    FS_READ_DIR = 1 << 3,
    FS_REMOVE_DIR = 1 << 4,
    FS_REMOVE_FILE = 1 << 5,
    FS_MAKE_CHAR = 1 << 6,
    FS_MAKE_DIR = 1 << 7,
    FS_MAKE_REG = 1 << 8,
    FS_MAKE_SOCK = 1 << 9,
    FS_MAKE_FIFO = 1 << 10,
    FS_MAKE_BLOCK = 1 << 11,
    FS_MAKE_SYM = 1 << 12,
    FS_REFER = 1 << 13,
    FS_TRUNCATE = 1 << 14,
    FS_IOCTL_DEV = 1 << 15,
    FS_RESOLVE_UNIX = 1 << 16,

    FS_FOR_FILES =
        FS_EXECUTE | FS_WRITE_FILE | FS_READ_FILE | FS_TRUNCATE | FS_IOCTL_DEV | FS_RESOLVE_UNIX,
    FS_FOR_WRITING = FS_WRITE_FILE | FS_REMOVE_DIR | FS_REMOVE_FILE | FS_MAKE_DIR | FS_MAKE_REG |
                     FS_MAKE_SOCK | FS_MAKE_FIFO | FS_MAKE_SYM | FS_REFER | FS_TRUNCATE |
                     FS_RESOLVE_UNIX,

    SCOPE_ABSTRACT_UNIX_SOCKET = 1 << 0,
    SCOPE_SIGNAL = 1 << 1,
    CREATE_RULESET_VERSION = 1,
    RULE_PATH_BENEATH = 1,
};

struct ruleset_attributes {
    uint64_t handled_fs, handled_net, scoped;
};

struct __attribute__((packed)) path_beneath {
    uint64_t allowed;
    int32_t fd;
};

int landlock_abi(void)
{
    long abi = syscall(SYS_landlock_create_ruleset, NULL, 0, CREATE_RULESET_VERSION);
    return abi < 0 ? 0 : (int)abi;
}

static struct ruleset_attributes handled_at(int abi)
{
    return (struct ruleset_attributes){
        .handled_fs = (FS_REFER - 1) | (abi >= 2 ? FS_REFER : 0) | (abi >= 3 ? FS_TRUNCATE : 0) |
                      (abi >= 5 ? FS_IOCTL_DEV : 0) | (abi >= 9 ? FS_RESOLVE_UNIX : 0),
        .scoped = abi >= 6 ? SCOPE_ABSTRACT_UNIX_SOCKET | SCOPE_SIGNAL : 0,
    };
}

static uint64_t access_for(const struct landlock_rule *rule)
{
    uint64_t access = (rule->rights & RIGHT_LIST ? FS_READ_DIR : 0) |
                      (rule->rights & RIGHT_READ ? FS_READ_FILE : 0) |
                      (rule->rights & RIGHT_EXEC ? FS_EXECUTE : 0) |
                      (rule->rights & RIGHT_WRITE ? FS_FOR_WRITING : 0) |
                      (rule->rights & RIGHT_DEVICE ? FS_IOCTL_DEV : 0);
    return rule->is_dir ? access : access & FS_FOR_FILES;
}

int landlock_enforce(const struct plan *plan, const char *workspace, const char *tmp,
                     struct error *err)
{
    if (plan->target.landlock_abi == 0)
        return 0;
    struct ruleset_attributes handled = handled_at(plan->target.landlock_abi);
    AUTO_FD int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (ruleset < 0)
        return error_errno(err, "cannot create a Landlock ruleset");
    LIST_EACH (rule, plan->landlock) {
        const char *path = rule->path ? rule->path : rule->place == PLACE_TMP ? tmp : workspace;
        /* The plan resolved every link, so one that is there now was put there since. */
        AUTO_FD int fd = fd_open_resolving(AT_FDCWD, path, O_PATH, 0, RESOLVE_NO_SYMLINKS);
        if (fd < 0 && rule->is_optional)
            continue;
        struct path_beneath beneath = {access_for(rule) & handled.handled_fs, fd};
        if (fd < 0 || syscall(SYS_landlock_add_rule, ruleset, RULE_PATH_BENEATH, &beneath, 0) < 0)
            return error_errno(err, "cannot grant %s to the task", path);
    }
    if (syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
        return error_errno(err, "cannot apply the Landlock rules");
    return 0;
}

int landlock_keep_to(int writable, int readable)
{
    struct ruleset_attributes handled = handled_at(landlock_abi());
    const uint64_t reading = FS_READ_DIR | FS_READ_FILE;
    const struct path_beneath rules[] = {
        {(reading | FS_FOR_WRITING) & handled.handled_fs, writable},
        {reading, readable},
    };
    AUTO_FD int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (ruleset < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (rules[i].fd >= 0 &&
            syscall(SYS_landlock_add_rule, ruleset, RULE_PATH_BENEATH, &rules[i], 0) < 0)
            return -1;
    return (int)syscall(SYS_landlock_restrict_self, ruleset, 0);
}
