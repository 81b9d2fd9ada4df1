#include "runtime/workspace/tree_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/fs/boot_id.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/tree.h"
#include "base/text.h"
#include "runtime/checkpoint/apply.h"

/* {checkpoint, tree, boot}. It is absent while the tree is being changed. */
#define TREE_NOTE "tree.json"

enum {
    MAX_UNUSED_S = 7 * 24 * 60 * 60,
    MAX_TICK_MS = 10
};

/* Every task writes the note anew. */
bool tree_cache_is_stale(const struct workspace_store *store)
{
    struct stat note;
    return faccessat(store->checkpoints.fd, TREE_CACHE, F_OK, 0) == 0 &&
           (fstatat(store->checkpoints.fd, TREE_NOTE, &note, 0) < 0 ||
            time(NULL) - note.st_mtime > MAX_UNUSED_S);
}

int tree_cache_remove(const struct workspace_store *store, struct error *err)
{
    if (unlinkat(store->checkpoints.fd, TREE_NOTE, 0) < 0 && errno != ENOENT)
        return workspace_store_fail(store, err);
    return tree_remove(path_join(store->arena, store->checkpoints.path, TREE_CACHE), err);
}

static int apply(struct workspace_store *store, struct manifest *manifest,
                 const struct manifest *present, struct error *err)
{
    if (workspace_store_was_fenced(store, err))
        return -1;
    if (!present &&
        (tree_cache_remove(store, err) < 0 || mkdirat(store->checkpoints.fd, TREE_CACHE, 0700) < 0))
        return workspace_store_fail(store, err);
    AUTO_FD int root = fd_open_dir(store->checkpoints.fd, TREE_CACHE);
    if (root < 0 || (unlinkat(store->checkpoints.fd, TREE_NOTE, 0) < 0 && errno != ENOENT))
        return workspace_store_fail(store, err);
    const struct apply_options options = {APPLY_LOWER_LAYER, present, .interrupt = -1};
    if (manifest_apply(manifest, &store->objects, root, options, err) < 0)
        return -1;
    /* What the task copies up must get a later change time than anything here has. */
    poll(NULL, 0, MAX_TICK_MS + 1);
    return 0;
}

static int catch_up(struct workspace_store *store, struct manifest *manifest, const json_t *note,
                    struct error *err)
{
    AUTO_MANIFEST struct manifest present = {0};
    unsigned number = (unsigned)json_get_integer(note, "checkpoint");
    if (note && workspace_store_read_manifest(store, number, &present, err) == 0 &&
        text_equal(present.top.sha256, json_get_string(note, "tree")) &&
        apply(store, manifest, &present, err) == 0)
        return 0;
    return apply(store, manifest, NULL, err);
}

const char *tree_cache_update(struct workspace_store *store, struct manifest *manifest,
                              struct error *err)
{
    char boot[BOOT_ID_SIZE];
    if (boot_id_read(boot, err) < 0)
        return NULL;
    AUTO_JSON *note = workspace_store_read_json(store, TREE_NOTE);
    AUTO_JSON *next = json_pack("{s:I, s:s, s:s}", "checkpoint", (json_int_t)store->newest, "tree",
                                manifest->top.sha256, "boot", boot);
    bool is_sound = text_equal(json_get_string(note, "boot"), boot) &&
                    faccessat(store->checkpoints.fd, TREE_CACHE, F_OK, 0) == 0;
    bool is_current = is_sound && text_equal(json_get_string(note, "tree"), manifest->top.sha256);
    if ((is_current || catch_up(store, manifest, is_sound ? note : NULL, err) == 0) &&
        workspace_store_publish(store, TREE_NOTE, next, DIR_STORE_NO_SYNC, err) == 0)
        return path_join(store->arena, store->checkpoints.path, TREE_CACHE);
    /* By now it may be the next writer's lower layer. */
    if (!workspace_store_was_fenced(store, err))
        tree_cache_remove(store, &(struct error){0});
    return NULL;
}
