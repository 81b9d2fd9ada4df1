#include "backends/linux/resources.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "backends/backend.h"
#include "backends/linux/child/mount_namespace.h"
#include "backends/linux/disk_image.h"
#include "backends/linux/identity.h"
#include "base/fs/boot_id.h"
#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"

enum {
    MAX_MEMBER_LIST_SIZE = 64 * 1024 * 1024
};

struct resources resources_of(struct arena *arena, const struct ledger *ledger)
{
    struct resources resources = {0};
    char boot_id[BOOT_ID_SIZE];
    struct error unreadable;
    bool knows_boot = !ledger->was_made_here && boot_id_read(boot_id, &unreadable) == 0;
    size_t index;
    const json_t *entry;
    json_array_foreach (ledger->resources, index, entry) {
        const char *name = json_get_string(entry, "name");
        struct resource resource = {json_get_string(entry, "kind"), name ? name : "", entry};
        if (!resource_is(&resource, "boot") && !resource_is(&resource, "supervisor") &&
            !json_object_get(entry, "lease"))
            LIST_PUSH(arena, resources.list, resource);
        if (resource_is(&resource, "boot") && knows_boot && !text_equal(resource.name, boot_id))
            resources.ended = ENDED_BOOT;
    }
    resources.container = resources.ended ? CONTAINER_THIS : container_of(ledger);
    if (resources.container == CONTAINER_ENDED)
        resources.ended = ENDED_CONTAINER;
    return resources;
}

int backend_check_reach(const struct ledger *ledger, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    if (resources_of(&arena, ledger).container != CONTAINER_RUNNING)
        return 0;
    error_coded(err, ERROR_OUT_OF_REACH,
                "it ran in another container, whose cgroup is still there");
    return error_remedy(err, "recover it there, or here once that is gone");
}

bool resource_is(const struct resource *resource, const char *kind)
{
    return text_equal(resource->kind, kind);
}

int resource_cgroup_members(struct arena *arena, const struct resource *resource, pid_list *out)
{
    AUTO_FD int members =
        open(path_join(arena, resource->name, "cgroup.procs"), O_RDONLY | O_CLOEXEC);
    AUTO_BUFFER struct buffer text = {0};
    if (members < 0 || fd_read_all(members, MAX_MEMBER_LIST_SIZE, &text) < 0)
        return -1;
    for (char *at = text.data, *end;; at = end) {
        pid_t pid = (pid_t)strtol(at, &end, 10);
        if (end == at)
            return 0;
        LIST_PUSH(arena, *out, pid);
    }
}

int resource_shared_memory(struct arena *arena, const struct resource *resource, string_list *out)
{
    uid_t uid = (uid_t)json_get_integer(resource->entry, "uid");
    const char *holder = json_get_string(resource->entry, "holder");
    int has_passed = holder ? identity_has_passed_on(uid, holder) : 0;
    if (has_passed != 0)
        return has_passed < 0 ? -1 : 0;
    AUTO_DIR struct dir_reader reader = {0};
    if (dir_open(&reader, AT_FDCWD, resource->name) < 0)
        return errno == ENOENT ? 0 : -1;
    int more;
    while ((more = dir_next(&reader)) > 0) {
        struct stat status;
        if (fstatat(reader.fd, reader.name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
            if (errno != ENOENT)
                return -1;
        } else if (status.st_uid == uid) {
            LIST_PUSH(arena, *out, path_join(arena, resource->name, reader.name));
        }
    }
    return more;
}

long resource_count_mounts(const struct resource *resource)
{
    const char *id = json_get_string(resource->entry, "id");
    return mount_namespace_count_mounts(id ? strtoull(id, NULL, 10) : 0);
}

int resource_holds_image(const struct resource *resource)
{
    const char *image = json_get_string(resource->entry, "image");
    return image ? disk_image_is_attached(resource->name, image) : -1;
}
