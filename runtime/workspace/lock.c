#include "runtime/workspace/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"
#include "runtime/workspace/session.h"

enum {
    TENANT_LOCK_TIMEOUT_MS = 30 * 1000,
    FINISHING_TIMEOUT_MS = 10 * 60 * 1000,
    FINISHING_PAUSE_MS = 10
};

/* The bytes of `holder`. A record lock, unlike flock, is not kept alive by a child. */
enum holder_role {
    HOLDER_WORKING,
    HOLDER_FINISHING
};

static int set_role(const struct workspace_store *store, enum holder_role role, short type)
{
    return fcntl(store->holder_file, F_SETLK,
                 &(struct flock){.l_type = type, .l_start = role, .l_len = 1});
}

static bool has_role(int file, enum holder_role role)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = role, .l_len = 1};
    return fcntl(file, F_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

static json_t *read_live_holder(const struct workspace_store *store, const char *name,
                                bool *is_working)
{
    AUTO_FD int file = openat(store->checkpoints.fd, path_join(store->arena, name, "holder"),
                              O_RDONLY | O_CLOEXEC);
    AUTO_JSON *holder = workspace_read_json(file);
    if (!holder || workspace_time_has_passed(json_get_string(holder, "until")))
        return NULL;
    *is_working = has_role(file, HOLDER_WORKING);
    return *is_working || has_role(file, HOLDER_FINISHING) ? json_incref(holder) : NULL;
}

json_t *workspace_live_holder(const struct workspace_store *store)
{
    string_list names = {0};
    bool is_working;
    dir_list(store->arena, store->checkpoints.fd, ".", &names);
    LIST_EACH (name, names)
        if (text_starts_with(*name, WORKSPACE_LOCK_PREFIX))
            return read_live_holder(store, *name, &is_working);
    return NULL;
}

/* Where it fails for a holder that will soon be done, err->errnum is EAGAIN. */
static int fence_others(const struct workspace_store *store, bool forces, struct error *err)
{
    AUTO_DIR struct dir_reader reader = {0};
    int more = dir_open(&reader, store->checkpoints.fd, ".") < 0 ? -1 : 1;
    while (more > 0 && (more = dir_next(&reader)) > 0) {
        if (!text_starts_with(reader.name, WORKSPACE_LOCK_PREFIX))
            continue;
        bool is_working = false;
        AUTO_JSON *holder = forces ? NULL : read_live_holder(store, reader.name, &is_working);
        if (holder && is_working)
            return error_coded(err, ERROR_WORKSPACE_BUSY,
                               "workspace '%s' is in use; wait, or run 'sealcell cancel %s'",
                               store->name, json_get_string(holder, "task"));
        if (holder) {
            error_coded(err, ERROR_WORKSPACE_BUSY, "another sealcell is changing workspace '%s'",
                        store->name);
            err->errnum = EAGAIN;
            return -1;
        }
        more = workspace_store_drop_lock(store, reader.name) < 0 ? -1 : 1;
    }
    return more < 0 ? workspace_store_fail(store, err) : 0;
}

static int make_lock(struct workspace_store *store, const struct workspace_claim *claim)
{
    AUTO_JSON *holder = json_pack("{s:s?, s:o}", "task", claim->task, "until",
                                  workspace_time_after(claim->lease_ms));
    AUTO_BUFFER struct buffer text = {0};
    json_append_canonical(&text, holder);
    if (dir_store_stage(&store->checkpoints, &store->lock) < 0)
        return -1;
    store->holder_file = openat(store->lock.fd, "holder", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (store->holder_file < 0 || fd_write_all(store->holder_file, text.data, text.length) < 0)
        return -1;
    return set_role(store, HOLDER_FINISHING, F_WRLCK);
}

int workspace_lock_tenant(const struct workspace_store *store, struct error *err)
{
    int lock =
        dir_store_lock(&store->workspaces, LOCK_EX, clock_now_ms() + TENANT_LOCK_TIMEOUT_MS, -1);
    if (lock < 0 && errno == ETIMEDOUT)
        return error_coded(err, ERROR_WORKSPACE_BUSY, "another sealcell keeps %s locked",
                           store->workspaces.path);
    return lock < 0 ? workspace_store_fail(store, err) : lock;
}

static int try_to_lock(struct workspace_store *store, const char *name,
                       const struct workspace_claim *claim, struct error *err)
{
    AUTO_FD int tenant_lock = workspace_lock_tenant(store, err);
    if (tenant_lock < 0 || workspace_store_enter(store, name, claim->creates, err) < 0 ||
        fence_others(store, claim->forces, err) < 0)
        return -1;
    return make_lock(store, claim) < 0 ? workspace_store_fail(store, err) : 0;
}

/* The newest number is read last: until it was fenced, the old holder could still commit. */
int workspace_lock(struct workspace_store *store, const char *name,
                   const struct workspace_claim *claim, struct error *err)
{
    uint64_t deadline = clock_now_ms() + (claim->never_waits ? 0 : FINISHING_TIMEOUT_MS);
    while (try_to_lock(store, name, claim, err) < 0) {
        if (err->errnum != EAGAIN || clock_now_ms() >= deadline)
            return -1;
        poll(NULL, 0, FINISHING_PAUSE_MS);
    }
    if (workspace_store_find_newest(store, err) < 0 ||
        (!claim->leaves_session && session_rescue(store, NULL, -1, err) < 0))
        return -1;
    if (claim->task && (set_role(store, HOLDER_WORKING, F_WRLCK) < 0 ||
                        set_role(store, HOLDER_FINISHING, F_UNLCK) < 0))
        return workspace_store_fail(store, err);
    return 0;
}

int workspace_lock_share(const struct workspace_store *store)
{
    return set_role(store, HOLDER_FINISHING, F_WRLCK);
}

int workspace_drop_dead_locks(const struct workspace_store *store, struct error *err)
{
    AUTO_FD int tenant_lock = workspace_lock_tenant(store, err);
    if (tenant_lock < 0)
        return -1;
    return fence_others(store, false, err) == 0 || err->code == ERROR_WORKSPACE_BUSY ? 0 : -1;
}
