#include "base/privilege/landlock.h"

#include <sys/syscall.h>
#include <unistd.h>

enum {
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

int landlock_ruleset_new(int abi)
{
    const struct ruleset_attributes handled = handled_at(abi);
    return (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
}

int landlock_ruleset_allow(int ruleset, int abi, int fd, uint64_t access)
{
    const struct path_beneath beneath = {access & handled_at(abi).handled_fs, fd};
    return (int)syscall(SYS_landlock_add_rule, ruleset, RULE_PATH_BENEATH, &beneath, 0);
}

int landlock_ruleset_enforce(int ruleset)
{
    return (int)syscall(SYS_landlock_restrict_self, ruleset, 0);
}
