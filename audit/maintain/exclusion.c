#include "audit/maintain/exclusion.h"

#include <fcntl.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"

int maintenance_lock(const char *state_dir, int operation, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    const char *path = path_join(&arena, state_dir, "audit");
    AUTO_FD int dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir >= 0 && flock(dir, operation) == 0)
        return fd_take(&dir);
    error_errno(err, "cannot lock %s", path);
    return error_classify(err, ERROR_AUDIT_UNAVAILABLE);
}
