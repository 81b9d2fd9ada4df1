#include "programs/executor/describer.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/text.h"

enum {
    MAX_ACCOUNT_FILE_SIZE = 256 * 1024,
    BYTES_PER_ATTRIBUTE = 16
};

static const char *read_accounts(struct active_job *job, const char *path)
{
    AUTO_LOCATION struct location location;
    AUTO_BUFFER struct buffer text = {0};
    if (locate(&location, job->root, path, LOCATE_LAST_LINK) < 0)
        return "";
    AUTO_FD int file = open_regular_at(location.dir, location.name, &(struct stat){0});
    if (file < 0 || fd_read_all(file, MAX_ACCOUNT_FILE_SIZE, &text) < 0)
        return "";
    return arena_strdup(&job->arena, buffer_text(&text));
}

void describer_open(struct describer *describer, struct active_job *job, unsigned flags)
{
    *describer = (struct describer){job->root, flags};
    if (flags & FILE_WANTS_DETAILS) {
        describer->users = read_accounts(job, "/etc/passwd");
        describer->groups = read_accounts(job, "/etc/group");
    }
}

/* A line of either file starts with NAME:PASSWORD:ID. */
static const char *find_account(struct arena *arena, const char *accounts, uint32_t wanted)
{
    for (struct slice rest = slice_of(accounts); rest.length > 0;) {
        struct slice line = slice_split(&rest, '\n'), name = slice_split(&line, ':');
        uint64_t id;
        slice_split(&line, ':');
        if (slice_to_number(slice_split(&line, ':'), &id) && id == wanted)
            return arena_strndup(arena, name.at, MIN(name.length, LOGIN_NAME_MAX));
    }
    return NULL;
}

/* Of a file in the current folder. Those that cannot be read, or are past the caps, are left out.
 */
static void read_attributes(struct arena *arena, const char *file, attribute_list *out)
{
    static char names[XATTR_LIST_MAX], value[MAX_ATTRIBUTE_BYTES];
    size_t room = MAX_ATTRIBUTE_BYTES;
    ssize_t size = llistxattr(file, names, sizeof names);
    for (const char *name = names; name - names < size && out->count < MAX_ATTRIBUTES;
         name += strlen(name) + 1) {
        if (!text_starts_with(name, ATTRIBUTE_PREFIX))
            continue;
        const char *own_name = name + strlen(ATTRIBUTE_PREFIX);
        ssize_t length = lgetxattr(file, name, value, sizeof value);
        if (length < 0 || strlen(own_name) + (size_t)length > room)
            continue;
        room -= strlen(own_name) + (size_t)length;
        LIST_PUSH(arena, *out,
                  {arena_strdup(arena, own_name),
                   memcpy(arena_alloc(arena, (size_t)length + 1), value, (size_t)length),
                   (size_t)length});
    }
}

static void resolve_link(const struct describer *describer, struct arena *arena, int dir,
                         const char *name, struct entry_details *details)
{
    AUTO_LOCATION struct location end;
    char parent[PATH_MAX];
    struct stat status;
    if (locate(&end, &(struct workspace_root){dir}, name, LOCATE_LAST_LINK) < 0 ||
        fstatat(end.dir, end.name, &status, AT_SYMLINK_NOFOLLOW) < 0 || visit_dir(end.dir) < 0)
        return;
    bool has_path = getcwd(parent, sizeof parent);
    visit_end(describer->root);
    if (!has_path)
        return;
    const struct dir_entry found = entry_from_status(end.name, &status);
    details->resolved = text_equal(end.name, ".")
                            ? arena_strdup(arena, parent)
                            : arena_printf(arena, "%s/%s", parent[1] ? parent : "", end.name);
    details->resolved_type = found.type;
    details->resolved_mode = found.mode;
}

int describer_describe(const struct describer *describer, struct arena *arena, int dir,
                       const char *name, struct dir_entry *out)
{
    struct stat status;
    if (describe_at(arena, dir, name, out) < 0)
        return -1;
    if (!(describer->flags & FILE_WANTS_DETAILS))
        return 0;
    struct entry_details *details = out->details = arena_alloc(arena, sizeof *details);
    details->owner = find_account(arena, describer->users, out->uid);
    details->group = find_account(arena, describer->groups, out->gid);
    details->size = out->size;
    if (out->type != ENTRY_FILE && fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        details->size = MIN((uint64_t)status.st_size, JSON_MAX_INTEGER);
    if (out->type == ENTRY_LINK) {
        resolve_link(describer, arena, dir, name, details);
    } else if ((describer->flags & FILE_MAY_READ_ATTRIBUTES) && visit_dir(dir) == 0) {
        read_attributes(arena, name, &details->attributes);
        visit_end(describer->root);
    }
    return 0;
}

static size_t length_of(const char *text)
{
    return text ? strlen(text) : 0;
}

size_t entry_text_size(const struct dir_entry *entry)
{
    const struct entry_details *details = entry->details;
    size_t size = strlen(entry->name) + length_of(entry->target);
    if (!details)
        return size;
    LIST_EACH (attribute, details->attributes)
        size += BYTES_PER_ATTRIBUTE + strlen(attribute->name) + attribute->length;
    return size + length_of(details->owner) + length_of(details->group) +
           length_of(details->resolved);
}
