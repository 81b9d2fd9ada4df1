#include "programs/executor/describer.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/text.h"

enum {
    MAX_ACCOUNT_FILE_SIZE = 256 * 1024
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
    if (out->type == ENTRY_LINK)
        resolve_link(describer, arena, dir, name, details);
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
    return size + length_of(details->owner) + length_of(details->group) +
           length_of(details->resolved);
}
