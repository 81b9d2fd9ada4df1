/*
 * A backup is laid out as a state folder, so every reader opens it and a plain copy restores it.
 * It is made in a private folder beside its final place, verified there, and renamed.
 */
#include "audit/feed/backup.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/store/wipe.h"
#include "base/fs/path.h"
#include "base/fs/tree.h"

static int refuse_existing(const char *dir, struct error *err)
{
    return error_coded(err, ERROR_INVALID_USAGE,
                       "%s already holds a log, and a backup never replaces one", dir);
}

/* One step copies every page as of the reader's transaction, so writers neither wait nor tear it.
 */
static int copy_database(struct store *source, const char *path, struct error *err)
{
    AUTO_SQL struct sql copy = {0};
    if (mknod(path, S_IFREG | 0600, 0) < 0)
        return error_errno(err, "cannot create %s", path);
    if (sql_open(&copy, path, SQLITE_OPEN_READWRITE, path, err) < 0 ||
        sql_script(&copy, "PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF", err) < 0)
        return -1;
    sqlite3_backup *backup = sqlite3_backup_init(copy.db, "main", source->sql.db, "main");
    int result = backup ? sqlite3_backup_step(backup, -1) : sqlite3_errcode(copy.db);
    sqlite3_backup_finish(backup);
    if (result != SQLITE_DONE)
        return error_set(err, "cannot copy %s to %s: %s", source->paths.database, path,
                         sqlite3_errstr(result));
    return store_sync_path(path, err);
}

/* The key is read first: a rotation during the copy destroys the one that signed it. */
static int copy_log(const struct backup_request *request, const char *database,
                    struct signing_key **key, struct error *err)
{
    AUTO_STORE struct store source = {0};
    uint64_t size = 0;
    if (store_open_for_reading(&source, request->state_dir, err) < 0 ||
        store_size(&source, &size, err) < 0 ||
        (request->with_key && store_load_signing_key(&source, key, err) < 0))
        return -1;
    /* The copy alone could not show this. */
    if (size < source.size_reached)
        return error_coded(err, ERROR_AUDIT_DAMAGED, "%s has lost its newest records",
                           source.paths.database);
    return copy_database(&source, database, err);
}

/* Unused space is copied too, and holds erased text until the erasure has wiped the log. */
static int wipe_copy(const char *draft, struct error *err)
{
    AUTO_STORE struct store copy = {0};
    if (store_open_for_writing(&copy, draft, err) < 0)
        return -1;
    int is_wiped = store_wipe(&copy, NULL, NULL, err);
    if (is_wiped == 0)
        return error_set(err, "another process is reading %s", copy.paths.database);
    return is_wiped < 0 ? -1 : 0;
}

static int verify_copy(const char *draft, struct verdict *verdict, struct error *err)
{
    if (audit_verify(&(struct verify_request){.state_dir = draft}, verdict, err) < 0)
        return -1;
    if (verdict->damage == DAMAGE_NONE)
        return 0;
    return error_coded(err, ERROR_AUDIT_DAMAGED,
                       "the copy does not verify (%s): %s; run 'sealcell audit verify'",
                       damage_name(verdict->damage), verdict->problem.message);
}

/* A copy there would keep, in the state folder, the text that is erased and the keys that retire.
 */
static int check_place(const char *draft, const char *state_dir, struct error *err)
{
    AUTO_FREE char *place = realpath(draft, NULL);
    AUTO_FREE char *state = realpath(state_dir, NULL);
    if (place && state && path_is_within(place, state))
        return error_coded(err, ERROR_INVALID_USAGE, "choose a folder outside the state folder %s",
                           state_dir);
    return 0;
}

static int write_draft(struct arena *arena, const struct backup_request *request, const char *draft,
                       struct verdict *verdict, struct error *err)
{
    AUTO_SIGNING_KEY struct signing_key *key = NULL;
    const char *dir = path_join(arena, draft, "audit");
    if (mkdir(dir, 0700) < 0)
        return error_errno(err, "cannot create %s", dir);
    if (copy_log(request, path_join(arena, dir, "log.db"), &key, err) < 0 ||
        wipe_copy(draft, err) < 0 || verify_copy(draft, verdict, err) < 0)
        return -1;
    /* Reading made these, and they hold nothing. */
    unlink(path_join(arena, dir, "log.db-wal"));
    unlink(path_join(arena, dir, "log.db-shm"));
    /* Last, so that an interrupted backup is unlikely to leave a stray secret. */
    if (key && signing_key_save(key, path_join(arena, dir, "signing.key"), err) < 0)
        return -1;
    return store_sync_path(dir, err);
}

/* A rename replaces no folder that has files, so two backups at once cannot mix. */
static int publish_draft(struct arena *arena, const char *draft, const char *dir, struct error *err)
{
    if (rename(path_join(arena, draft, "audit"), path_join(arena, dir, "audit")) < 0)
        return errno == EEXIST || errno == ENOTEMPTY
                   ? refuse_existing(dir, err)
                   : error_errno(err, "cannot create %s/audit", dir);
    return store_sync_path(dir, err);
}

static int back_up(const struct backup_request *request, struct verdict *out, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    const char *dir = path_from_here(&arena, request->dir);
    if (store_exists(dir))
        return refuse_existing(dir, err);
    bool is_new = mkdir(dir, 0700) == 0;
    char *draft = arena_printf(&arena, "%s/audit.partial-XXXXXX", dir);
    if ((!is_new && errno != EEXIST) || !mkdtemp(draft))
        return error_errno(err, "cannot write in %s", dir);
    bool is_done = check_place(draft, request->state_dir, err) == 0 &&
                   write_draft(&arena, request, draft, out, err) == 0 &&
                   publish_draft(&arena, draft, dir, err) == 0;
    tree_remove(draft, &(struct error){0});
    if (is_done)
        return is_new ? store_sync_path(path_join(&arena, dir, ".."), err) : 0;
    if (is_new)
        rmdir(dir);
    return error_context(err, "no backup was made");
}

int audit_backup(const struct backup_request *request, struct verdict *out, struct error *err)
{
    return back_up(request, out, err) < 0 ? error_classify(err, ERROR_AUDIT_UNAVAILABLE) : 0;
}
