#include "runtime/kept/trust.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>

#include "base/fs/fd.h"
#include "runtime/files/input.h"
#include "runtime/image/authority.h"

void kept_trust_close(struct kept_trust *trust)
{
    LIST_EACH (store, trust->stores)
        fd_close(&store->generated);
    if (trust->stores.count > 0)
        fd_close(&trust->root.dir);
}

static int open_store(const struct workspace *root, const char *path)
{
    return fd_open_resolving(root->dir, path, O_RDONLY | O_NONBLOCK, 0,
                             RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
}

int kept_trust_find(struct kept_trust *trust, const struct manifest *changes,
                    const struct plan *plan, const struct workspace *root, struct error *err)
{
    LIST_EACH (op, plan->mounts) {
        if (op->kind != MOUNT_COVER || !op->source || !op->is_in_layer)
            continue;
        const struct manifest_entry *entry = manifest_seek(changes, &(size_t){0}, op->target + 1);
        if (!entry || !S_ISREG(entry->mode))
            continue;
        if (trust->stores.count == 0) {
            trust->root = *root;
            trust->root.dir = fcntl(root->dir, F_DUPFD_CLOEXEC, 0);
        }
        int generated = open_store(&trust->root, op->target + 1);
        LIST_PUSH(plan->arena, trust->stores, {op->target + 1, generated});
        if (generated < 0)
            return error_errno(err, "cannot read the trust store %s", op->target);
    }
    return 0;
}

/* A cell must resume even if it cannot read its store, has spoilt it, or has filled its disk. */
int kept_trust_renew(const struct kept_trust *trust, struct arena *arena, string_list *notes,
                     struct error *err)
{
    LIST_EACH (store, trust->stores) {
        input_act_as_task(&trust->root, true);
        AUTO_FD int file = open_store(&trust->root, store->path);
        int result = file < 0 ? -1 : trust_store_renew_task_authority(file, store->generated);
        int cause = errno;
        input_act_as_task(&trust->root, false);
        if (result == 0)
            continue;
        const char *note = arena_printf(
            arena, "cannot add the proxy's certificate to /%s: %s", store->path,
            cause == EMEDIUMTYPE ? "it is not a JKS with the usual password" : strerror(cause));
        if (cause != EACCES && cause != ENOSPC && cause != EFBIG && cause != EMEDIUMTYPE)
            return error_set(err, "%s", note);
        LIST_PUSH(arena, *notes, note);
    }
    return 0;
}
