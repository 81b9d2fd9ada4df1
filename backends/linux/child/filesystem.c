#include "backends/linux/child/filesystem.h"

#include <stddef.h>

#include "base/fs/fd.h"

int filesystem_create(const char *type, const char *const *options, unsigned attributes)
{
    AUTO_FD int context = fsopen(type, FSOPEN_CLOEXEC);
    if (context < 0)
        return -1;
    for (; *options; options += 2)
        if (fsconfig(context, options[1] ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG, options[0],
                     options[1], 0) < 0)
            return -1;
    if (fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return fsmount(context, FSMOUNT_CLOEXEC, attributes | MOUNT_ATTR_NOSUID);
}
