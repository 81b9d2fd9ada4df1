#include "runtime/project/history/expiry.h"

#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "runtime/workspace/acts.h"
#include "runtime/workspace/history.h"
#include "runtime/workspace/lock.h"
#include "runtime/workspace/prune.h"

/* Its time is that of the last look at all histories. */
#define EXPIRY_NOTE ".expired"

enum {
    MAX_STEPS = 500,
    STEPS_BETWEEN_LOOKS = 25,
    BYTES_WORTH_A_LOOK = 1 << 20,
    SECONDS_BETWEEN_LOOKS = 24 * 60 * 60
};

static void keep_newest(struct workspace_store *files, size_t steps)
{
    workspace_prune(files, (struct retention){.newest = 2 * (unsigned)steps});
}

/* The newest step always stays, and what the project holds now does not count against the cap. */
static void expire_steps(struct project_store *store)
{
    struct workspace_store *files = &store->files;
    if (project_store_list_steps(store, &(struct error){0}) < 0)
        return;
    size_t all = store->steps.count, kept = all > MAX_STEPS ? MAX_STEPS : all;
    while (kept > 1 && workspace_time_has_passed(
                           json_get_string(store->steps.items[all - kept].after, "expires")))
        kept--;
    if (kept < all)
        keep_newest(files, kept);
    uint64_t cap = store->max_bytes + (uint64_t)json_get_integer(files->record, "bytes");
    while (kept > 1 && history_measure(files) > cap)
        keep_newest(files, kept = kept * 3 / 4);
}

static bool is_abandoned(const struct workspace_store *files)
{
    return !files->record || workspace_store_has_expired(files);
}

static void remove_if_expired(const struct workspace_store *own, const char *name)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_JSON *settings = NULL;
    AUTO_WORKSPACE_STORE struct workspace_store files = WORKSPACE_STORE_NONE;
    const struct workspace_claim claim = {
        .lease_ms = KEEP_FOREVER, .never_waits = true, .leaves_session = true};
    struct error ignored;
    if (workspace_store_locate_project(&files, &arena, own->state_dir, name, &ignored) < 0 ||
        workspace_store_open(&files, name, &ignored) < 0 || !is_abandoned(&files) ||
        workspace_lock(&files, name, &claim, &ignored) < 0 || !is_abandoned(&files))
        return;
    settings = project_store_read_settings(&files);
    if (json_get_string(settings, "path"))
        files.project = json_get_string(settings, "path");
    workspace_remove(&files, REMOVED_BY_EXPIRY, &ignored);
}

static bool claim_daily_look(const struct workspace_store *files)
{
    struct stat note;
    if (fstatat(files->workspaces.fd, EXPIRY_NOTE, &note, 0) == 0 &&
        time(NULL) - note.st_mtime < SECONDS_BETWEEN_LOOKS)
        return false;
    AUTO_FD int file =
        openat(files->workspaces.fd, EXPIRY_NOTE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return file >= 0 && futimens(file, NULL) == 0;
}

static bool oldest_has_expired(const struct workspace_store *files)
{
    number_list numbers = {0};
    struct error ignored;
    if (workspace_store_list_checkpoints(files, &numbers, &ignored) < 0 || numbers.count == 0)
        return false;
    AUTO_JSON *record = workspace_store_read_record(files, numbers.items[0], &ignored);
    return workspace_time_has_passed(json_get_string(record, "expires"));
}

void project_history_expire(struct project_store *store, const json_t *before)
{
    struct workspace_store *files = &store->files;
    string_list names = {0};
    int64_t stored =
        json_get_integer(before, "stored_bytes") + json_get_integer(files->record, "stored_bytes");
    if (stored >= BYTES_WORTH_A_LOOK || files->newest / 2 % STEPS_BETWEEN_LOOKS == 0 ||
        oldest_has_expired(files))
        expire_steps(store);
    if (!claim_daily_look(files))
        return;
    workspace_store_sweep(files, &(struct error){0});
    workspace_store_list_names(files, &names, &(struct error){0});
    LIST_EACH (name, names)
        remove_if_expired(files, *name);
}
