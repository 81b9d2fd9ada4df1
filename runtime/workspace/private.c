#include "runtime/workspace/private.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "runtime/state/journal.h"
#include "runtime/workspace/acts.h"
#include "runtime/workspace/lock.h"

#define PINS_DIR "private-workspaces"

enum {
    REMOVAL_LEASE_MS = 30 * 60 * 1000
};

const char *private_workspace_create(struct arena *arena, const char *state_dir,
                                     struct temp_dir *pin, struct error *err)
{
    AUTO_DIR_STORE struct dir_store pins = DIR_STORE_NONE;
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    const char *path = path_join(arena, state_dir, PINS_DIR);
    if (workspace_store_locate(&store, arena, state_dir, DEFAULT_TENANT, err) < 0)
        return NULL;
    if (dir_store_open(&pins, arena, path, PRIVATE_WORKSPACE_PREFIX) == 0 &&
        dir_store_stage(&pins, pin) == 0 &&
        mkdirat(store.workspaces.fd, path_basename(pin->path), 0700) == 0)
        return path_basename(pin->path);
    error_errno(err, "cannot make a private workspace in %s", state_dir);
    error_classify(err, ERROR_STATE_UNAVAILABLE);
    return NULL;
}

bool private_workspaces_have_orphan(const char *state_dir)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_DIR struct dir_reader pins = {0};
    if (dir_open(&pins, AT_FDCWD, path_join(&arena, state_dir, PINS_DIR)) < 0)
        return false;
    while (dir_next(&pins) > 0) {
        AUTO_FD int claimed = dir_store_claim(pins.fd, pins.name);
        if (claimed >= 0)
            return true;
    }
    return false;
}

static int remove_if_orphaned(const char *state_dir, const struct dir_reader *pins, bool waits,
                              struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    AUTO_FD int claimed = dir_store_claim(pins->fd, pins->name);
    const struct workspace_claim claim = {
        .lease_ms = REMOVAL_LEASE_MS, .never_waits = !waits, .leaves_session = true};
    if (claimed < 0)
        return 0;
    bool is_removed = workspace_store_locate(&store, &arena, state_dir, DEFAULT_TENANT, err) == 0 &&
                      workspace_lock(&store, pins->name, &claim, err) == 0 &&
                      workspace_remove(&store, REMOVED_WITH_OWNER, err) == 0;
    if (!is_removed && err->code != ERROR_NO_WORKSPACE)
        return error_context(err, "cannot remove the private workspace %s", pins->name);
    unlinkat(pins->fd, pins->name, AT_REMOVEDIR);
    return 0;
}

int private_workspaces_sweep(const char *state_dir, bool waits, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_DIR struct dir_reader pins = {0};
    int result = 0;
    if (dir_open(&pins, AT_FDCWD, path_join(&arena, state_dir, PINS_DIR)) < 0)
        return errno == ENOENT ? 0 : error_errno(err, "cannot list the private workspaces");
    while (dir_next(&pins) > 0) {
        struct error failure = {0};
        if (remove_if_orphaned(state_dir, &pins, waits, &failure) < 0) {
            *err = failure;
            result = -1;
        }
    }
    return result;
}
