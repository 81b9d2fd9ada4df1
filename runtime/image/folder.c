#include "runtime/image/folder.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/fs/tree.h"
#include "runtime/image/tree.h"

#define SCRATCH "scratch"

enum {
    MAX_STORED_JSON_SIZE = 16 * 1024 * 1024
};

json_t *image_json_read(int dir, const char *name, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    if (file_read(dir, name, MAX_STORED_JSON_SIZE, &text, err) < 0)
        return NULL;
    AUTO_JSON *object = json_loadb(buffer_text(&text), text.length, 0, NULL);
    if (json_is_object(object))
        return json_incref(object);
    error_set(err, "%s is damaged", name);
    return NULL;
}

int image_json_write(int dir, const char *name, const json_t *object)
{
    AUTO_BUFFER struct buffer text = {0};
    json_append_canonical(&text, object);
    return publish_bytes(
        dir, name, text.data, text.length,
        (struct publish_options){.temp_name = "new.json", .sync_file = true, .sync_dir = true});
}

static int make_root(int staged)
{
    AUTO_FD int root = mkdirat(staged, ROOT, 0755) < 0 ? -1 : fd_open_dir(staged, ROOT);
    return root < 0 || fchmod(root, 0755) < 0 ? -1 : fd_take(&root);
}

/* If the tree has anything private, it moves aside for its public view. */
static int add_public_view(int staged, int tree, struct error *err)
{
    int has_private = image_tree_has_private(tree, err);
    if (has_private <= 0)
        return has_private;
    AUTO_FD int view = renameat(staged, ROOT, staged, FULL_ROOT) < 0 ? -1 : make_root(staged);
    if (view < 0)
        return error_errno(err, "cannot make a folder for it");
    return image_tree_link_public(tree, view, err);
}

/* Moves what only a task needs from the source's reply to the image's own file. */
static int write_details(int staged, json_t *reply)
{
    AUTO_JSON *details = json_pack("{s:i, s:O*, s:O*}", "version", IMAGE_VERSION, "env",
                                   json_object_get(reply, "env"), "working_dir",
                                   json_object_get(reply, "working_dir"));
    json_object_del(reply, "env");
    json_object_del(reply, "working_dir");
    return image_json_write(staged, DETAILS, details);
}

json_t *image_folder_fill(const struct temp_dir *staged, const char *name,
                          const struct image_source *source, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_FD int root = mkdirat(staged->fd, SCRATCH, 0700) < 0 ? -1 : make_root(staged->fd);
    if (root < 0) {
        error_errno(err, "cannot make a folder for it");
        return NULL;
    }
    const struct image_staging staging = {
        .name = name, .root = root, .scratch = path_join(&arena, staged->path, SCRATCH)};
    AUTO_JSON *reply = source->fill(source->context, &staging, err);
    if (!reply || tree_remove(staging.scratch, err) < 0 ||
        add_public_view(staged->fd, root, err) < 0)
        return NULL;
    if (write_details(staged->fd, reply) == 0 && syncfs(staged->fd) == 0)
        return json_incref(reply);
    error_errno(err, "cannot store it");
    return NULL;
}
